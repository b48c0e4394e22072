import numpy as np
import pytest
from rewritten import ADD, assert_keeps, assert_rewrites, names, noise, parse, traced

import ingot
from ingot import hlo
from ingot.lib.indexing import overwrite, scatter_rows
from ingot.passes.simplify import simplify

X = "x = f32[2,6] parameter(0);"


def filled(name, number):
    return f"s = f32[] constant({number}); {name} = f32[2,6] broadcast(s), dimensions={{}};"


REWRITES = {
    "reshapes merge": (
        X + "a = f32[12] reshape(x); ROOT b = f32[3,4] reshape(a)",
        X + "ROOT b = f32[3,4] reshape(x)",
    ),
    "transposes cancel": (
        X + "a = f32[6,2] transpose(x), dimensions={1,0};"
        "b = f32[2,6] transpose(a), dimensions={1,0}; ROOT c = f32[2,6] negate(b)",
        X + "ROOT c = f32[2,6] negate(x)",
    ),
    "slices merge": (
        X + "a = f32[2,3] slice(x), slice={[0:2], [1:6:2]};"
        "ROOT b = f32[1,2] slice(a), slice={[1:2], [1:3]}",
        X + "ROOT b = f32[1,2] slice(x), slice={[1:2], [3:6:2]}",
    ),
    "a slice finds its part of a concatenation": (
        X + "n = f32[2,6] negate(x); a = f32[4,6] concatenate(x, n), dimensions={0};"
        "ROOT b = f32[2,6] slice(a), slice={[2:4], [0:6]}",
        X + "ROOT n = f32[2,6] negate(x)",
    ),
    "the old part of a lengthened stack is the old stack": (
        X + "y = f32[1] parameter(1);"
        "a = f32[1,6] slice(x), slice={[0:1], [0:6]}; b = f32[1,6] slice(x), slice={[1:2], [0:6]};"
        "k = f32[6] reshape(a); v = f32[6] reshape(b);"
        "c = f32[7] concatenate(k, y), dimensions={0};"
        "d = f32[7] concatenate(v, y), dimensions={0};"
        "e = f32[1,7] reshape(c); f = f32[1,7] reshape(d);"
        "g = f32[2,7] concatenate(e, f), dimensions={0};"
        "h = f32[2,6] slice(g), slice={[0:2], [0:6]}; ROOT n = f32[2,6] negate(h)",
        X + "y = f32[1] parameter(1); ROOT n = f32[2,6] negate(x)",
    ),
    "slices in their own order make the whole": (
        X + "a = f32[2,2] slice(x), slice={[0:2], [0:2]};"
        "b = f32[2,4] slice(x), slice={[0:2], [2:6]};"
        "c = f32[2,6] concatenate(a, b), dimensions={1}; ROOT n = f32[2,6] negate(c)",
        X + "ROOT n = f32[2,6] negate(x)",
    ),
    "equal ops are shared": (
        X + "a = f32[2,6] tanh(x); b = f32[2,6] tanh(x); ROOT c = f32[2,6] add(a, b)",
        X + "a = f32[2,6] tanh(x); ROOT c = f32[2,6] add(a, a)",
    ),
    "constants fold": (
        "a = s32[2] constant({1, 2}); ROOT b = s32[2] multiply(a, a)",
        "ROOT b = s32[2] constant({1, 4})",
    ),
    "a power of two divides by multiplying": (
        X + filled("k", 4) + "ROOT a = f32[2,6] divide(x, k)",
        X + filled("k", 0.25) + "ROOT a = f32[2,6] multiply(x, k)",
    ),
    "a square is a product": (
        X + filled("k", 2) + "ROOT a = f32[2,6] power(x, k)",
        X + "ROOT a = f32[2,6] multiply(x, x)",
    ),
    "work moves before a broadcast": (
        "x = f32[6] parameter(0); a = f32[2,6] broadcast(x), dimensions={1};"
        "ROOT b = f32[2,6] tanh(a)",
        "x = f32[6] parameter(0); a = f32[6] tanh(x);"
        "ROOT b = f32[2,6] broadcast(a), dimensions={1}",
    ),
    "a known start is clamped": (
        X + "i = s32[] constant(9);"
        "ROOT a = f32[1,2] dynamic-slice(x, i, i), dynamic_slice_sizes={1,2}",
        X + "ROOT a = f32[1,2] slice(x), slice={[1:2], [4:6]}",
    ),
    "an empty sum is its initial value": (
        "x = f32[2,0] parameter(0); z = f32[] constant(0);"
        "ROOT a = f32[2] reduce(x, z), dimensions={1}, to_apply=add",
        "x = f32[2,0] parameter(0); z = f32[] constant(0);"
        "ROOT a = f32[2] broadcast(z), dimensions={}",
    ),
}

