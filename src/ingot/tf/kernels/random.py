"""Random ops. They differ in the distribution, and in where they find their stream of bits.

The numbers are those of TensorFlow's CPU kernels. Its kernels for multinomials and parameterised
normals draw differently for each number of threads. Ours give the first as on one thread, and the
second only in distribution. It has no CPU kernels for ThreeFry, where we agree with XLA only in
distribution.
"""

import math
from collections.abc import Callable

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Kind, Operand, Shape, Value, f32, s32, s64, u64
from ingot.hlo.ops.random import PHILOX, THREE_FRY, as_width
from ingot.hlo.sizes import ceil_divide
from ingot.lib import random
from ingot.lib.random import Stream
from ingot.lib.random.distributions import WORDS_RESERVED
from ingot.tf.context import Context
from ingot.tf.kernels.operands import as_count, as_sizes, has_elements, require_rank, require_shape
from ingot.tf.registry import Const, Sizes, Variable, kernel

_PHILOX_ID = 1
_ALGORITHMS = {_PHILOX_ID: PHILOX, 2: THREE_FRY, 3: PHILOX}
"""By TensorFlow's numbers. The third leaves the choice to us."""

_COUNTER_SIZES = {PHILOX: 2, THREE_FRY: 1}
_SCRAMBLING_KEY = 0x02461E29_3EC8F720


def _shape(sizes: np.ndarray) -> Shape:
    return as_sizes(sizes, "the shape")


def _algorithm(number: np.ndarray) -> str:
    if number.ndim or int(number) not in _ALGORITHMS:
        raise Error(f"the algorithm is {number.tolist()}, not 1 (Philox), 2 (ThreeFry) or 3 (any)")
    return _ALGORITHMS[int(number)]


def _seeded_stream(seed: Value) -> Stream:
    """Seeds are scrambled, so that similar ones give unrelated streams."""
    require_shape(seed, (2,), "the seed")
    plain = Stream(hlo.constant(_SCRAMBLING_KEY, u64), *seed.astype(u64))
    key, high = as_width(plain.words(), 64)
    return Stream(key, hlo.constant(0, u64), high)


def _keyed_stream(key: Value, counter: Value, number: np.ndarray) -> Stream:
    algorithm = _algorithm(number)
    size = _COUNTER_SIZES[algorithm]
    if key.shape != (1,) or counter.rank != 1 or counter.size < size:
        raise Error(
            f"the key must hold 1 integer and the counter at least {size}, "
            f"but they are {key.type} and {counter.type}"
        )
    return Stream(key[0], counter[0], counter[size - 1], algorithm)


def _advance(variable: Variable, algorithm: str, count: Operand) -> Stream:
    """The stream in a variable that holds a counter and then a key, which moves on by `count`."""
    state, size = variable.read(), _COUNTER_SIZES[algorithm]
    if state.dtype is not s64 or state.rank != 1 or state.size <= size:
        raise Error(f"the state must be a vector of at least {size + 1} s64, but is {state.type}")
    words = state.astype(u64)
    stream = Stream(words[size], words[0], words[size - 1], algorithm)
    later = stream.skip(count)
    counter = hlo.stack([later.low, later.high][:size]).astype(s64)
    variable.write(hlo.concatenate([counter, state[size:]]))
    return stream


def _generator_stream(variable: Variable, number: np.ndarray, shape: Shape) -> Stream:
    return _advance(variable, _algorithm(number), math.prod(shape) * WORDS_RESERVED)


def _node_stream(context: Context, seed: int, seed2: int, count: int) -> Stream:
    """The node's own stream, which is different in every copy if both seeds are zero."""
    initial = None if seed == seed2 == 0 else np.array([0, seed2, seed], np.int64)
    return _advance(context.state(initial), PHILOX, count)


def _require_kind(dtype: DType, kind: Kind) -> DType:
    if dtype.kind not in kind:
        raise Error(f"this op cannot make numbers of the type {dtype}")
    return dtype


