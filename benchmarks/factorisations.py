"""Times large factorisations beside SciPy's LAPACK.

python benchmarks/factorisations.py [PART OF A NAME ...] [--dtype float64]
"""

import argparse
import time
import timeit

import numpy as np
import scipy.linalg

import ingot
from ingot import hlo
from ingot.lib import linalg


def lapack_solve(a, b):
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)


CASES = {
    "eigh": (linalg.eigh, lambda a: scipy.linalg.eigh(a, driver="evd"), (768, 768)),
    "eigenvalues": (lambda a: linalg.eigh(a)[0], scipy.linalg.eigvalsh, (768, 768)),
    "svd": (linalg.svd, scipy.linalg.svd, (640, 640)),
    "singular values": (lambda a: linalg.svd(a)[1], scipy.linalg.svdvals, (640, 640)),
    "solve": (lambda a, b: linalg.lu(a).solve(b), lapack_solve, (1500, 1500), (1500, 4)),
    "solve many": (lambda a, b: linalg.lu(a).solve(b), lapack_solve, (1000, 1000), (1000, 1000)),
}


def seconds(function, arrays):
    function(*arrays)
    time.sleep(0.15)  # The other side's threads spin for a while.
    return min(timeit.repeat(lambda: function(*arrays), number=1, repeat=5))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtype", default="float32")
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    print(f"{'':16}{'ingot, ms':>10}{'LAPACK':>8}{'ratio':>7}")
    for name, (ours, theirs, *shapes) in CASES.items():
        if not arguments.names or any(part in name for part in arguments.names):
            arrays = [random.normal(size=shape).astype(arguments.dtype) for shape in shapes]
            compiled = ingot.compile(hlo.trace(ours, [*map(hlo.ArrayType.of, arrays)]))
            own, other = (1e3 * seconds(function, arrays) for function in (compiled, theirs))
            print(f"{name:16}{own:10.1f}{other:8.1f}{other / own:7.2f}", flush=True)


if __name__ == "__main__":
    main()
