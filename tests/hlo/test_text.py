import importlib
import random
import re

import numpy as np
import pytest
from running import normal

import ingot
from ingot import Builder, Error, UnsupportedError, hlo
from ingot.hlo import Window
from ingot.hlo.sizes import least
from ingot.hlo.value import OPS

MESSAGE = 'a "quoted" \\ line\nand é: '


def sampler():
    """A computation that holds every op that is not plainly elementwise."""
    b = Builder("odd name/1")
    x, count = b.parameter("f32", (3, 4)), b.parameter("s32")
    b.check(count < 9, MESSAGE, count)
    indices, window = hlo.iota("s32", [2]), Window.of([2, 2], [1, 2], [(0, 1), (0, 0)])
    pooled = hlo.reduce_window(x, 0, hlo.add, window)
    square = hlo.cholesky(hlo.dot(x, x, ([1], [1])))
    square.origin = MESSAGE
    numbers = {"update_window_dims": [1], "inserted_window_dims": [0], "index_vector_dim": 1}
    results = [
        hlo.pad(hlo.reverse(hlo.transpose(x, [1, 0]), 0), 1, [(1, -1, 2), (0, 0)])[::2],
        hlo.concatenate([hlo.bitcast(x, "s32"), hlo.reduce_precision(x, 4, 3).astype("s32")], 1),
        hlo.select(hlo.compare(x, 0, "LT", total_order=True), hlo.clamp(-1, x, 1), 2),
        hlo.convolution(x[None], x[..., None, None][:2, :, 0], [2], [(1, 0)], [2], [2]),
        hlo.select_and_scatter(x, pooled, 0, window, lambda a, b: a >= b, hlo.add),
        hlo.scatter(
            x, indices, hlo.take(x, indices), hlo.add, scatter_dims_to_operand_dims=[0], **numbers
        ),
        hlo.dynamic_update_axis(x, hlo.dynamic_slice_axis(x, 0, count, 1), 0, 0),
        hlo.triangular_solve(square, x, transpose_a="ADJOINT"),
        [hlo.argmax(x, 1), hlo.sort(x, 0), hlo.top_k(x, 2, largest=False), hlo.fft(x, "RFFT", [4])],
        hlo.rng_bit_generator(hlo.constant([1, 2], "u64"), "u32", [3]),
        b.for_loop(0, count, lambda i, y: b.cond(i < 1, lambda: y * x, lambda: y + 1), [x]),
        b.switch(count, [lambda: x, lambda: b.call(hlo.trace(hlo.tanh, [x.type]), x)]),
    ]
    return b.build(results)


def sized():
    """A computation with symbols wherever text can hold them."""
    b, n, x_max = Builder(), hlo.symbol("n", least=3), hlo.symbol("x_max", least=2, typical=9)
    x = b.parameter("f32", (n, x_max))
    b.check(x[0, 0] < 9, "there are ", n, tag="large")
    count = b.define_size(hlo.reduce_sum((x[:, 0] > 0).astype("s32")), n)
    half = (n + 1) // 2
    return b.build(
        [
            hlo.pad(x[:half:2], 1, [(1, x_max - 1, 0), (n % 2, 0, 1)]) * n,
            hlo.slice_axis(x, 0, 0, count).reshape([count * x_max]),
            hlo.reduce_window(x, 0, hlo.add, Window.of([1, 2], pad=[(0, x_max), (0, 0)])),
            hlo.top_k(x, least(x_max, 4))[0],
            hlo.dynamic_slice_axis(x, 0, hlo.constant(1), half),
            *b.for_loop(0, hlo.constant(n), lambda i, y: y + x, [x]),
        ]
    )


def entry(*lines, before=""):
    return f"HloModule m\n{before}ENTRY main {{\n" + "".join(f"  {x}\n" for x in lines) + "}\n"


def run(text, *arguments):
    return hlo.interpret(hlo.parse(text), *arguments)


def test_the_sampler_holds_every_structured_op():
    printed = set(re.findall(r" ([a-z-]+)\(", hlo.to_text(sampler()) + hlo.to_text(sized())))
    structured = {name for name, op in OPS.items() if op.attribute_fields}
    assert structured - printed == {"check"}


def test_an_op_that_only_a_back_end_makes_cannot_be_written():
    importlib.import_module("ingot.cpu.compiler")
    with pytest.raises(Error, match="stored"):
        hlo.parse("main { x = f32[2] parameter(0)\n y = f32[2] stored(x) }")


