"""Random programs with weights, state, checks, extreme indices, rarer types and whole networks."""

import math

import numpy as np
from random_programs import RandomProgram

from ingot import hlo

HALVES = (hlo.f16, hlo.bf16)


class StatefulProgram(RandomProgram):
    """Some parameters are weights, some are overwritten, and a check may fail."""

    DTYPES = (*RandomProgram.DTYPES, hlo.s8, hlo.u16, hlo.u32, hlo.u64)

    def __init__(self, seed):
        self.updates, self.weights = {}, set()
        super().__init__(seed)
        self.program = hlo.Program(self.computation, frozenset(self.weights), tuple(self.updates))

    def outputs(self):
        results = super().outputs()
        for value in self.values:
            for number, parameter in enumerate(self.builder._parameters):
                if parameter.type == value.type and self.rng.random() < 0.3:
                    self.updates[number] = value
        if self.rng.random() < 0.3:
            seen = self.choose(self.values)
            count = hlo.reduce_sum(hlo.equal(seen, seen).astype(hlo.s32))
            self.builder.check(count > self.choose([-1, -1, seen.size]), "count is ", count)
        return [*results[self.choose([0, 0, bool(self.updates)]) :], *self.updates.values()]

    def fed(self, array):
        if self.arrays and self.rng.random() < 0.4:
            self.weights.add(len(self.arrays))
        return super().fed(array)

    def fresh(self, shape, dtype=None, low=-4, high=5):
        """Only indices are given a type."""
        if dtype is None or self.rng.random() < 0.5:
            return super().fresh(shape, dtype, low, high)
        limits = np.iinfo(dtype.numpy)
        odd = np.array([limits.min, limits.max, limits.max - 1, 1 << 30, -(1 << 29), -1, high])
        if dtype == hlo.s64:
            odd = np.append(odd, [1 << 31, 1 << 32, (1 << 32) + 1, 1 << 62])
        usual = self.rng.integers(low, high, shape)
        array = np.where(self.rng.random(shape) < 0.4, self.rng.choice(odd, shape), usual)
        return self.choose([self.fed, self.fed, hlo.constant])(array.astype(dtype.numpy))

    def step_computed_index(self, x):
        """Arithmetic on indices wraps, which a proof about their range must allow for."""
        if x.rank and x.size:
            axis = self.axis(x)
            size, given = x.shape[axis], self.fresh([self.choose([1, 5, 17])], hlo.s32, -2, 70)
            forms = [given % size, hlo.abs(given) % size, hlo.minimum(hlo.abs(given), size - 1)]
            forms += [hlo.maximum(given, 0) + 1, given.astype(hlo.s8), given.astype(hlo.u64)]
            forms += [hlo.iota(hlo.s32, [9], 0) * self.choose([1, 3, -1, 1 << 29]) + given[0]]
            return hlo.take(x, self.choose(forms), axis)

    def step_walk(self, x):
        """A loop's counter picks slices, and runs past both ends."""
        if x.rank and x.size:
            axis, step = self.axis(x), self.choose([1, 1, 2, -1, 1 << 30])

            def body(iteration, state):
                row = hlo.dynamic_slice_axis(self.choose([x, state]), axis, iteration * step, 1)
                return hlo.dynamic_update_axis(
                    state, row + row, axis, iteration + self.choose([0, 1])
                )

            iterations = min(x.shape[axis], 8) + self.choose([0, 0, 2])
            return hlo.for_loop(self.choose([0, 0, -2]), iterations, body, [x])[0]

    def moved(self, x):
        steps = [self.step_transpose, self.step_reverse, self.step_slice, self.step_reshape]
        steps += [self.step_gather, self.step_dynamic_slice, self.step_branch_over]
        result = self.choose(steps)(x)
        return x if result is None else result

    def step_branch_over(self, x):
        return hlo.cond(self.fresh([], hlo.s32) > 0, lambda: self.step_reverse(x), lambda: x)[0]

    def step_truths(self, x):
        if not x.dtype.is_float:
            truths = self.moved(hlo.xor(x > 0, self.fed(self.rng.random(x.shape) < 0.5)))
            reduce = self.choose([hlo.reduce_any, hlo.reduce_all])
            return reduce(truths, self.choose([[], self.axes(truths)])).astype(x.dtype)