KEPT = {
    "a float times zero may be NaN": X + filled("k", 0) + "ROOT a = f32[2,6] multiply(x, k)",
    "adding zero changes minus zero": X + filled("k", 0) + "ROOT a = f32[2,6] add(x, k)",
    "a third has no exact reciprocal": X + filled("k", 3) + "ROOT a = f32[2,6] divide(x, k)",
    "infinity less itself is NaN": X + "ROOT a = f32[2,6] subtract(x, x)",
    "a slice across two parts": X + "n = f32[2,6] negate(x);"
    "a = f32[4,6] concatenate(x, n), dimensions={0};"
    "ROOT b = f32[2,6] slice(a), slice={[1:3], [0:6]}",
}


@pytest.mark.parametrize("name", REWRITES)
def test_it_rewrites(name):
    assert_rewrites(simplify, *REWRITES[name], ADD)


@pytest.mark.parametrize("name", KEPT)
def test_it_leaves_alone(name):
    assert_keeps(simplify, KEPT[name], ADD)


def test_a_huge_array_is_not_folded_into_a_constant():
    body = "a = s32[100000,100000] iota(), iota_dimension=0; ROOT b = s32[100000,100000] add(a, a)"
    assert names(simplify(parse(body))) == ["iota", "add"]


@pytest.mark.parametrize("start", [-1, 0, 2, 3])
@pytest.mark.parametrize("combiner", ["add(a, b)", "copy(b)"])
def test_a_scatter_at_one_known_place_becomes_an_update(start, combiner):
    before = parse(
        f"""x = f32[4,2] parameter(0); y = f32[2,2] parameter(1); i = s32[1] constant({{{start}}})
        ROOT z = f32[4,2] scatter(x, i, y), update_window_dims={{0,1}}, inserted_window_dims={{}},
            scatter_dims_to_operand_dims={{0}}, index_vector_dim=0, to_apply=add""",
        ADD.replace("add(a, b)", combiner),
    )
    after, arrays = simplify(before), noise((4, 2), (2, 2))
    assert "scatter" not in names(after)
    np.testing.assert_array_equal(hlo.interpret(after, *arrays), hlo.interpret(before, *arrays))


def test_a_scatter_with_empty_index_vectors_still_updates():
    before = parse(
        """x = f32[2] parameter(0); y = f32[3,2] parameter(1); i = s32[3,0] parameter(2)
        ROOT z = f32[2] scatter(x, i, y), update_window_dims={1}, inserted_window_dims={},
            scatter_dims_to_operand_dims={}, index_vector_dim=1, to_apply=add""",
        ADD,
    )
    x, y = noise((2,), (3, 2))
    (result,) = ingot.compile(before, cache_dir="")(x, y, np.zeros((3, 0), "int32"))
    np.testing.assert_allclose(result, x + y.sum(0), rtol=1e-6)


@pytest.mark.parametrize("combiner", [hlo.add, hlo.maximum, overwrite])
@pytest.mark.parametrize(("length", "is_rewritten"), [(5000, True), (20, False)])
def test_a_scatter_of_few_rows_into_a_constant_becomes_a_gather(combiner, length, is_rewritten):
    def spread(rows, updates):
        return scatter_rows(hlo.full([length, 16], 0.5, hlo.f32), rows, updates, combiner)

    rows = np.array([[3, -1, 3, 0], [length, length - 1, 3, 2**40]])
    before = traced(spread, rows, updates := noise((2, 4, 16))[0])
    after = simplify(before)
    assert ("gather" in names(after)) == is_rewritten
    wanted = hlo.interpret(before, rows, updates)
    np.testing.assert_array_equal(ingot.compile(after, cache_dir="")(rows, updates)[0], wanted)