def test_text_keeps_its_meaning_and_its_form_through_a_round_trip():
    original = sampler()
    text = hlo.to_text(original)
    arguments = normal((3, 4)), np.int32(2)
    np.testing.assert_equal(run(text, *arguments), hlo.interpret(original, *arguments))
    assert hlo.to_text(hlo.parse(text)) == text
    assert MESSAGE in {op.origin for op in hlo.parse(text).ops}
    with pytest.raises(Error, match=re.escape(f"{MESSAGE}9")):
        run(text, arguments[0], np.int32(9))


def test_symbols_and_tags_survive_a_round_trip():
    original = sized()
    text = hlo.to_text(original)
    assert "SYMBOL count0, least=0, most=n," in text and "f32[n,x_max] parameter(0)" in text
    assert hlo.to_text(hlo.parse(text)) == text
    function = ingot.load_hlo(text, cache_dir="")
    for x in (normal(shape) for shape in [(3, 2), (8, 5), (37, 19)]):
        for have, want in zip(function(x), hlo.interpret(original, x), strict=True):
            np.testing.assert_allclose(have, want, 1e-4, 1e-5, strict=True)
    with pytest.raises(Error, match="there are 4") as failure:
        function(np.full((4, 2), 10))
    assert failure.value.tag == "large"


def test_different_symbols_of_one_name_stay_different():
    b = Builder()
    arrays = [b.parameter("f32", [hlo.symbol("n", least)]) for least in (1, 2)]
    text = hlo.to_text(b.build(hlo.concatenate(arrays, 0)))
    assert "f32[n+n_2] concatenate" in text
    assert run(text, np.ones(1, "f"), np.ones(3, "f")).shape == (4,)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = f32[m] copy(x)", "line 6, column 7: no SYMBOL is named m"),
        ("y = f32[n+1] copy(x)", "the result is f32[n], not f32[n+1]"),
        ("y = f32[k] copy(x)", "the result is f32[n], not f32[k]"),
        ("y = f32[n n] copy(x)", "expected the end in a size, but found 'n'"),
        ("y = f32[floordiv(n,0)] copy(x)", "cannot divide a size by 0"),
        ("y = f32[2] slice(x), slice={[0:2]}", "known only at run time"),
        ("y = f32[n] constant({1})", "a constant has fixed sizes"),
        (
            "y = s32[] size(), expression=k\n z = s64[] define-size(y), expression=k",
            "uses k before",
        ),
        (f"y = f32[{'(' * 999}n{')' * 999}] copy(x)", "nest 64 deep"),
        (f"y = f32[{'*'.join(['(n+k+1)'] * 99)}] copy(x)", "too large"),
    ],
    ids=lambda text: text[:40],
)
def test_an_error_in_a_size_says_what(line, message):
    text = entry("x = f32[n] parameter(0)", line, before="SYMBOL n\nSYMBOL k, least=0, most=n\n")
    with pytest.raises(Error, match=re.escape(message)):
        hlo.parse(text)


def test_a_compiled_computation_refuses_sizes_that_its_symbols_rule_out():
    b, n = Builder(), hlo.symbol("n")
    x, y, _ = (b.parameter("f32", [size]) for size in (n, n, hlo.symbol("k", most=n)))
    function = ingot.compile(b.build(x + y), cache_dir="")
    with pytest.raises(Error, match=r"argument 0 must be \[n\] with n = 3"):
        function([1, 2], [1, 2, 3], [1])
    with pytest.raises(Error, match=r"k must be in \[1, 2\], not 3"):
        function([1, 2], [1, 2], [1, 2, 3])
    with pytest.raises(Error, match="n must be a whole dimension"):
        ingot.compile(hlo.trace(hlo.negate, [hlo.ArrayType(hlo.f32, (2 * n,))]))


def literals():
    for dtype in hlo.DType:
        bits = np.random.default_rng(0).integers(0, 256, (2, 9 * dtype.itemsize), np.uint8)
        array = bits > 99 if dtype is hlo.pred else bits.view(dtype.numpy)
        if dtype.kind in hlo.Kind.INEXACT:
            array[array != array] = 1
            array[0, :6] = -0.0, np.nan, -np.nan, -np.inf, dtype.largest, dtype.tiny / 4
        yield from (array, array[0, 0, ...], array[:, :0])


def test_constants_keep_every_bit():
    arrays = list(literals())
    for actual, expected in zip(run(hlo.to_text(Builder().build(arrays))), arrays, strict=True):
        assert (actual.shape, actual.tobytes()) == (expected.shape, expected.tobytes())


