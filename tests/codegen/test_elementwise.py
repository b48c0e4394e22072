import itertools
import re

import numpy as np
import pytest
from vector_loops import HOST, RUNNABLE, Loops, applied, loop_module

from ingot.codegen.elementwise import elementwise_cost
from ingot.codegen.llvm.machine import assembly
from ingot.cpu.target import Target
from ingot.hlo import ops
from ingot.hlo.interpreter import evaluate_op
from ingot.hlo.types import ArrayType, DType, bf16, f16, f32, f64, pred, s8, s32, s64, u16, u64
from ingot.hlo.value import OPS

REAL_TYPES = [dtype for dtype in DType if not dtype.is_complex]
PLAIN = [
    kind
    for kind in OPS.values()
    if issubclass(kind, ops.Unary | ops.Binary)
    and kind not in (ops.Convert, ops.ReducePrecision, ops.Compare, ops.Complex)
]
FOREIGN = [
    Target("x86_64-unknown-linux-gnu", "x86-64", frozenset({"sse2"})),
    Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
    Target("wasm32-unknown-unknown", "generic", frozenset({"simd128"})),
]


def every_op(dtype):
    operations = [
        applied(kind, *[dtype] * (1 + issubclass(kind, ops.Binary)))
        for kind in PLAIN
        if dtype.kind in kind.accepts
    ]
    operations += [applied(ops.Select, pred, dtype, dtype), applied(ops.Clamp, *[dtype] * 3)]
    for direction, total in itertools.product(("EQ", "NE", "LT", "GE"), (False, True)):
        operations.append(
            applied(ops.Compare, dtype, dtype, direction=direction, total_order=total)
        )
    for other in REAL_TYPES:
        operations.append(applied(ops.Convert, dtype, to=other))
        if other.bits == dtype.bits and other is not pred:
            operations.append(applied(ops.BitcastConvert, dtype, to=other))
    if dtype.is_float:
        operations.append(applied(ops.ReducePrecision, dtype, exponent_bits=4, mantissa_bits=3))
    return operations


def edge_values(dtype):
    if dtype is pred:
        return np.array([False, True])
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        small = np.array([0, 1, -1, 2, -2, 3, 7, -7, 100, dtype.bits - 1, dtype.bits])
        extremes = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 3]
        return np.concatenate([small.astype(dtype.numpy), np.array(extremes, dtype.numpy)])
    sizes = [0, 1, 0.5, 0.5 - dtype.epsilon / 4, 1.5, 2, 2.5, 3, 1e-3, 0.1, 20, 90, 127.5, 256, 800]
    sizes += [65519, 2**23 + 1, 2**31, 2**32, 2**63, 2**64, 0.75 * dtype.largest, np.inf, np.nan]
    with np.errstate(over="ignore"):
        return np.array(sizes + [-float(size) for size in sizes]).astype(dtype.numpy)


def check(loops, op, operands):
    actual, expected = loops(op, *operands), evaluate_op(op, operands)
    label = f"{op.name} {op.attributes} of {op.operands[0].dtype}"
    if not op.dtype.is_float:
        np.testing.assert_array_equal(actual, expected, label)
        return
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    is_exact = elementwise_cost(op) < 9 or isinstance(op, ops.Remainder)
    is_exact &= not isinstance(op, ops.Rsqrt)
    relative, least = (0, 0) if is_exact else (4 * op.dtype.epsilon, op.dtype.tiny)
    np.testing.assert_allclose(actual, expected, relative, least, err_msg=label)
    if not isinstance(op, (ops.Maximum, ops.Minimum, ops.Clamp)):
        is_number = ~np.isnan(expected)
        signs = np.signbit(actual[is_number]), np.signbit(expected[is_number])
        np.testing.assert_array_equal(*signs, label)


def check_edges(operations, target, lanes=None):
    loops = Loops(operations, target, lanes)
    for op in operations:
        values = [
            x.literal.reshape(1) if isinstance(x, ops.Constant) else edge_values(x.dtype)
            for x in op.operands
        ]
        check(loops, op, [grid.ravel() for grid in np.meshgrid(*values)])


