import math

import numpy as np
import pytest
from vector_loops import HOST, RUNNABLE, Loops, applied, sample, ulp_errors

from ingot.hlo import ops
from ingot.hlo.types import f32, f64

UNARY = "Exp Expm1 Log Log1p Logistic Tanh Erf Sin Cos Sinh Cosh Asin Acos Asinh Acosh Atanh"
BOUNDS = dict.fromkeys(UNARY.split(), 4) | {"Erfc": 10, "Tan": 5, "Rsqrt": 2, "Cbrt": 1}
BOUNDS |= {"Power": 8, "Atan2": 3, "Remainder": 0}


def functions(dtype):
    kinds = [getattr(ops, name) for name in BOUNDS]
    return [applied(kind, *[dtype] * (1 + issubclass(kind, ops.Binary))) for kind in kinds]


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [f32, f64])
def test_functions_stay_within_their_bounds(dtype, cpu):
    operations, arrays = functions(dtype), [sample(dtype, 3000, seed) for seed in (0, 1)]
    arrays[0][:50] = dtype.tiny * np.linspace(1, 20, 50)
    loops = Loops(operations, RUNNABLE[cpu], flushes=True)
    for op, bound in zip(operations, BOUNDS.values()):
        operands = arrays[: len(op.operands)]
        assert ulp_errors(op, loops(op, *operands), *operands).max() <= bound, op.name


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [f32, f64])
def test_the_hardest_arguments_stay_within_four_ulp(dtype, cpu):
    quarter_turns = np.arange(1, 700_000, 7) * (np.arctan(np.longdouble(1)) * 2)
    ends = np.log([dtype.tiny, dtype.largest])[:, None] + np.linspace(-1, 1, 2000)
    hardest = {
        ops.Sin: quarter_turns,
        ops.Cos: np.append(quarter_turns, math.ldexp(6381956970095103, 797 * (dtype is f64))),
        ops.Exp: ends,
        ops.Expm1: ends,
        ops.Cosh: ends,
        ops.Log: 1 + np.arange(-1000, 1000) * dtype.epsilon,
    }
    cases = {applied(kind, dtype): x.ravel().astype(dtype.numpy) for kind, x in hardest.items()}
    loops = Loops(list(cases), RUNNABLE[cpu], flushes=True)
    for op, x in cases.items():
        assert ulp_errors(op, loops(op, x), x).max() <= 4, op.name


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [f32, f64])
def test_the_values_that_everyone_knows_are_exact(dtype, cpu):
    known = [(ops.Exp, 0, 1), (ops.Log, 1, 0), (ops.Cos, 0, 1), (ops.Cos, math.pi, -1)]
    known += [(ops.Sin, math.pi / 2, 1), (ops.Logistic, 0, 0.5), (ops.Cosh, 0, 1)]
    known += [(ops.Rsqrt, 4, 0.5), (ops.Cbrt, 27, 3), (ops.Acos, 1, 0), (ops.Erfc, 0, 1)]
    known += [(ops.Erf, 7, 1), (ops.Erf, -math.inf, -1), (ops.Erfc, 28, 0), (ops.Erfc, -7, 2)]
    cases = {applied(kind, dtype): values for kind, *values in known}
    loops = Loops(list(cases), RUNNABLE[cpu], flushes=True)
    for op, (x, expected) in cases.items():
        assert loops(op, np.array([x], dtype.numpy)) == expected, op.name


def test_a_function_gives_the_same_bits_at_every_width():
    operations, arrays = functions(f32), [sample(f32, 500, seed) for seed in (0, 1)]
    scalar, vector = Loops(operations, HOST, lanes=1), Loops(operations, HOST)
    for op in operations:
        operands = arrays[: len(op.operands)]
        np.testing.assert_array_equal(scalar(op, *operands), vector(op, *operands), op.name)


@pytest.mark.parametrize("cpu", RUNNABLE)
def test_saturating_functions_reach_their_limits_and_never_pass_them(cpu):
    operations = [
        applied(kind, f32) for kind in (ops.Tanh, ops.Erf, ops.Logistic, ops.Sin, ops.Cos)
    ]
    loops = Loops(operations, RUNNABLE[cpu])
    x = np.concatenate([np.linspace(0, 20, 200_000), np.linspace(1.57, 1.572, 20_000)])
    for op in operations:
        assert np.abs(loops(op, x.astype(np.float32))).max() == 1, op.name


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [f32, f64])
def test_a_power_that_is_a_float_is_exact(dtype, cpu):
    most = 2 ** (dtype.mantissa_bits + 1)
    cases = [(x, y, x**y) for x in range(-300, 5000) for y in range(34) if abs(x**y) <= most]
    cases += [(x / 8, y, result / 8**y) for x, y, result in cases]
    cases += [(x * x, 0.5, x) for x in range(4000)] + [(2, y, 2.0**y) for y in range(-99, 99)]
    x, y, expected = np.array(cases, dtype.numpy).T
    op = applied(ops.Power, dtype, dtype)
    np.testing.assert_array_equal(Loops([op], RUNNABLE[cpu])(op, x, y), expected)
