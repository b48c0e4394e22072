"""Says which TensorFlow ops keep serving other sizes from the same code.

Each sampled conformance case is compiled with the dimensions of its feeds symbolic, and must give
the case's results. A dimension is free if translation accepts larger sizes for it, alone or with
all its equals. A case is general if the same code serves those for each free dimension, and there
it must agree with exact code, in its errors too. A case counts for the rarest of its ops.
"""

import argparse
import base64
import collections
import itertools
import math
import os
import random
import runpy
import signal
import sys
import traceback
import types
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

import numpy as np

import ingot
from ingot.api.generalising import Signature
from ingot.api.staged_calls import StagedCode
from ingot.hlo.sizes import Condition, Guards
from ingot.runtime import executable

MOST_ELEMENTS = 1 << 20
SECONDS_PER_CASE = 120

suite = types.SimpleNamespace()
"""The functions of the conformance suite's runner."""


class WrongResult(Exception):
    pass


class NeedsCompile(Exception):
    pass


def load(case):
    """The case as a function whose feeds may have any shape."""
    function = ingot.load_graph(
        base64.b64decode(case["graph"]),
        feeds=list(case["feeds"]),
        fetches=case["fetches"],
        targets=case["targets"],
        variables={name: suite.decode(value) for name, value in case["variables"].items()},
    )
    function.entry.open_sizes.inputs = ()
    return function


def resized(arrays, places, size):
    """Arrays with another size in some places.

    Integers repeat, so that indices stay valid. Floats are varied, or matrices would be singular.
    """
    arrays, generator = list(arrays), np.random.default_rng(0)
    for position, axis in places:
        array = arrays[position].take(range(size), axis, mode="wrap")
        if array.dtype.kind in "fc":
            array *= generator.uniform(0.5, 1, array.shape).astype(array.dtype)
        arrays[position] = array
    return arrays


def fits(arrays, places, size):
    shapes = (
        [size if (at, axis) in places else n for axis, n in enumerate(x.shape)]
        for at, x in enumerate(arrays)
    )
    return all(math.prod(shape) <= MOST_ELEMENTS for shape in shapes)


def is_accepted(function, arrays):
    try:
        staged = function.entry.staged_code(Signature.of(arrays))
        _ = staged.probe() or staged(*arrays)
    except ingot.Error:
        return False
    return True