def quick_on_host(names):
    return [pytest.param(name, marks=[] if name == "host" else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("cpu", quick_on_host(RUNNABLE))
@pytest.mark.parametrize("dtype", REAL_TYPES)
def test_every_op_agrees_with_the_interpreter_on_edge_values(dtype, cpu):
    check_edges(every_op(dtype), RUNNABLE[cpu])


@pytest.mark.parametrize("lanes", [1, 2, 32])
@pytest.mark.parametrize(
    "dtype", [f32, s32, *(pytest.param(t, marks=pytest.mark.slow) for t in (f64, f16))]
)
def test_every_op_takes_scalars_and_vectors_of_any_width(dtype, lanes):
    check_edges(every_op(dtype), HOST, lanes)


@pytest.mark.parametrize("dtype", [f32, bf16, s8, u64])
def test_constant_operands_change_no_result(dtype):
    numbers = [0, 1, 2, 3, 4, 64] + [-1, -2] * (not dtype.is_unsigned)
    numbers += [0.5, -0.5, np.nan] * dtype.is_float
    kinds = [ops.Maximum, ops.Minimum, ops.Power, ops.Divide, ops.Remainder, ops.ShiftLeft]
    x = ops.Parameter(0, ArrayType(dtype, ()))
    operations = [
        kind(x, ops.Constant(np.array(number, dtype.numpy)))
        for kind, number in itertools.product(kinds, numbers)
        if dtype.kind in kind.accepts
    ]
    loops, values = Loops(operations, HOST), edge_values(dtype)
    for op in operations:
        check(loops, op, [values, np.full_like(values, op.rhs.literal)])


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("half", [f16, bf16])
def test_every_half_widens_exactly_and_ties_round_to_even(half, cpu):
    widen, *narrow = (
        applied(ops.Convert, a, to=b) for a, b in [(half, f32), (f32, half), (f64, half)]
    )
    loops = Loops([widen, *narrow], RUNNABLE[cpu])
    halves = np.arange(1 << 16, dtype=u16.numpy).view(half.numpy)
    check(loops, widen, [halves])
    with np.errstate(invalid="ignore", over="ignore"):
        ties = (halves[1:].astype(np.float64) + halves[:-1].astype(np.float64)) / 2
        ties = ties[np.abs(ties) >= f32.tiny]
        for op in narrow:
            exact = ties.astype(op.operand.dtype.numpy)
            for values in (exact, np.nextafter(exact, np.inf), np.nextafter(exact, -np.inf)):
                check(loops, op, [values])


@pytest.mark.slow
@pytest.mark.parametrize("target", FOREIGN, ids=lambda target: target.architecture)
@pytest.mark.parametrize("lanes", [1, 4])
def test_no_op_calls_a_library(target, lanes):
    operations = [op for dtype in (f32, f64, f16, bf16, s8, s64, u64) for op in every_op(dtype)]
    text = assembly(loop_module(operations, target, lanes))
    called = set(re.findall(r"^\s+(?:callq?|bl|b|jmp)\s+([\w.]+)", text, re.MULTILINE))
    assert called
    assert called <= set(re.findall(r"^([\w.]+):", text, re.MULTILINE))


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [f32, f64])
def test_fma_does_not_round_its_product(dtype, cpu):
    op = applied(ops.Fma, *[dtype] * 3)
    x, y = np.random.default_rng(0).integers(1, 1 << dtype.mantissa_bits - 1, (2, 64))
    left, right = x.astype(dtype.numpy), y.astype(dtype.numpy)
    addend = -(left * right)
    lost = [int(a) * int(b) + int(c) for a, b, c in zip(x, y, addend)]
    left[0], addend[1], lost[:2] = np.inf, np.nan, (np.inf, np.nan)
    np.testing.assert_array_equal(Loops([op], RUNNABLE[cpu])(op, left, right, addend), lost)
    np.testing.assert_array_equal(evaluate_op(op, [left, right, addend]), lost)
