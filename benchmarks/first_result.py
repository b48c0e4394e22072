"""Prints where the time goes between the start of a process and a SavedModel's first result.

    python benchmarks/first_result.py MODEL [MODEL ...] [--size N]

Each model runs in three new processes: with no cache, with an empty one, and with that one filled.
Times are those of the calling thread, so "assembling" is only the wait for LLVM's own thread. A
phase includes the imports that it needs. An open batch is 1, and other open sizes are `--size`.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time

PHASES = [
    *("reading", "translating", "optimising", "lowering", "planning", "emitting"),
    *("preparing weights", "assembling", "storing"),
]


def first_result(model, size, cache):
    import numpy as np

    import ingot
    from ingot.progress import seconds_by_phase

    serve = ingot.load(model, cache_dir=cache).signatures["serving_default"]
    arrays = {}
    for port in serve.inputs:
        shape = [n or (size if axis else 1) for axis, n in enumerate(port.shape)]
        arrays[port.name] = np.ones(shape, port.numpy_dtype)
    serve(**arrays)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(json.dumps([time.time(), peak, seconds_by_phase()]))


def row(model, size, cache):
    start = time.time()
    command = [sys.executable, __file__, model, f"--size={size}", f"--child={cache}"]
    end, peak, phases = json.loads(subprocess.check_output(command))
    seconds = [phases.get(name, 0) for name in PHASES]
    seconds += [end - start - sum(seconds), end - start]
    return [*(f"{1000 * x:,.0f}" for x in seconds), str(peak)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child is not None:
        return first_result(args.models[0], args.size, args.child)
    print("| Model | Cache |", " | ".join([*PHASES, "the rest", "in all, ms", "peak, MB"]), "|")
    print("|---|---|" + "--:|" * (len(PHASES) + 3))
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            for name, cache in ("off", ""), ("empty", folder), ("filled", folder):
                print(f"| {model} | {name} |", " | ".join(row(model, args.size, cache)), "|")


if __name__ == "__main__":
    main()
