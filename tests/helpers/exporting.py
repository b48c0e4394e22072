"""Saves a model as a user would, and compares its signature on ingot and on TensorFlow."""

import numpy as np
import tensorflow as tf
from oracle import assert_same

import ingot


def strings(items):
    """An array of bytes, from nested lists of text."""
    return np.array(tf.constant(items, tf.string).numpy(), object)


class Exported:
    def __init__(self, folder):
        self._reference = tf.saved_model.load(str(folder))
        self.model = ingot.load(folder, cache_dir="")
        self.signature = self.model.signatures["serving_default"]

    @staticmethod
    def from_keras(model, folder):
        model.export(str(folder), verbose=False)
        return Exported(folder)

    @staticmethod
    def from_function(function, specs, folder, **tracked):
        module = tf.Module()
        for name, value in tracked.items():
            setattr(module, name, value)
        module.serve = tf.function(function, input_signature=specs, autograph=False)
        tf.saved_model.save(module, str(folder), signatures=module.serve)
        return Exported(folder)

    def assert_matches(self, *arrays, tolerance=None):
        """The arrays are in the order of the inputs' names."""
        named = dict(zip(sorted(port.name for port in self.signature.inputs), arrays))
        reference = self._reference.signatures["serving_default"]
        expected = reference(**{name: tf.constant(array) for name, array in named.items()})
        actual = self.signature(**named)
        assert actual.keys() == expected.keys()
        for name, result in expected.items():
            assert_same(actual[name], np.asarray(result.numpy()), tolerance)