class RareTypes(StatefulProgram):
    """Halves, complex numbers and truths, as arguments, results and state."""

    DTYPES = (*HALVES, hlo.c64, hlo.c64, hlo.c128, hlo.pred)

    def outputs(self):
        self.values = [self.fresh(self.shape())]
        for _ in range(self.rng.integers(2, 7)):
            steps = [self.moved, self.moved, self.combined, self.combined, self.patched]
            steps += [self.step_broadcast, self.summed]
            steps += [self.step_dot, self.step_scatter, self.step_pad] * (self.dtype != hlo.pred)
            result = self.choose(steps)(self.values[-1])
            if result is not None and result.size < 100_000 and result.rank <= 5:
                self.values.append(result)
        state = self.fresh(self.values[-1].shape)
        if state in self.builder._parameters:
            self.updates[state.number] = self.choose([state, self.values[-1]])
        return [self.values[-1], self.choose(self.values), *self.updates.values()]

    def fresh(self, shape, dtype=None, low=-4, high=5):
        if dtype is not None:
            return super().fresh(shape, dtype, low, high)
        real, imaginary = self.rng.integers(-1, 2, (2, *shape))
        array = real + 1j * imaginary if self.dtype.numpy.kind == "c" else real
        return self.fed(np.asarray(array).astype(self.dtype.numpy))

    def combined(self, x):
        other = self.fresh([self.choose([size, size, 1]) for size in x.shape])
        ways = [hlo.xor, hlo.or_] if x.dtype == hlo.pred else [hlo.add, hlo.multiply]
        return self.choose(ways)(x, other)

    def patched(self, x):
        update = self.fresh([size - size // 2 for size in x.shape])
        return hlo.dynamic_update_slice(x, update, self.starts(x))

    def summed(self, x):
        return (hlo.reduce_any if x.dtype == hlo.pred else hlo.reduce_sum)(x, self.axes(x))


class RandomNetwork(StatefulProgram):
    """Layers that are large enough to be cut into bands, shared by threads, or use Winograd."""

    DTYPES = (hlo.f32,) * 5 + (hlo.f64,)

    def outputs(self):
        if self.rng.random() < 0.6:
            side = self.choose([9, 20, 45, 80])
            sides = [self.between(side // 2, side * 3 // 2) for _ in range(2)]
            shape = [self.choose([1, 1, 2, 3]), *sides, self.between(1, 1500 // side)]
            layers = [self.convolved] * 4 + [self.depthwise, self.pooled, self.dense]
        else:
            shape = [self.choose([1, 2, 5]), self.between(20, 400), self.between(3, 130)]
            layers = [self.dense, self.dense, self.attended, self.softmax, self.convolved]
        self.values = values = [self.fresh(shape)]
        for _ in range(self.between(1, 5)):
            x = self.choose([*layers, self.normalised])(values[-1])
            x = self.choose([x, hlo.maximum(x, 0), hlo.tanh(x + self.weight([x.shape[-1]]))])
            earlier = self.choose(values)
            if earlier.shape[:-1] == x.shape[:-1] and self.rng.random() < 0.4:
                x = x + earlier if earlier.type == x.type else hlo.concatenate([earlier, x], -1)
            values.append(x)
        if values[0].type == values[-1].type:
            self.updates[0] = values[-1]
        return [values[-1], *[self.choose(values)] * self.choose([0, 0, 1]), *self.updates.values()]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def weight(self, shape):
        array = self.rng.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))
        self.weights.add(len(self.arrays))
        return self.fed(array.astype(self.dtype.numpy))

    def width(self):
        return self.choose([self.between(1, 100), 32, 48, 64])

    def slid(self, x, taps, inputs, outputs, groups=1):
        rank = x.rank - 2
        low = self.choose([taps // 2, taps // 2, (taps - 1) * (min(x.shape[1:-1]) < taps)])
        strides, padding = [self.choose([1, 1, 1, 2])] * rank, [(low, taps // 2)] * rank
        kernel = self.weight([*[taps] * rank, inputs, outputs])
        return hlo.convolution(x, kernel, strides, padding, feature_groups=groups)

    def convolved(self, x):
        return self.slid(x, self.choose([1, 3, 3, 3, 5]), x.shape[-1], self.width())

    def depthwise(self, x):
        return self.slid(x, self.choose([3, 5]), 1, x.shape[-1], x.shape[-1])

    def pooled(self, x):
        taps, pad = self.choose([(2, (0, 1)), (3, (1, 1))])
        window = hlo.Window.of([1, taps, taps, 1], [1, 2, 2, 1], [(0, 0), pad, pad, (0, 0)])
        return hlo.reduce_window(x, *self.choose([(-np.inf, hlo.maximum), (0, hlo.add)]), window)

    def dense(self, x):
        return hlo.dot(x, self.weight([x.shape[-1], self.width()]), ([x.rank - 1], [0]))

    def softmax(self, x):
        powers = hlo.exp(x - hlo.reduce_max(x, -1, keepdims=True))
        return powers / hlo.reduce_sum(powers, -1, keepdims=True)

    def normalised(self, x):
        axes = self.choose([-1, -1, range(1, x.rank - 1)])
        return x * hlo.rsqrt(hlo.reduce_sum(x * x, axes, keepdims=True) / 50 + 1)

    def attended(self, x):
        scores = hlo.dot(x, hlo.tanh(x), ([2], [2]), ([0], [0]))
        return self.softmax(scores / x.shape[-1]) @ self.dense(x)
