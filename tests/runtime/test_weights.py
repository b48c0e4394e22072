import threading

import numpy as np

from ingot import hlo
from ingot.runtime.deferred import Deferred
from ingot.runtime.variable import Variable
from ingot.runtime.weights import Weights


def test_a_weight_that_dwarfs_the_rest_is_made_before_any_helper_starts(monkeypatch):
    arrays = [np.ones((rows, 1024), np.float32) for rows in (100, 1000, 200)]
    prepare = hlo.trace(lambda *given: [-x for x in given], map(hlo.ArrayType.of, arrays))
    evaluate, made = hlo.evaluate, []

    def record(group, known):
        helpers = [x for x in threading.enumerate() if x.name == "ingot-background"]
        made.append((hlo.leaves(group)[0].shape[0], len(helpers)))
        return evaluate(group, known)

    weights = Weights(Deferred(prepare), [*map(Variable, arrays)], threads=2)
    monkeypatch.setattr(hlo, "evaluate", record)
    weights.refresh()
    assert made[0] == (1000, 0) and len(made) == 3
    np.testing.assert_equal(weights.arrays, [-x for x in arrays])
