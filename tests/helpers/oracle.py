"""Runs a TensorFlow function or raw op on both TensorFlow and ingot, and compares the results.

NumPy arrays among the arguments are fed, so they exercise generated code. Everything else, such as
a list or a `tf.constant`, is part of the graph.

    assert_matches(lambda x: tf.nn.softmax(x, 0), normal((3, 5)))
    assert_op_matches("TopKV2", input=normal((3, 5)), k=2)
    assert_both_fail(tf.gather, np.zeros(3), np.array([7]), match="7")
"""

import numpy as np
import pytest
import tensorflow as tf

import ingot

TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "complex64": 1e-4}
TOLERANCES |= {"float64": 1e-9, "complex128": 1e-9}


class Pair:
    """One graph, traced from `function`, that either TensorFlow or ingot can run.

    Each of `specs` is a `tf.TensorSpec`, or an array that gives a type and a shape. Variables that
    the function captures start with the same values on both sides.
    """

    def __init__(self, function, *specs):
        specs = [x if isinstance(x, tf.TensorSpec) else _spec_of(x) for x in specs]
        flat = tf.function(lambda *xs: _tensors(function(*xs)), autograph=False)
        self._concrete = concrete = flat.get_concrete_function(*specs)
        self.variables = {}
        """TensorFlow's variables, by their names in `compiled.variables`."""
        graph = concrete.graph.as_graph_def()
        self._bind_captures(graph)
        self.compiled = ingot.load_graph(
            graph.SerializeToString(),
            feeds=[tensor.name for tensor in concrete.inputs[: len(specs)]],
            fetches=[tensor.name for tensor in concrete.outputs],
            targets=[op.name for op in concrete.graph.control_outputs],
            variables={name: variable.numpy() for name, variable in self.variables.items()},
            cache_dir="",
        )

    def _bind_captures(self, graph):
        nodes = {node.name: node for node in graph.node}
        owners = {id(variable.handle): variable for variable in self._concrete.variables}
        for outer, inner in self._concrete.graph.captures:
            node = nodes[inner.op.name]
            if outer.dtype == tf.resource:
                self.variables[node.name] = variable = owners[id(outer)]
                node.op = "VarHandleOp"
                node.attr["dtype"].type = variable.dtype.as_datatype_enum
                node.attr["shape"].shape.CopyFrom(variable.shape.as_proto())
            else:
                node.op = "Const"
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(outer))

    def expected(self, *arrays):
        return [np.asarray(result.numpy()) for result in self._concrete(*map(tf.constant, arrays))]

    def assert_matches(self, *arrays, tolerance=None):
        """Call both sides once, and compare their results and then their variables."""
        results = self.compiled(*arrays)
        for actual, expected in zip(results, self.expected(*arrays), strict=True):
            assert_same(actual, expected, tolerance)
        for name, variable in self.variables.items():
            assert_same(self.compiled.variables[name], np.asarray(variable.numpy()), tolerance)
        return results


def _spec_of(array):
    return tf.TensorSpec.from_tensor(tf.constant(array))


def _tensors(results):
    flat = tf.nest.flatten(results, expand_composites=True)
    return [x for x in flat if x is not None and not isinstance(x, tf.Operation)]


def assert_same(actual, expected, tolerance=None):
    """Integers and strings are exact. Floats are close, relative to a typical expected element."""
    if expected.dtype.kind in "OS":
        expected = expected.astype(object)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = max(np.median(sizes) if sizes.size else 0, 0.01)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical)


def _fed(function, arguments, keywords):
    """Split a call into its NumPy arrays, and a function of those."""
    flat = tf.nest.flatten((arguments, keywords))
    places = [at for at, x in enumerate(flat) if isinstance(x, np.ndarray)]

    def of_arrays(*tensors):
        given = dict(zip(places, tensors))
        filled = [given.get(at, x) for at, x in enumerate(flat)]
        positional, named = tf.nest.pack_sequence_as((arguments, keywords), filled)
        return function(*positional, **named)

    return of_arrays, [flat[at] for at in places]


def assert_matches(function, *arguments, tolerance=None, **keywords):
    """Compare `function(*arguments, **keywords)`, and return ingot's results as a flat tuple."""
    of_arrays, arrays = _fed(function, arguments, keywords)
    return Pair(of_arrays, *arrays).assert_matches(*arrays, tolerance=tolerance)


def assert_op_matches(op, *, tolerance=None, **keywords):
    return assert_matches(getattr(tf.raw_ops, op), tolerance=tolerance, **keywords)


def assert_both_fail(function, *arguments, match=None, **keywords):
    """Shapes are hidden from the trace, so that it is the kernels that find the fault."""
    of_arrays, arrays = _fed(function, arguments, keywords)
    pair = Pair(of_arrays, *(tf.TensorSpec(None, _spec_of(array).dtype) for array in arrays))
    with pytest.raises(tf.errors.OpError):
        pair.expected(*arrays)
    with pytest.raises(ingot.Error, match=match) as caught:
        pair.compiled(*arrays)
    assert not isinstance(caught.value, ingot.UnsupportedError)
    assert str(caught.value).startswith("node ")
