"""Prints each model's time, resident memory and error in each precision.

    python benchmarks/precision.py FOLDER... [--precisions float32 int8] [--passes 3]

A folder has `saved_model` and a file `inputs*.npz` for each call. Every precision runs in a process
of its own. Run it twice, so that the memory is that of a start from the disk cache.
"""

import argparse
import multiprocessing
import re
import time
from pathlib import Path

import numpy as np

import ingot
from ingot.precision import PRECISIONS

LEAST_CALLS = 10


def measure(folder, precision, passes):
    """The mean of each call's best seconds, the megabytes resident, and the results."""
    serve = ingot.load(folder / "saved_model", precision=precision).signatures["serving_default"]
    calls = [dict(np.load(path)) for path in sorted(folder.glob("inputs*.npz"))]
    results = [serve(**feeds) for feeds in calls]
    best = [np.inf] * len(calls)
    for _ in range(passes * max(LEAST_CALLS // len(calls), 1)):
        for number, feeds in enumerate(calls):
            start = time.perf_counter()
            serve(**feeds)
            best[number] = min(best[number], time.perf_counter() - start)
    resident = re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return np.mean(best), int(resident) / 1000, results


def error(results, references):
    """The relative root mean square difference over all the calls, for the worst output."""

    def joined(calls, name):
        return np.concatenate([call[name].ravel() for call in calls])

    pairs = ((joined(results, name), joined(references, name)) for name in references[0])
    return max(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_args()
    for folder in options.folders:
        references = None
        for precision in options.precisions:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, resident, results = pool.apply(
                    measure, (folder, precision, options.passes)
                )
            references = references or results
            print(
                f"{folder.name:22}{precision:9}{seconds * 1e3:9.2f} ms{resident:6.0f} MB"
                f"{error(results, references):8.2%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
