import numpy as np
import pytest
from rewritten import noise, traced

import ingot
from ingot import hlo
from ingot.hlo import ops
from ingot.passes.pipeline import optimise
from ingot.passes.precision import Narrowing
from ingot.passes.switches import with_switches
from ingot.precision import Precision

X, W = noise((5, 96), (96, 80))
IMAGES, KERNEL, POINTWISE = noise((2, 7, 6, 32), (3, 3, 32, 48), (1, 1, 32, 160))
TABLE, IDS = *noise((2048, 32)), np.array([[3, 2047], [0, 3]], np.int32)
SAME = [(1, 1), (1, 1)]
INT8 = Narrowing(Precision("int8"))
ERRORS = {"int8": 0.02, "bfloat16": 0.005}


def narrowed(function, inputs, weights, precision="int8", written=()):
    """The types of the products and look-ups, and a function that interprets the program."""
    computation = traced(function, *inputs, *weights)
    numbers = frozenset(range(len(inputs), len(inputs) + len(weights)))
    program = hlo.Program(computation, numbers, written)
    split = optimise(program, Narrowing(Precision.of(precision)))
    prepare, sources = split.preparation()

    def run(*inputs, weights=weights):
        given = [*inputs, *weights]
        prepared = hlo.interpret(prepare, *(given[number] for number in sources))
        return hlo.interpret(split.main, *given, *prepared)[0]

    return operand_types(split.main), run


def operand_types(computation):
    found = {
        op.operands[0 if isinstance(op, ops.Gather) else 1].dtype.bits
        for op in computation.ops
        if isinstance(op, ops.Dot | ops.Convolution | ops.Gather) and op.size > IDS.size
    }
    return found.union(*(operand_types(x) for op in computation.ops for x in op.computations))


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def in_a_loop(x, w):
    return hlo.for_loop(0, 20, lambda _, y: [hlo.tanh(y @ w / 30) + x], [x])[0]


LAYERS = {
    "dense": (lambda x, w: x @ w, X, W),
    "after a relu": (lambda x, w: hlo.maximum(x, 0) @ w, X, W),
    "weights on the left": (lambda x, w: hlo.dot(w, x, ([0], [1])), X, W),
    "experts": (
        lambda x, w: hlo.dot(x, w, ([2], [0]), ([1], [2])),
        *noise((5, 3, 96), (96, 80, 3)),
    ),
    "in a loop": (in_a_loop, X, *noise((96, 96))),
    "convolution": (lambda x, k: hlo.convolution(x, k, [2, 1], SAME), IMAGES, KERNEL),
    "rectified": (lambda x, k: hlo.convolution(abs(x), k, None, SAME), IMAGES, KERNEL),
    "transposed": (lambda x, k: hlo.convolution(x, k, None, SAME, [2, 2]), IMAGES, KERNEL),
    "pointwise": (lambda x, k: hlo.convolution(x, k, [2, 2]), IMAGES, POINTWISE),
    "channels first": (
        lambda x, k: hlo.convolution(x, k, labels="bf01_oi01->bf01"),
        *noise((2, 32, 5, 4), (160, 32, 1, 1)),
    ),
    "embedding": (lambda ids, table: hlo.take(table, ids, 0), IDS, TABLE),
}


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_narrow_and_near_its_float32_result(name, precision):
    function, x, weights = LAYERS[name]
    bits, run = narrowed(function, [x], [weights], precision)
    assert bits == {8 if precision == "int8" else 16}
    wanted = hlo.interpret(traced(function, x, weights), x, weights)
    assert 0 < relative_error(run(x), wanted) < ERRORS[precision]


@pytest.mark.parametrize("name", ["dense", "after a relu", "convolution", "rectified", "pointwise"])
def test_an_example_owes_nothing_to_its_neighbours(name):
    function, x, weights = LAYERS[name]
    alone = narrowed(function, [x[:1]], [weights])[1](x[:1])
    run = narrowed(function, [x], [weights])[1]
    for neighbour in (1e30, 0, np.nan, np.inf):
        batch = np.concatenate([x[:1], np.full_like(x[1:], neighbour)])
        np.testing.assert_array_equal(run(batch)[:1], alone)


@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["dense", "convolution", "rectified", "pointwise"])
def test_nan_and_infinity_show_wherever_they_do_in_float32(name, special):
    function, x, weights = LAYERS[name]
    run = narrowed(function, [x], [weights])[1]
    for side in range(2):
        operands = [x.copy(), weights.copy()]
        operands[side].flat[0] = special
        shown = ~np.isfinite(hlo.interpret(traced(function, *operands), *operands))
        assert shown.any() and np.isnan(run(operands[0], weights=operands[1:])[shown]).all()


@pytest.mark.parametrize("scale", [1e-30, 1e35])
def test_the_error_does_not_depend_on_the_scale(scale):
    x = X * np.float32(scale)
    run = narrowed(hlo.matmul, [x], [W])[1]
    assert relative_error(run(x).astype(float), x.astype(float) @ W) < ERRORS["int8"]


def test_zeros_give_zeros_and_a_row_of_one_value_is_not_lost():
    run = narrowed(hlo.matmul, [X], [W])[1]
    assert not run(0 * X).any() and not run(X, weights=[0 * W]).any()
    for value in (3, -3):
        x = np.full_like(X, value)
        assert relative_error(run(x), x @ W) < ERRORS["int8"]


