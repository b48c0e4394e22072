"""Looks at the programs that ingot makes from TensorFlow's graphs."""

import contextlib

import numpy as np
import tensorflow as tf

import ingot
from ingot import hlo
from ingot.api.programs import to_program


def whole_program(pair, *arrays):
    """The one program for these arrays' types. It is an error if there would be stages."""
    types = [hlo.ArrayType.of(np.asarray(array)) for array in arrays]
    program = to_program(pair.compiled, types).program
    hlo.verify(program.computation)
    return program


def ops_named(computation, name):
    """The ops with an HLO name, in a computation or in any that it calls."""
    inner = [x for op in computation.ops for c in op.computations for x in ops_named(c, name)]
    return [op for op in computation.ops if op.name == name] + inner


@contextlib.contextmanager
def v1_graph():
    """A graph that is built as TensorFlow 1 did: with frames, switches and reference variables."""
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        tf.compat.v1.enable_control_flow_v2()


def load(graph, feeds, fetches, **options):
    names = ([x.name for x in tensors] for tensors in (feeds, fetches))
    return ingot.load_graph(graph.as_graph_def().SerializeToString(), *names, **options)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def ints(value):
    return np.array(value, np.int32)