def free_dimensions(function, arrays, sizes):
    """For each set of places that may change, the arrays with larger sizes there."""
    equals = {tuple(x for x in sizes if sizes[x] == size) for size in sizes.values()}
    for places in sorted(equals | {(place,) for place in sizes}):
        size = sizes[places[0]]
        larger = (n for n in (size + 1, size * (3 + 32 // size)) if fits(arrays, places, n))
        others = (resized(arrays, places, other) for other in larger)
        if accepted := [x for x in others if is_accepted(function, x)]:
            yield places, accepted


def outcome(run, arrays):
    """The results, the text of an error, or None where the code does not serve the arrays."""
    try:
        return run(arrays)
    except ingot.Error as error:
        return str(error)
    except NeedsCompile:
        return None


def compare(results, expected, arrays):
    if isinstance(results, str) or isinstance(expected, str):
        shown = [x if isinstance(x, str) else "results" for x in (results, expected)]
        why = shown[0] != shown[1] and f"got {shown[0]}, want {shown[1]}"
    else:
        why = next(filter(None, map(suite.mismatch, results, expected)), None)
    if why:
        raise WrongResult(f"for {[list(x.shape) for x in arrays]}: {why}")


def noting_guards(askers):
    """Fill `askers` with the line of source that asked each question about sizes."""
    assume = Guards.assume

    def note(guards, size, relation):
        files = ((Path(x.f_code.co_filename), n) for x, n in traceback.walk_stack(sys._getframe(1)))
        lines = (f"{x.parent.name}/{x.name}:{n}" for x, n in files if x.parent.name != "sizes")
        askers.setdefault(Condition(size, relation), " from ".join(itertools.islice(lines, 2)))
        assume(guards, size, relation)

    return mock.patch.object(Guards, "assume", note)


def blame(askers, arrays):
    """The first guard that some arrays fail."""
    sizes = {f"size{at}x{axis}": n for at, x in enumerate(arrays) for axis, n in enumerate(x.shape)}
    for guard, asker in askers.items():
        values = {symbol: sizes.get(symbol.name) for symbol in guard.size.symbols}
        if None not in values.values() and not guard.holds(values):
            return f"{guard} at {asker}"
    return "a stage"


def obstacles(case):
    """Why the code does not leave some free dimensions open, or None if there are no free ones."""
    function, arrays = load(case), [*map(suite.decode, case["feeds"].values())]
    sizes = {
        (position, axis): size
        for position, array in enumerate(arrays)
        for axis, size in enumerate(array.shape)
        if size > 1
    }
    if not (free := dict(free_dimensions(load(case), arrays, sizes))):
        return None
    with noting_guards(askers := {}):
        code = function.entry(arrays, frozenset(sizes))
        results = outcome(code.attempt, arrays) if hasattr(code, "attempt") else None
    if results is None:
        return {"translation for symbolic sizes fails"}
    compare(results, [*map(suite.decode, case["outputs"])], arrays)

    if isinstance(
        code, StagedCode
    ):  # A size that a stage finds becomes a symbol once it has varied.
        for places in free:
            outcome(code.attempt, resized(arrays, places, 2 * sizes[places[0]]))
    served, reasons = [], set()
    with mock.patch.object(executable, "image_of", side_effect=NeedsCompile):
        for places, choices in free.items():
            for others in [*choices, resized(arrays, places, 1)]:
                if (results := outcome(code.attempt, others)) is not None:
                    served.append((others, results))
                elif any(others is choice for choice in choices):
                    reasons.add(blame(askers, others))
    if not function.variables:
        exact = load(case).entry
        for others, results in random.Random(case["id"]).sample(served, min(len(served), 2)):
            compare(results, outcome(lambda x: exact(x, frozenset())(*x), others), others)
    return reasons


def try_case(case):
    """As `obstacles`, or a text that says what is wrong."""
    signal.alarm(SECONDS_PER_CASE)
    try:
        with np.errstate(all="ignore"):
            return obstacles(case)
    except (WrongResult, ingot.Error) as error:
        return str(error)
    except Exception:
        return " ".join(traceback.format_exc(-3).split())


def verdicts_of(cases):
    """Cases run in another process, which is replaced when one of them kills it."""
    worker = ProcessPoolExecutor(1)
    for op, case in cases:
        try:
            yield op, case, worker.submit(try_case, case).result()
        except BrokenProcessPool:
            worker = ProcessPoolExecutor(1)
            yield op, case, "the process hung or died"
    worker.shutdown()


def sample(folder, ops):
    """Cases with their ops, in a seeded order that takes one of each op before a second of any."""
    cases = [x for x in suite.read_cases(folder) if "graph" in x and "error" not in x]
    uses = collections.Counter(op for case in cases for op in case["ops"])
    generator, by_op = random.Random(0), collections.defaultdict(list)
    generator.shuffle(cases)
    for case in cases:
        op = min(sorted(case["ops"]), key=uses.get, default="")
        shapes = [feed["shape"] for feed in case["feeds"].values()]
        if (not ops or op in ops) and any(size > 1 for shape in shapes for size in shape):
            by_op[op].append((op, case))
    return filter(None, itertools.chain(*itertools.zip_longest(*by_op.values())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conformance", type=Path, help="the folder with run.py and cases/")
    parser.add_argument("--sample", type=int, default=1000, help="how many cases to try")
    parser.add_argument("--skip", type=int, default=0, help="how many to pass over first")
    parser.add_argument("--op", nargs="*", help="only the cases that count for these ops")
    parser.add_argument("--need", type=float, default=0, help="the least percentage of ops")
    args = parser.parse_args()
    os.environ["INGOT_CACHE_DIR"] = ""
    vars(suite).update(runpy.run_path(args.conformance / "run.py"))

    are_general, wrong = collections.defaultdict(list), 0
    cases = sample(args.conformance / "cases", args.op)
    for op, case, verdict in verdicts_of([*cases][args.skip : args.skip + args.sample]):
        if isinstance(verdict, str):
            print(f"wrong {op} {case['id']}: {verdict}", flush=True)
            wrong += 1
        elif verdict is not None:
            are_general[op].append(not verdict)
            if verdict:
                print(f"fixed {op} {case['id']}: {'; '.join(sorted(verdict))}", flush=True)

    each = [*itertools.chain(*are_general.values())]
    specialised = sorted(op for op, cases in are_general.items() if not all(cases))
    count = len(are_general) - len(specialised)
    share = 100 * count / max(len(are_general), 1)
    print("specialised in some case:", *specialised)
    print(f"{count} of {len(are_general)} ops stay general ({share:.1f}%),", end=" ")
    print(f"as do {sum(each)} of {len(each)} cases; {wrong} wrong")
    return 0 if share >= args.need and not wrong else 1


if __name__ == "__main__":
    sys.exit(main())
