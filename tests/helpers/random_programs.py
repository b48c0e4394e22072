"""Seeded random HLO programs on awkward shapes, and a comparison with the interpreter."""

import math

import numpy as np

import ingot
from ingot import hlo

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 33, 64, 65]
MOST_ELEMENTS = 400_000


def assert_matches_interpreter(computation, arrays, **options):
    wanted = hlo.interpret(computation, *arrays)
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    before = [array.copy() for array in arrays]
    got = ingot.compile(computation, **options)(*arrays)
    assert_all_close(got, wanted)
    for array, original in zip(arrays, before):
        np.testing.assert_array_equal(array, original)


def assert_all_close(got, wanted, tolerance=1e-4):
    for have, want in zip(got, wanted, strict=True):
        assert (have.dtype, have.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(have, want)
        else:
            have, want = (x.astype(np.promote_types(x.dtype, np.float32)) for x in (have, want))
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(have, want, rtol=0, atol=tolerance * (scale + 0.01))


class RandomProgram:
    """Integer programs are compared exactly, which makes any misplaced element show."""

    DTYPES = (*[hlo.f32] * 4, *[hlo.s32] * 3, hlo.f64, hlo.s64, hlo.u8, hlo.s16)

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.builder, self.arrays = hlo.Builder(), []
        self.dtype = self.choose(self.DTYPES)
        self.computation = self.builder.build(self.outputs())

    def outputs(self):
        values = [self.fresh(self.shape())]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_binary, self.step_binary, self.step_unary, self.step_reduce]
        for _ in range(self.rng.integers(2, 10)):
            source = values[-1] if self.rng.random() < 0.7 else self.choose(values)
            self.values = values
            result = self.choose(steps)(source)
            if result is not None and result.size <= MOST_ELEMENTS and result.rank <= 5:
                values.append(result)
        extra = [self.choose(values) for _ in range(self.rng.integers(0, 3))]
        return [values[-1], *extra]

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self, rank=None):
        shape = [self.choose(SIZES) for _ in range(self.rng.integers(5) if rank is None else rank)]
        if shape and self.rng.random() < 0.3:
            shape[self.rng.integers(len(shape))] = self.choose([0, 97, 257, 600, 1031, 4096])
        return shape if math.prod(shape) <= MOST_ELEMENTS else self.shape(rank)

    def fresh(self, shape, dtype=None, low=-4, high=5):
        dtype = dtype or self.dtype
        array = (
            self.rng.normal(size=shape) if dtype.is_float else self.rng.integers(low, high, shape)
        )
        array = np.asarray(array).astype(dtype.numpy)
        if self.arrays and self.rng.random() < 0.4:
            return hlo.constant(array)
        return self.fed(array)

    def fed(self, array):
        self.arrays.append(array)
        return self.builder.parameter(hlo.ArrayType.of(array))

    def axis(self, x):
        return int(self.rng.integers(x.rank))

    def axes(self, x):
        return [axis for axis in range(x.rank) if self.rng.random() < 0.5]

    def step_unary(self, x):
        smooth = (
            [hlo.tanh, hlo.logistic, lambda x: hlo.exp(hlo.tanh(x))] if x.dtype.is_float else []
        )
        return self.choose([hlo.negate, lambda x: hlo.maximum(x, 1), lambda x: x * 3, *smooth])(x)

    def step_binary(self, x):
        alike = [other for other in self.values if other.shape == x.shape]
        smaller = [size if self.rng.random() < 0.6 else 1 for size in x.shape]
        other = self.choose(alike) if self.rng.random() < 0.5 else self.fresh(smaller)
        return self.choose([hlo.add, hlo.multiply, hlo.maximum, hlo.subtract])(x, other)

    def step_iota(self, x):
        if x.rank:
            counts = hlo.iota(hlo.s32, x.shape, self.axis(x))
            return hlo.select(counts % 3 < 1, x, (counts % 5).astype(x.dtype))

    def step_broadcast(self, x):
        axis = int(self.rng.integers(x.rank + 1))
        shape = (*x.shape[:axis], self.choose(SIZES), *x.shape[axis:])
        return hlo.broadcast(x, shape, hlo.other_axes(len(shape), [axis]))

    def step_reshape(self, x):
        shape, rest = [], x.size
        for _ in range(self.rng.integers(3)):
            shape.append(self.choose([n for n in range(1, 70) if rest % n == 0]))
            rest //= shape[-1]
        return x.reshape(self.rng.permutation([*shape, rest]))

    def step_transpose(self, x):
        return hlo.transpose(x, self.rng.permutation(x.rank))

    def step_reverse(self, x):
        return hlo.reverse(x, self.axes(x))

    def step_slice(self, x):
        starts = [self.rng.integers(size // 3 + 1) for size in x.shape]
        limits = [size - self.rng.integers(size // 3 + 1) for size in x.shape]
        return hlo.slice(x, starts, limits, [self.choose([1, 1, 1, 2, 3, 7]) for _ in x.shape])

    def step_pad(self, x):
        edges, gaps = [0, 0, 1, 2, 19], [0, 0, 0, 0, 1, 2]
        padding = [
            (self.choose(edges + [-1] * (size > 0)), self.choose(edges), self.choose(gaps))
            for size in x.shape
        ]
        return hlo.pad(x, self.choose([0, 2, self.fresh([])]), padding)

    def step_concatenate(self, x):
        if x.rank:
            axis = self.axis(x)
            other = self.fresh((*x.shape[:axis], self.choose(SIZES[:8]), *x.shape[axis + 1 :]))
            parts = [self.choose([x, -x, other]) for _ in range(self.choose([2, 2, 3, 10]))]
            return hlo.concatenate(parts, axis)

    def step_reduce(self, x):
        reduce = self.choose([hlo.reduce_sum, hlo.reduce_sum, hlo.reduce_max])
        if x.size or reduce is hlo.reduce_sum:
            result = reduce(x, self.axes(x), keepdims=True)
            return x - result if self.rng.random() < 0.4 else result

    def step_argmax(self, x):
        if x.rank and x.size and not x.dtype.is_float:
            return hlo.argmax(x, self.axis(x)).astype(x.dtype)

    def starts(self, x):
        return [self.fresh([], hlo.s32, -2, size + 2) for size in x.shape]

    def step_dynamic_slice(self, x):
        return hlo.dynamic_slice(x, self.starts(x), [size - size // 3 for size in x.shape])

    def step_update(self, x):
        sizes = [size - size // 2 for size in x.shape]
        update = self.choose([self.fresh(sizes), -hlo.dynamic_slice(x, self.starts(x), sizes)])
        return hlo.dynamic_update_slice(x, update, self.starts(x))

    def step_gather(self, x):
        if x.rank and x.size:
            axis = self.axis(x)
            shape = [self.choose(SIZES) for _ in range(self.rng.integers(3))]
            return hlo.take(x, self.fresh(shape, self.choose([hlo.s32, hlo.s64]), -2, 70), axis)

    def step_scatter(self, x):
        count = self.choose(SIZES)
        if x.rank and 0 < x.size * count < MOST_ELEMENTS:
            return hlo.scatter(
                x,
                self.fresh([count], hlo.s32, -1, x.shape[0] + 1),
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
            free = [self.choose([*SIZES, 100, 130]) for _ in range(self.choose([0, 1, 1, 1, 2]))]
            shape = [*hlo.pick(x.shape, batch), x.shape[axis], *free]
            if max(x.size * math.prod(free) / 100, math.prod(shape)) < MOST_ELEMENTS:
                order = list(self.rng.permutation(len(shape)))
                y = self.fresh(hlo.pick(shape, order))
                summed, paired = [order.index(len(batch))], [*map(order.index, range(len(batch)))]
                if self.rng.random() < 0.3:
                    return hlo.dot(y, x, (summed, [axis]), (paired, batch))
                return hlo.dot(x, y, ([axis], summed), (batch, paired))

    def window(self, rank, is_dilated):
        def some(*options):
            return [self.choose(options) for _ in range(rank)]

        padding = list(zip(some(0, 1, 1, 2), some(0, 1, 1)))
        dilations = (some(1, 1, 2, 3), some(1, 1, 2)) if is_dilated else (None, None)
        return hlo.Window.of(some(1, 2, 3, 3), some(1, 1, 1, 2), padding, *dilations)

    def step_convolution(self, x):
        spatial, groups = self.choose([1, 2, 2, 2]), self.choose([1, 1, 1, 2, 16, 19])
        inputs, outputs = (
            self.choose([1, 1, 3] + [8, 17, 32, 70] * (groups < 3)) for _ in range(2)
        )
        image = self.fresh(
            [self.choose([1, 2]), *[self.choose(SIZES[4:14])] * spatial, inputs * groups]
        )
        window = self.window(spatial, self.rng.random() < 0.3)
        if self.rng.random() < 0.3:
            window = hlo.Window.of([3] * spatial, pad=[(1, 1)] * spatial)
        kernel = self.fresh([*window.size, inputs, outputs * groups])
        geometry = window.stride, window.pad, window.lhs_dilate, window.rhs_dilate
        return hlo.convolution(hlo.maximum(image, 1), kernel, *geometry, feature_groups=groups)

    def step_pool(self, x):
        if 0 < x.rank <= 3 and 0 < x.size < 20_000:
            return hlo.reduce_window(x, 0, hlo.add, self.window(x.rank, self.rng.random() < 0.3))

    def step_unpool(self, x):
        if 0 < x.rank <= 3 and 0 < x.size < 3000 and not x.dtype.is_float:
            window = self.window(x.rank, False)
            if self.rng.random() < 0.5:
                window = hlo.Window.of(window.size, window.size, window.pad)
            source = self.fresh(window.positions(x.shape))
            return hlo.select_and_scatter(x, source, 0, window, lambda a, b: a >= b, hlo.add)

    def step_cumulative(self, x):
        if x.rank and x.size * max(x.shape) < 3e6:
            return hlo.cumulative(x, 0, hlo.add, self.axis(x), self.rng.random() < 0.5)

    def step_sort(self, x):
        if x.rank and x.size < 200:
            return hlo.sort(x, self.axis(x))

    def step_top_k(self, x):
        if x.rank:
            values, places = hlo.top_k(x, self.rng.integers(min(x.shape[-1], 40) + 1))
            return values if x.dtype.is_float else values + places.astype(x.dtype)

    def step_loop(self, x):
        def body(iteration, a, b):
            moved = hlo.reverse(a, self.axes(x)) + iteration.astype(x.dtype)
            return self.choose([(b, a), (moved, b + a), (a + x, moved), (a, b - x)])

        return hlo.subtract(*hlo.for_loop(0, int(self.rng.integers(4)), body, [x, x * 2]))

    def step_branch(self, x):
        return hlo.cond(self.fresh([], hlo.s32) > 0, lambda: x + x, lambda: x)[0]