def test_xla_reads_what_we_print_and_we_read_what_it_prints():
    from jaxlib import xla_client

    def through_xla(computation):
        return xla_client.hlo.hlo_module_from_text(hlo.to_text(computation)).to_string()

    through_xla(Builder().build(list(literals())))
    through_xla(hlo.trace(hlo.ops.Erfc, [hlo.ArrayType(hlo.f32)]))
    arguments = normal((3, 4)), np.int32(2)
    expected = hlo.interpret(sampler(), *arguments)
    np.testing.assert_equal(run(through_xla(sampler()), *arguments), expected)


def test_ops_that_xla_lacks_are_calls_that_it_can_run():
    x = np.linspace(-3, 9, 50, dtype="float32")
    types = [hlo.ArrayType.of(x)]
    text = hlo.to_text(hlo.trace(lambda x: hlo.fma(hlo.ops.Erfc(x), x, x * 0), types))
    assert [op.name for op in hlo.parse(text).ops].count("erfc") == 1
    assert not re.search(r" (erfc|fma)\(", text)
    np.testing.assert_allclose(run(text.replace("ingot.", "other."), x), run(text, x), 2e-5)


def test_what_a_loop_never_changes_becomes_a_capture():
    state = "((s32[], s32[]), s32[])"
    unpack = f"s = {state} parameter(0)\n p = (s32[], s32[]) get-tuple-element(s), index=0\n"
    unpack += "a = s32[] get-tuple-element(p), index=0\n b = s32[] get-tuple-element(s), index=1\n"
    called = f"""test {{ {unpack} c = pred[] compare(b, a), direction=LT }}
        step {{ {unpack} d = s32[] add(b, b)\n t = {state} tuple(p, d) }}\n"""
    lines = f"s = {state} constant(((9, 4), 1))", f"w = {state} while(s), condition=test, body=step"
    text = entry(*lines, before=called)
    (loop,) = [op for op in hlo.parse(text).ops if op.name == "while"]
    assert (len(loop.state), len(loop.captures)) == (1, 2)
    assert run(text) == ((9, 4), 16)


SQUARE = "square { a = f32[] parameter(0)\n b = f32[] constant(2)\n c = f32[] power(a, b) }\n"
REVERSED = "window={size=3 rhs_reversal=1}, dim_labels=b0f_0io->b0f"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["y = f32[2,3] map(x), dimensions={0,1}, to_apply=square"], [[1, 4, 9], [16, 25, 36]]),
        (["y = f32[2,3] opt-barrier(x)", "z = f32[2,3]{0,1} copy(y)"], [[1, 2, 3], [4, 5, 6]]),
        (["a = f32[] constant(3)", "y = f32[2,3] clamp(a, x, x)"], [[1, 2, 3], [4, 5, 6]]),
        (["y = f32[3,2]{0,1} bitcast(f32[2,3]{1,0} %x)"], [[1, 4], [2, 5], [3, 6]]),
        (["y = s32[] get-dimension-size(x), dimensions={1}"], 3),
        (
            [
                "a = f32[2,3,1] reshape(x)",
                "k = f32[3,1,1] constant({{{1}}, /*i0=1*/ {{0}}, {{0}}})  // Picks one tap.",
                f"y = f32[2,1,1] convolution(a, k), {REVERSED}",
            ],
            [[[3]], [[6]]],
        ),
    ],
)
def test_ops_that_we_lack_are_built_from_others(lines, expected):
    text = entry("x = f32[2,3] constant({{1, 2, 3}, {4, 5, 6}})", *lines, before=SQUARE)
    assert run(text).tolist() == expected


def test_batch_normalisation_and_its_gradient_agree_with_a_finite_difference():
    options = "epsilon=1e-3, feature_index=0"
    text = entry(
        "x = f64[2,5] parameter(0)\n s = f64[2] parameter(1)\n g = f64[2,5] parameter(2)",
        f"t = (f64[2,5], f64[2], f64[2]) batch-norm-training(x, s, s), {options}",
        "y = f64[2,5] get-tuple-element(t), index=0",
        "m = f64[2] get-tuple-element(t), index=1\n v = f64[2] get-tuple-element(t), index=2",
        f"d = (f64[2,5], f64[2], f64[2]) batch-norm-grad(x, s, m, v, g), {options}",
        "r = (f64[2,5], (f64[2,5], f64[2], f64[2])) tuple(y, d)",
    )
    (x, slope, step), scale = normal((3, 2, 5), "float64"), np.float64([2, 3])
    y, (of_x, of_scale, of_offset) = run(text, x, scale, slope)
    normalised = ((x.T - x.mean(1)) / np.sqrt(x.var(1) + 1e-3)).T
    np.testing.assert_allclose(y, (normalised + 1) * scale[:, None])
    np.testing.assert_allclose(of_scale + of_offset, (y * slope).sum(1) / scale)
    change = run(text, x + 1e-7 * step, scale, slope)[0] - y
    np.testing.assert_allclose((change * slope).sum() / 1e-7, (of_x * step).sum(), rtol=1e-5)