def _register(
    draw: Callable[[Stream, Shape, DType], Value],
    kind: Kind,
    stateless: str,
    of_generator: str,
    of_node: str | None = None,
) -> None:
    """Register each form of a distribution that has no parameters."""
    default = f32 if kind is Kind.FLOAT else u64

    @kernel(stateless)
    def seeded(sizes: Sizes, seed: Value, *, dtype: DType = default) -> Value:
        return draw(_seeded_stream(seed), _shape(sizes), _require_kind(dtype, kind))

    @kernel(f"{stateless}V2")
    def keyed(
        sizes: Sizes, key: Value, counter: Value, algorithm: Const, *, dtype: DType = default
    ) -> Value:
        stream = _keyed_stream(key, counter, algorithm)
        return draw(stream, _shape(sizes), _require_kind(dtype, kind))

    @kernel(of_generator)
    def generated(
        state: Variable, algorithm: Const, sizes: Sizes, *, dtype: DType = default
    ) -> Value:
        shape = _shape(sizes)
        return draw(_generator_stream(state, algorithm, shape), shape, _require_kind(dtype, kind))

    def stateful(
        context: Context, sizes: Sizes, *, dtype: DType, seed: int = 0, seed2: int = 0
    ) -> Value:
        shape = _shape(sizes)
        stream = _node_stream(context, seed, seed2, math.prod(shape) * WORDS_RESERVED)
        return draw(stream, shape, _require_kind(dtype, kind))

    if of_node:
        kernel(of_node)(stateful)


_register(random.uniform, Kind.FLOAT, "StatelessRandomUniform", "StatefulUniform", "RandomUniform")
_register(
    random.normal,
    Kind.FLOAT,
    "StatelessRandomNormal",
    "StatefulStandardNormalV2",
    "RandomStandardNormal",
)
_register(
    random.truncated_normal,
    Kind.FLOAT,
    "StatelessTruncatedNormal",
    "StatefulTruncatedNormal",
    "TruncatedNormal",
)
_register(
    random.full_integers, Kind.INTEGER, "StatelessRandomUniformFullInt", "StatefulUniformFullInt"
)


def _integers(context: Context, stream: Stream, shape: Shape, low: Value, high: Value) -> Value:
    require_rank(low, 0, "minval")
    require_rank(high, 0, "maxval")
    is_valid = (low < high) | ~has_elements(hlo.full(shape, 0))
    context.check(is_valid, "minval ", low, " must be less than maxval ", high)
    return random.integers(stream, shape, low, high)


@kernel("StatelessRandomUniformInt")
def seeded_integers(context: Context, sizes: Sizes, seed: Value, low: Value, high: Value) -> Value:
    return _integers(context, _seeded_stream(seed), _shape(sizes), low, high)


@kernel("StatelessRandomUniformIntV2")
def keyed_integers(
    context: Context,
    sizes: Sizes,
    key: Value,
    counter: Value,
    algorithm: Const,
    low: Value,
    high: Value,
) -> Value:
    return _integers(context, _keyed_stream(key, counter, algorithm), _shape(sizes), low, high)


@kernel("StatefulUniformInt")
def generated_integers(
    context: Context, state: Variable, algorithm: Const, sizes: Sizes, low: Value, high: Value
) -> Value:
    shape = _shape(sizes)
    return _integers(context, _generator_stream(state, algorithm, shape), shape, low, high)


@kernel("RandomUniformInt")
def stateful_integers(
    context: Context, sizes: Sizes, low: Value, high: Value, *, seed: int = 0, seed2: int = 0
) -> Value:
    shape = _shape(sizes)
    stream = _node_stream(context, seed, seed2, math.prod(shape) * WORDS_RESERVED)
    return _integers(context, stream, shape, low, high)


def _sample_count(logits: Value, count: np.ndarray) -> int:
    if logits.rank != 2 or not logits.shape[1]:
        raise Error(f"the logits must be a matrix with some classes, but are {logits.type}")
    return as_count(count, "num_samples")


@kernel("StatelessMultinomial")
def seeded_multinomial(
    logits: Value, samples: Sizes, seed: Value, *, output_dtype: DType = s64
) -> Value:
    count = _sample_count(logits, samples)
    return random.categorical(_seeded_stream(seed), logits, count).astype(output_dtype)


@kernel("Multinomial")
def multinomial(
    context: Context,
    logits: Value,
    samples: Sizes,
    *,
    seed: int = 0,
    seed2: int = 0,
    output_dtype: DType = s64,
) -> Value:
    count = _sample_count(logits, samples)
    reserved = logits.shape[0] * ceil_divide(count, 4) * 8
    stream = _node_stream(context, seed, seed2, reserved * WORDS_RESERVED)
    return random.categorical(stream, logits, count).astype(output_dtype)


def _normal_between(context: Context, stream: Stream, shape: Shape, *parameters: Value) -> Value:
    mean, deviation, low, high = parameters
    if any(hlo.broadcast_to(parameter, shape).size for parameter in parameters):
        is_valid = (deviation > 0) & (low < high) & (hlo.is_finite(low) | hlo.is_finite(high))
        message = "each stddev must be positive, and each minval below its maxval, with one finite"
        context.check(hlo.reduce_all(is_valid), message)
    return random.normal_between(stream, shape, mean, deviation, low, high)


