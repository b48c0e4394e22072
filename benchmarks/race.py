"""Times ingot beside TensorFlow and XLA on `programs.py`, from NumPy arrays to NumPy arrays.

python benchmarks/race.py [NAME_OR_GROUP ...]
"""

import statistics
import sys
import tempfile

import keras
import numpy as np
import tensorflow as tf
from programs import WORKLOADS

import ingot
from ingot.cli.timing import time_calls

ROUNDS, SECONDS = 3, 0.05


def export(folder, function, inputs, state):
    module = tf.Module()
    owners = [x for x in tf.nest.flatten(state) if x is not None]
    held = [x for owner in owners for x in getattr(owner, "variables", [owner])]
    module.held = [x.value if isinstance(x, keras.Variable) else x for x in held]
    specs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in inputs.items()}
    traced = tf.function(function, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(module, folder, signatures=traced)


def in_tensorflow(folder, inputs, jit_compile):
    model = tf.saved_model.load(folder)
    serve = tf.function(model.signatures["serving_default"], jit_compile=jit_compile)
    return lambda _=model: {name: x.numpy() for name, x in serve(**inputs).items()}


def race(build):
    """The seconds of a call in ingot, TensorFlow and XLA, and ingot's relative error."""
    function, inputs, state = build()
    with tempfile.TemporaryDirectory() as folder:
        export(folder, function, inputs, state)
        serve = ingot.load(folder, cache_dir="").signatures["serving_default"]
        calls = [
            lambda: serve(**inputs),
            *(in_tensorflow(folder, inputs, x) for x in (False, True)),
        ]
    ours, theirs, _ = (call() for call in calls)
    error = max(
        np.linalg.norm(np.subtract(ours[name], x, dtype=float)) / (np.linalg.norm(x) or 1)
        for name, x in theirs.items()
    )
    rounds = [[np.median(time_calls(call, SECONDS)) for call in calls] for _ in range(ROUNDS)]
    return np.min(rounds, 0), error


def main():
    print(f"{'microseconds':22}{'ingot':>10}{'TensorFlow':>12}{'XLA':>10}{'ratio':>8}{'error':>9}")
    ratios, wanted = [], set(sys.argv[1:])
    for name, (group, build) in WORKLOADS.items():
        if not wanted or wanted & {name, group}:
            seconds, error = race(build)
            ours, plain, xla = 1e6 * seconds
            ratios.append(min(plain, xla) / ours)
            row = f"{name:22}{ours:10.1f}{plain:12.1f}{xla:10.1f}{ratios[-1]:8.2f}{error:9.0e}"
            print(row, flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