def test_text_from_a_windows_editor_reads_the_same():
    assert run("\ufeff" + entry("x = s32[] constant(7)").replace("\n", "\r\n")) == 7


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = f32[2] add(x x)", "line 4, column 20: expected ',' or ')'"),
        ("y = f32[2] add(x, z)", "line 4, column 21: no earlier instruction is named z"),
        ("y = f32[3] add(x, x)", "line 4, column 14: the result is f32[2], not f32[3]"),
        ("y = f32[2] add(x)", "line 4, column 14: add cannot take 1 operands"),
        ("y = f32[2] not(x)", "line 4, column 14: not(f32[2]): it takes"),
        ("y = g32[2] copy(x)", "line 4, column 7: g32 is not an element type"),
        ("y = f32[2] reverse(x)", "reverse needs the attribute dimensions"),
        ("y = f32[2] reverse(x), dimensions={a}", "line 4, column 37: expected an integer"),
        ("y = f32[2] negate(x), twice=true", "negate has no attribute twice"),
        (
            'y = f32[2] negate(x), metadata={op_name="a}',
            'line 4, column 43: this " is never closed',
        ),
        ("x = f32[2] negate(x)", "x is taken already"),
        ("y = f32[2] parameter(2)", "parameters must be numbered from 0"),
        ("y = f32[2] call(x), to_apply=main", "no earlier computation is named main"),
        ("y = f32[20] constant({...})", "print_large_constants"),
        ("y = f32[2,2] constant({{1, 2, 3}, {4}})", "do not have the shape of f32[2,2]"),
        ("y = f32[99999999999,0] constant({})", "do not have the shape"),
        ("y = u8[] constant(256)", "'256' is not a value of type u8"),
        (f"y = {'(' * 5000} tuple()", "tuples may nest 32 deep at most"),
    ],
)
def test_an_error_says_where_and_what(line, message):
    with pytest.raises(Error, match=re.escape(message)):
        hlo.parse(entry("x = f32[2] parameter(0)", line))


@pytest.mark.parametrize("rest", ["f32[] infeed()", "s4[] parameter(0)", "f32[<=2] parameter(0)"])
def test_valid_hlo_that_we_lack_is_unsupported(rest):
    with pytest.raises(UnsupportedError, match="line 3"):
        hlo.parse(entry(f"x = {rest}"))


def test_stablehlo_is_told_apart():
    with pytest.raises(Error, match="StableHLO"):
        hlo.parse("module @jit_f {}")


@pytest.mark.parametrize(("calls", "message"), [(1, "nest 40 deep"), (2, "ops at most")])
def test_calls_cannot_nest_or_multiply_without_end(calls, message):
    text = "c0 { x = () tuple() }"
    for level in range(1, 2000):
        body = "\n".join(f"x{at} = () call(), to_apply=c{level - 1}" for at in range(calls))
        text += f"c{level} {{ {body} }}"
    with pytest.raises(Error, match=message):
        hlo.parse(text)


def mutated(pieces, rng):
    pieces = list(pieces)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(pieces))
        if pieces[at].isdigit():
            pieces[at] = rng.choice(["0", "1", "2", "3", "-1", "9" * 17, "9" * 5000, "٣", ""])
        else:
            pieces[at] = rng.choice(
                [rng.choice(pieces), rng.choice(list(OPS)), "", "()", "\0", "/*"]
            )
    return "".join(pieces)


@pytest.mark.parametrize(
    ("make", "rounds"),
    [(sampler, 300), (sized, 200), pytest.param(sampler, 3000, marks=pytest.mark.slow)],
)
def test_damaged_text_gives_a_valid_computation_or_an_error_with_its_place(make, rounds):
    rng = random.Random(rounds)
    pieces = re.findall(r"[a-z][\w-]*\.\d+|[A-Za-z_-]+|\d+|\s+|.", hlo.to_text(make()))
    refused = 0
    for _ in range(rounds):
        try:
            computation = hlo.parse(mutated(pieces, rng))
        except Error as error:
            assert re.match(r"line \d+, column \d+: ", str(error))
            refused += 1
        else:
            hlo.verify(computation)
    assert 0 < refused < rounds
