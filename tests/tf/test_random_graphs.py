import os

import numpy as np
import pytest
import tensorflow as tf
from guard_pages import guard_graphs
from oracle import Pair, assert_same
from random_graphs import RandomGraph

import ingot

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))


def check(seed):
    graph = RandomGraph(seed)
    pair = Pair(graph, *graph.arguments(are_valid=True))
    for iteration in range(8):
        arrays, before = graph.arguments(are_valid=iteration % 4 == 0), graph.variable.numpy()
        try:
            (wanted,) = pair.expected(*arrays)
        except tf.errors.OpError:
            graph.variable.assign(before)
            with pytest.raises(ingot.Error, match=r"^node "):
                pair.compiled(*arrays)
        else:
            assert_same(pair.compiled(*arrays)[0], wanted, 1e-3)
        for name in pair.variables:
            assert_same(pair.compiled.variables[name], np.asarray(graph.variable), 1e-3)


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(10 + n, marks=pytest.mark.slow) for n in range(ROUNDS))]
)
def test_any_index_gives_tensorflows_result_or_its_refusal(seed, monkeypatch):
    guard_graphs(monkeypatch)
    check(seed)