@kernel("StatelessParameterizedTruncatedNormal")
def seeded_normal_between(
    context: Context,
    sizes: Sizes,
    seed: Value,
    mean: Value,
    deviation: Value,
    low: Value,
    high: Value,
) -> Value:
    return _normal_between(context, _seeded_stream(seed), _shape(sizes), mean, deviation, low, high)


@kernel("ParameterizedTruncatedNormal")
def stateful_normal_between(
    context: Context,
    sizes: Sizes,
    mean: Value,
    deviation: Value,
    low: Value,
    high: Value,
    *,
    seed: int = 0,
    seed2: int = 0,
) -> Value:
    shape, parameters = _shape(sizes), (mean, deviation, low, high)
    if not shape or any(parameter.rank > 1 for parameter in parameters):
        raise Error("each parameter must be a scalar, or a vector along the shape's first size")
    by_row = [x.reshape([x.size] + [1] * (len(shape) - 1)) for x in parameters]
    stream = _node_stream(context, seed, seed2, math.prod(shape))
    return _normal_between(context, stream, shape, *by_row)


def _gamma(stream: Stream, shape: Shape, alpha: Value) -> Value:
    leading = len(shape) - alpha.rank
    if leading < 0 or shape[leading:] != alpha.shape:
        raise Error(f"the shape {list(shape)} must end with that of alpha, {alpha.type}")
    samples = random.gamma(stream, math.prod(shape[:leading]), alpha.reshape([alpha.size]))
    return samples.reshape(shape).astype(alpha.dtype)


@kernel("StatelessRandomGammaV2")
def seeded_gamma(sizes: Sizes, seed: Value, alpha: Value) -> Value:
    return _gamma(_seeded_stream(seed), _shape(sizes), alpha)


@kernel("StatelessRandomGammaV3")
def keyed_gamma(sizes: Sizes, key: Value, counter: Value, algorithm: Const, alpha: Value) -> Value:
    return _gamma(_keyed_stream(key, counter, algorithm), _shape(sizes), alpha)


@kernel("RandomGamma")
def stateful_gamma(
    context: Context, sizes: Sizes, alpha: Value, *, seed: int = 0, seed2: int = 0
) -> Value:
    shape = _shape(sizes) + alpha.shape
    stream = _node_stream(context, seed, seed2, math.prod(shape) * WORDS_RESERVED)
    return _gamma(stream, shape, alpha)


@kernel("RandomShuffle")
def shuffle(context: Context, x: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    if x.size <= 1 or x.shape[0] <= 1:
        return x
    stream = _node_stream(context, seed, seed2, ceil_divide(x.shape[0] - 1, 4))
    return hlo.take(x, random.permutation(stream, x.shape[0]))


@kernel("StatelessRandomGetAlg")
def get_algorithm() -> Value:
    return hlo.constant(_PHILOX_ID, s32)


@kernel("StatelessRandomGetKeyCounter", outputs=("key", "counter"))
def get_key_counter(seed: Value) -> tuple[Value, Value]:
    stream = _seeded_stream(seed)
    return stream.key[None], hlo.stack([stream.low, stream.high])


@kernel("StatelessRandomGetKeyCounterAlg", outputs=("key", "counter", "alg"))
def get_key_counter_algorithm(seed: Value) -> tuple[Value, ...]:
    return (*get_key_counter(seed), get_algorithm())


@kernel("RngSkip")
def skip(state: Variable, algorithm: Const, delta: Value) -> None:
    require_rank(delta, 0, "delta")
    _advance(state, _algorithm(algorithm), delta.astype(u64) * WORDS_RESERVED)


@kernel("RngReadAndSkip")
def read_and_skip(state: Variable, algorithm: Const, delta: Value) -> Value:
    before = state.read()
    skip(state, algorithm, delta)
    used = _COUNTER_SIZES[_algorithm(algorithm)] + 1
    return hlo.pad_axis(before[:used], 0, 0, 0, 3 - used)


@kernel("XlaRngBitGenerator", outputs=("output_key", "output"))
def rng_bit_generator(
    algorithm: Const, state: Value, sizes: Sizes, *, dtype: DType = u64
) -> list[Value]:
    return list(hlo.rng_bit_generator(state, dtype, _shape(sizes), _algorithm(algorithm)))
