"""Models the speed-up on more cores than this machine has.

    python benchmarks/many_cores.py MODELS/resnet50 ... [--threads 16] [--kernels 10]

Each folder holds a prepared workload of the race. It is compiled for that many threads, and every
task is timed on one core. Each task then goes to the first free thread, and each parallel kernel
is charged for a fork and a join. Traffic between cores and the limits of memory are left out.
"""

import argparse
import ctypes
import heapq
import statistics
import time
from ctypes import CFUNCTYPE, c_int64, c_void_p
from pathlib import Path

import numpy as np

import ingot
from ingot.cli.profiling import stages_run
from ingot.runtime.options import Options
from ingot.runtime.profile import profile

JOIN_SECONDS = 1.5e-6
"""Several times what two cores take, for a barrier across a whole socket."""

Task = CFUNCTYPE(None, c_void_p, c_int64, c_int64)
Run = CFUNCTYPE(None, c_void_p, Task, c_void_p, c_int64, c_int64)


class TimingPool:
    """Stands in for the thread pool. It runs the tasks in turn, and keeps the time of each."""

    def __init__(self):
        self.runs = []
        self._entry = Run(self._run)
        self._record = ctypes.cast(self._entry, c_void_p)
        self.address = ctypes.addressof(self._record)
        self._run(None, Task(("abs", ctypes.CDLL(None))), None, 1000, 1)
        self.overhead = min(self.runs.pop()[1])

    def _run(self, _, task, context, tasks, threads):
        seconds = []
        for number in range(tasks):
            start = time.perf_counter()
            task(context, number, 0)
            seconds.append(time.perf_counter() - start)
        self.runs.append((threads, seconds))

    def least_times(self, runs_a_call):
        """For each parallel run of a call, its threads and the least time of each task."""
        for at in range(runs_a_call):
            threads, seconds = zip(*self.runs[at::runs_a_call])
            yield threads[0], np.min(seconds, axis=0) - self.overhead


def makespan(threads, seconds):
    ends = [0.0] * threads
    for task in seconds:
        heapq.heapreplace(ends, ends[0] + task)
    return max(ends)


def first_stage(folder):
    """The program that a call starts with, and its parameters."""
    function = ingot.load(folder / "saved_model").signatures["serving_default"]
    named = np.load(folder / "inputs0.npz")
    arrays = [named[port.name] for port in function.inputs]
    program, parameters, _ = stages_run(function, arrays)[0]
    return program, parameters


def report(name, program, arrays, threads, listed):
    alone = profile(program, arrays, Options(threads=1)).seconds
    pool = TimingPool()
    kernels = profile(program, arrays, Options(threads), pool=pool.address).kernels
    outer = [(site, seconds) for site, seconds in kernels if not site.is_inside_a_task]
    serial = [(seconds, seconds, site) for site, seconds in outer if site.tasks == 1]
    sites = [site for site, _ in outer if site.tasks > 1 for _ in range(round(site.runs))]
    shared = [
        (makespan(*run) + JOIN_SECONDS, run[1].sum(), site)
        for site, run in zip(sites, pool.least_times(len(sites)))
    ]
    total, work = (sum(row[at] for row in serial + shared) for at in (0, 1))
    shares = sum(row[0] for row in serial) / total, len(shared) * JOIN_SECONDS / total
    print(
        f"{name:18}{alone / total:9.1f}{work / total:9.1f}", *(f"{x:8.0%}" for x in shares),
        f"{1e6 * total:10.1f}", flush=True,
    )  # fmt: skip
    wasteful = sorted(serial + shared, key=lambda row: row[1] / threads - row[0])
    for seconds, own_work, site in wasteful[:listed]:
        print(
            f"{1e6 * seconds:10.1f} µs for {1e6 * own_work:7.1f} in {site.tasks:3} tasks:",
            site.kind, site.loops, *site.outputs[:1],
        )  # fmt: skip
    return alone / total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--kernels", type=int, default=0, help="list those that waste the most")
    arguments = parser.parse_args()
    print(f"{'':18}{'speed-up':>9}{'busy':>9}{'serial':>9}{'joins':>9}{'µs':>11}")
    gains = [
        report(folder.name, *first_stage(folder), arguments.threads, arguments.kernels)
        for folder in arguments.folders
    ]
    print(f"geometric mean {statistics.geometric_mean(gains):.1f}")


if __name__ == "__main__":
    main()
