"""Compact tables of calls to TensorFlow's raw ops, and seeded arrays to fill them with.

A row is `call("Op", input, ..., attribute=value)`, with inputs in the op's order. As in `oracle`,
NumPy arrays are fed and everything else is part of the graph.
"""

import inspect
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from oracle import assert_both_fail, assert_matches

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
NUMBERS = [*INTEGERS, *FLOATS, "complex64", "complex128"]
SPECIAL = np.float32([np.nan, -0.0, 0.0, np.inf, -np.inf, 1.5, np.nan, -2, 1.5])


def floats(*shape, dtype="float32"):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape), dtype)


def below(limit, *shape, dtype="int32"):
    """Whole numbers in [0, limit)."""
    return np.asarray(np.random.default_rng([limit, *shape]).integers(0, limit, shape), dtype)


def shuffled(count):
    return np.random.default_rng(count).permutation(count).astype(np.int32)


def fed(values, dtype="int32"):
    return np.array(values, dtype)


@dataclass
class Call:
    op: str
    inputs: tuple
    attributes: dict

    def apply(self, *inputs):
        function = getattr(tf.raw_ops, self.op)
        names = inspect.signature(function).parameters
        return function(**dict(zip(names, inputs)), **self.attributes)

    def assert_matches(self, tolerance=None):
        return assert_matches(self.apply, *self.inputs, tolerance=tolerance)

    def assert_fails(self, match):
        assert_both_fail(self.apply, *self.inputs, match=match)


def call(op, *inputs, **attributes):
    return Call(op, inputs, attributes)


def table(*rows):
    """Run a test of `row` for each call."""
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.op)


def error_table(*rows):
    """Run a test of `row` and `message` for each pair."""
    return pytest.mark.parametrize(("row", "message"), rows, ids=[row.op for row, _ in rows])


def assert_all_match(rows, tolerance=None):
    """Compare many calls in one graph, which is far quicker than a graph for each."""
    assert_matches(
        lambda inputs: [row.apply(*given) for row, given in zip(rows, inputs)],
        [row.inputs for row in rows],
        tolerance=tolerance,
    )


def calls(names, *inputs):
    """A call on the same inputs for each op in a text of names."""
    return [call(op, *inputs) for op in names.split()]


def raw_op(op, *inputs, **attributes):
    """Apply an op at once, for use inside a traced function."""
    return call(op, **attributes).apply(*inputs)
