"""Measures the error and the speed of the generated math functions, for docs/accuracy.md.

python benchmarks/vector_math.py errors [--cpu haswell] [--exhaustive] [exp log ...]
python benchmarks/vector_math.py speed [--cpu haswell] [exp log ...]
"""

import argparse
import itertools
import sys
import timeit
from pathlib import Path

import numpy as np
import scipy.special

import ingot
from ingot import hlo
from ingot.hlo.types import ArrayType, f32, f64
from ingot.lib import special
from ingot.runtime.options import Options

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from vector_loops import sample, ulp_errors

UNARY = "exp log tanh erf sin cos logistic expm1 log1p tan sinh cosh asin acos asinh acosh atanh"
BINARY = ["power", "atan2", "remainder"]
NAMES = [*UNARY.split(), "erfc", "rsqrt", "cbrt", *BINARY]
BATCH = 3 << 15
IN_CACHE, ITERATIONS = 2048, 500


def named(name):
    return getattr(hlo, name, None) or getattr(special, name)


def compiled(function, types, cpu):
    computation = hlo.trace(function, types)
    return computation.root, ingot.compile(computation, cpu=cpu, threads=1, cache_dir="")


def every_everyday_float32():
    """All of either sign from 2**-14 to 2**17, beyond which the functions are simple or folded."""
    for start in range(*np.float32([2**-14, 2**17]).view(np.int32), BATCH):
        x = np.arange(start, start + BATCH, dtype=np.int32).view(np.float32)
        yield from ([x], [-x])


def worst_error(name, dtype, cpu, is_exhaustive):
    arity = 1 + (name in BINARY)
    op, function = compiled(named(name), [ArrayType(dtype, (BATCH,))] * arity, cpu)
    if name in ("erf", "erfc") and dtype is f32:  # The interpreter would be too slow.
        op.evaluate = lambda x: getattr(scipy.special, name)(x.astype(np.float64))
    batches = ([sample(dtype, BATCH // 3, 2 * n + at) for at in range(arity)] for n in range(8))
    if is_exhaustive and dtype is f32 and arity == 1:
        batches = itertools.chain(batches, every_everyday_float32())
    return max(ulp_errors(op, *function(*arrays), *arrays).max() for arrays in batches)


def seconds_a_step(step, dtype, size, cpu):
    """Time a loop that feeds `step` its own result, so that nothing is hoisted."""
    x = np.random.default_rng(0).uniform(0.1, 0.9, size).astype(dtype.numpy)
    _, function = compiled(
        lambda x: hlo.for_loop(0, ITERATIONS, lambda _, y: step(y), [x]), [ArrayType.of(x)], cpu
    )
    return min(timeit.repeat(lambda: function(x), number=1, repeat=15)) / ITERATIONS


def nanoseconds(name, dtype, cpu):
    """For each vector when many are in flight, and for a scalar that waits for the last."""

    def step(x):
        result = named(name)(x + (name == "acosh"), *[0.5 - x] * (name in BINARY))
        return result * 0.01 + 0.3

    vectors = IN_CACHE / Options(cpu=cpu).target.lanes(dtype)
    throughput = seconds_a_step(step, dtype, IN_CACHE, cpu) / vectors
    latency = seconds_a_step(lambda x: step(step(step(step(x)))), dtype, 1, cpu) / 4
    return f"{1e9 * throughput:6.2f} {1e9 * latency:6.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["errors", "speed"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cpu")
    parser.add_argument("--exhaustive", action="store_true")
    arguments = parser.parse_intermixed_args()
    if arguments.measure == "errors":
        print("Greatest error in ULP, for f32 and f64")
    else:
        print("Nanoseconds a vector and a dependent scalar, for f32 and f64, with a multiply-add")
    for name in arguments.names or NAMES:
        cells = [
            f"{worst_error(name, dtype, arguments.cpu, arguments.exhaustive):6.2f}"
            if arguments.measure == "errors"
            else nanoseconds(name, dtype, arguments.cpu)
            for dtype in (f32, f64)
        ]
        print(f"{name:10}", *cells, flush=True)


if __name__ == "__main__":
    main()
