"""Seeded random HLO programs whose shapes have symbols, with inputs for any values of those."""

import math

import numpy as np
from random_programs import MOST_ELEMENTS, RandomProgram

from ingot import hlo
from ingot.hlo.sizes import Guards, at_most, bound_of, hint, is_static, least, substitute

FIXED_SIZES = [1, 2, 3, 4, 8, 16, 17, 33, 64]


class SymbolicProgram(RandomProgram):
    """Sizes come from two symbols that the arguments give, and from counts of data."""

    def __init__(self, seed):
        rng = np.random.default_rng([seed, 1])
        lowest, typical = rng.choice([0, 1, 1], 2), rng.choice([8, 40, 300], 2)
        self.sizes = [
            hlo.symbol(x, int(a), typical=int(b)) for x, a, b in zip("nm", lowest, typical)
        ]
        self.recipes = []
        guards = Guards({size.symbol: hint(size) for size in self.sizes})
        with guards.recording():
            super().__init__(seed)
        self.program = hlo.Program(self.computation, guards=tuple(guards.conditions))

    def outputs(self):
        self.fresh([0, *self.sizes])
        values = self.values = [self.fresh(self.shape())]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_binary, self.step_unary, self.step_reduce, self.step_dot]
        for _ in range(self.rng.integers(2, 7)):
            result = self.choose(steps)(
                values[-1] if self.rng.random() < 0.7 else self.choose(values)
            )
            if result is not None and hint(result.size) <= MOST_ELEMENTS and result.rank <= 5:
                values.append(result)
        return [values[-1], *(self.choose(values) for _ in range(self.rng.integers(0, 2)))]

    def inputs(self, *numbers):
        """Arguments for these values of the symbols, unless the program rules those out."""
        values = {size.symbol: number for size, number in zip(self.sizes, numbers)}
        if not all(guard.holds(values) for guard in self.program.guards):
            return None
        sizes = [bound_of(x.size, frozenset(values)) for x in self.values]
        if any(x.low > n for x, n in values.items()) or any(
            substitute(size, values) > 4 * MOST_ELEMENTS for size in sizes
        ):
            return None
        rng, arrays = np.random.default_rng(numbers), []
        for shape, dtype, low, high in self.recipes:
            shape, high = [substitute(size, values) for size in shape], hint(high)
            array = rng.normal(size=shape) if dtype.is_float else rng.integers(low, high, shape)
            arrays.append(np.asarray(array).astype(dtype.numpy))
        return arrays

    def size(self):
        n, m = self.sizes
        return self.choose(
            [n, n, m, n + 1, 2 * m, (n + 1) // 2, *FIXED_SIZES[:: self.choose([1, 3])]]
        )

    def shape(self, rank=None):
        shape = [self.size() for _ in range(self.rng.integers(1, 4) if rank is None else rank)]
        return shape if hint(math.prod(shape)) <= MOST_ELEMENTS // 2 else self.shape(rank)

    def fresh(self, shape, dtype=None, low=-4, high=5):
        if is_static(*shape, high) and self.recipes and self.rng.random() < 0.4:
            return hlo.constant(
                self.rng.integers(low, high, shape).astype((dtype or self.dtype).numpy)
            )
        given = frozenset(size.symbol for size in self.sizes)
        bounds = [bound_of(size, given) for size in shape]
        self.recipes.append((bounds, dtype or self.dtype, low, high))
        whole = self.builder.parameter(dtype or self.dtype, bounds)
        return hlo.slice(whole, [0] * len(shape), shape)

    def step_binary(self, x):
        alike = [other for other in self.values if hlo.same_shape(other.shape, x.shape)]
        smaller = [size if self.rng.random() < 0.6 else 1 for size in x.shape]
        other = self.choose(alike) if self.rng.random() < 0.5 else self.fresh(smaller)
        return self.choose([hlo.add, hlo.multiply, hlo.maximum, hlo.subtract])(x, other)

    def step_size(self, x):
        return x + hlo.constant(self.size() % 7, hlo.s32).astype(x.dtype)

    def step_count(self, x):
        if x.rank:
            axis = self.axis(x)
            count = self.builder.define_size(self.fresh([], hlo.s32, -2, 20), x.shape[axis])
            return hlo.slice_axis(x, axis, 0, count)

    def step_reshape(self, x):
        if self.rng.random() < 0.4:
            return x.reshape([x.shape[at] for at in self.rng.permutation(x.rank)])
        cut = self.rng.integers(x.rank + 1)
        return x.reshape([math.prod(x.shape[:cut]), math.prod(x.shape[cut:])])

    def step_slice(self, x):
        starts = [self.choose([0, 0, least(size, 1), size // 3]) for size in x.shape]
        limits = [self.choose([size, size, size - size // 4]) for size in x.shape]
        return hlo.slice(x, starts, limits, [self.choose([1, 1, 1, 2, 3]) for _ in x.shape])

    def step_pad(self, x):
        edges = [0, 0, 1, 2, 19]
        padding = [
            (self.choose(edges), self.choose([*edges, size % 4]), self.choose([0, 0, 0, 0, 1]))
            for size in x.shape
        ]
        return hlo.pad(x, self.choose([0, 2, self.fresh([])]), padding)

    def step_reduce(self, x):
        is_sum = self.rng.random() < 0.7 or (x.dtype.is_float and not at_most(1, x.size))
        result = (hlo.reduce_sum if is_sum else hlo.reduce_max)(x, self.axes(x), keepdims=True)
        return x - result if self.rng.random() < 0.4 else result

    def step_argmax(self, x):
        if x.rank and not x.dtype.is_float:
            return hlo.argmax(x, self.axis(x)).astype(x.dtype)

    def step_gather(self, x):
        if x.rank:
            return hlo.take(x, self.fresh(self.shape(1), hlo.s32, -2, 70), self.axis(x))

    def step_scatter(self, x):
        if x.rank and hint(x.size) < 5000:
            count = self.size()
            return hlo.scatter(
                x,
                self.fresh([count], hlo.s32, -1, 20),
                self.fresh((count, *x.shape[1:])),
                hlo.add,
                update_window_dims=range(1, x.rank),
                inserted_window_dims=[0],
                scatter_dims_to_operand_dims=[0],
                index_vector_dim=1,
            )

    def step_dot(self, x):
        if x.rank:
            axis = self.axis(x)
            batch = [other for other in self.axes(x) if other != axis]
            free = [self.choose([self.size(), 100]) for _ in range(self.choose([0, 1, 1, 1]))]
            shape = [*hlo.pick(x.shape, batch), x.shape[axis], *free]
            if hint(math.prod(shape)) < MOST_ELEMENTS:
                order = list(self.rng.permutation(len(shape)))
                y = self.fresh(hlo.pick(shape, order))
                summed, paired = [order.index(len(batch))], [*map(order.index, range(len(batch)))]
                return hlo.dot(x, y, ([axis], summed), (batch, paired))

    def step_convolution(self, x):
        (n, m), groups = self.sizes, self.choose([1, 1, 1, 16])
        inputs, outputs = (self.choose([1, 3] + [17, 32, 32] * (groups < 3)) for _ in range(2))
        places = self.choose([[n + 4], [n + 4, m + 4], [m + 4, 9]])
        shape = [self.choose([1, 2, least(m, 3)]), *places, inputs * groups]
        if hint(math.prod(shape)) < MOST_ELEMENTS:
            window = self.window(len(places), self.rng.random() < 0.2)
            if self.rng.random() < 0.4:
                window = hlo.Window.of([3] * len(places), pad=[(1, 1)] * len(places))
            kernel = self.fresh([*window.size, inputs, outputs * groups])
            geometry = window.stride, window.pad, window.lhs_dilate, window.rhs_dilate
            image = hlo.maximum(self.fresh(shape), 1)
            return hlo.convolution(image, kernel, *geometry, feature_groups=groups)

    def step_attention(self, x):
        """Two products with a softmax between them, which run by bands."""
        if x.rank < 2 or not x.dtype.is_float or hint(x.size) > 5000:
            return None
        batch, keys, last = [*range(x.rank - 2)], self.size(), x.rank - 1
        k, v = (self.fresh([*x.shape[:-2], keys, n]) for n in (x.shape[-1], self.choose([3, 32])))
        scores = hlo.dot(hlo.tanh(x), k, ([last], [last]), (batch, batch)) / 8
        if self.rng.random() < 0.5:
            rows, columns = (hlo.iota(hlo.s32, scores.shape[-2:], axis) for axis in (0, 1))
            scores -= (columns > rows).astype(x.dtype) * 9
        powers = hlo.exp(scores - hlo.reduce_max(scores, last, keepdims=True))
        weights = powers / hlo.reduce_sum(powers, last, keepdims=True)
        result = hlo.dot(weights, v, ([last], [last - 1]), (batch, batch))
        return hlo.transpose(result, [*self.rng.permutation(last), last])

    def step_normalise(self, x):
        if x.rank > 1:
            centred = x - hlo.reduce_sum(x, x.rank - 1, keepdims=True)
            return centred - hlo.reduce_sum(hlo.maximum(centred, 0), x.rank - 1, keepdims=True)

    def is_given(self, x):
        return x.symbols <= {size.symbol for size in self.sizes}

    def step_pool(self, x):
        if 0 < x.rank <= 3 and hint(x.size) < 20_000 and self.is_given(x):
            return hlo.reduce_window(x, 0, hlo.add, self.window(x.rank, self.rng.random() < 0.3))

    def step_unpool(self, x):
        if 0 < x.rank <= 2 and hint(x.size) < 3000 and not x.dtype.is_float and self.is_given(x):
            window = self.window(x.rank, False)
            source = self.fresh(window.positions(x.shape))
            return hlo.select_and_scatter(x, source, 0, window, lambda a, b: a >= b, hlo.add)

    def step_cumulative(self, x):
        if x.rank and hint(x.size) < 10_000:
            return hlo.cumulative(x, 0, hlo.add, self.axis(x), self.rng.random() < 0.5)

    def step_sort(self, x):
        if x.rank and hint(x.size) < 400:
            return hlo.sort(x, self.axis(x))

    def step_top_k(self, x):
        if x.rank:
            values, places = hlo.top_k(x, least(x.shape[-1], self.choose([1, 5, 40])))
            return values if x.dtype.is_float else values + places.astype(x.dtype)