def test_the_ends_of_a_range_do_not_wrap_round():
    x = np.zeros((254, 96), np.float32)
    x[:, 0], x[:, 1] = -np.arange(254) - 0.5, 253.5 - np.arange(254)
    weights = np.eye(96, dtype=np.float32)
    np.testing.assert_allclose(narrowed(hlo.matmul, [x], [weights])[1](x), x, atol=1)


def test_a_huge_channel_with_small_weights_is_balanced_in_all_that_read_it():
    x, first, second = noise((20, 96), (96, 96), (96, 128))
    x[:, 7] += 40
    first[7], second[7] = first[7] / 4, second[7] / 4

    def both(x, first, second):
        return hlo.concatenate([x @ first, x @ second], 1)

    wanted = np.concatenate([x @ first, x @ second], 1)
    unbalanced = narrowed(hlo.matmul, [x], [first[:, :90]])[1](x)
    balanced = narrowed(both, [x], [first, second])[1](x)
    assert relative_error(balanced, wanted) < 0.6 * relative_error(unbalanced, wanted[:, :90])
    split = optimise(hlo.Program(traced(both, x, first, second), frozenset({1, 2})), INT8)
    assert len({op.lhs for op in split.main.ops if isinstance(op, ops.Dot)}) == 1


def test_a_huge_number_in_a_long_sum_coarsens_only_its_group():
    x, weights = noise((20, 2100), (2100, 64))
    x[:, 0], weights[0] = 200, 0
    long = narrowed(hlo.matmul, [x], [weights])[1](x)
    short = narrowed(hlo.matmul, [x[:, :2000]], [weights[:2000]])[1](x[:, :2000])
    ungrouped = relative_error(short, x[:, :2000] @ weights[:2000])
    assert relative_error(long, x @ weights) < 0.6 * ungrouped


def test_a_bias_and_a_batch_norm_merge_into_a_layers_scale():
    def layer(x, kernel, bias, mean, scale, offset):
        return (hlo.convolution(x, kernel) + bias - mean) * scale + offset

    weights = [KERNEL, *noise(*[(48,)] * 4)]
    computation = traced(layer, IMAGES, *weights)
    split = optimise(hlo.Program(computation, frozenset(range(1, 6))), INT8)
    assert sum(x.shape == (48,) for x in split.weights) == 2
    wanted = hlo.interpret(computation, IMAGES, *weights)
    assert relative_error(narrowed(layer, [IMAGES], weights)[1](IMAGES), wanted) < ERRORS["int8"]


def precisely(x, w):
    with hlo.precise_products():
        return x @ w


@pytest.mark.parametrize(
    ("function", "inputs", "weights"),
    [
        (hlo.matmul, [X], [W[:, :10]]),
        (hlo.matmul, [X, W], []),
        (hlo.matmul, noise((2, 70, 64), (2, 64, 70)), []),
        (hlo.matmul, noise((1, 70000)), noise((70000, 32))),
        (precisely, [X], [W]),
        (hlo.cholesky, noise((300, 300)), []),
        (lambda x, k: hlo.convolution(x, k, feature_groups=32), [IMAGES], noise((3, 3, 1, 512))),
        (lambda ids, table: hlo.take(table, ids, 0), [IDS, TABLE], []),
    ],
    ids=["few", "no weights", "attention", "long", "precise", "solver", "depthwise", "input table"],
)
def test_what_would_not_gain_stays_in_float32(function, inputs, weights):
    assert narrowed(function, inputs, weights)[0] == {32}


def test_a_large_product_with_no_weights_is_narrow():
    a, b = noise((64, 96), (96, 80))
    bits, run = narrowed(hlo.matmul, [a, b], [])
    assert bits == {8} and relative_error(run(a, b), a @ b) < ERRORS["int8"]


@pytest.mark.parametrize("name", ["dense", "in a loop", "convolution", "embedding"])
def test_weights_that_the_program_changes_are_refused(name):
    function, x, weights = LAYERS[name]
    with pytest.raises(ingot.Error, match="is for inference, but this function changes"):
        narrowed(lambda x, w: (function(x, w), w * 0.9), [x], [weights], written=(1,))


def test_a_switch_narrows_one_layer_at_a_time_even_in_a_loop():
    def layers(x, inner, outer):
        looped = in_a_loop(x, inner)
        last = looped @ outer
        last.origin = "last"
        return looped, last

    arrays = X, *noise((96, 96)), W
    program, names = with_switches(hlo.Program(traced(layers, *arrays), frozenset({1, 2})), INT8)
    assert names == ["", "last"]
    plain, *narrow = (hlo.interpret(program.computation, *arrays, np.int32(n)) for n in (-1, 0, 1))
    changed = [[not np.array_equal(a, b) for a, b in zip(each, plain)] for each in narrow]
    assert changed == [[True, True], [False, True]]


def test_a_recurrent_state_may_be_a_variable():
    state, weights = noise((96, 96), (96, 96))
    assert narrowed(lambda h, w: (h @ w,), [], [state, weights], written=(0,))[0] == {8}
