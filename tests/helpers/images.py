"""Seeded inputs for the tests of windows and images, and XLA as the oracle of last resort."""

import numpy as np
import tensorflow as tf
from running import normal


def noise(shape, dtype="float32", seed=0):
    """Normal floats, or small integers among which there are many ties."""
    dtype, seeds = tf.as_dtype(dtype), [seed, *shape]
    if dtype.is_integer:
        return np.asarray(np.random.default_rng(seeds).integers(0, 9, shape), dtype.as_numpy_dtype)
    return normal(shape, dtype.as_numpy_dtype, seeds)


def fractions(shape, dtype="float32"):
    return np.random.default_rng(shape).random(shape).astype(dtype)


def through_xla(function):
    """For what TensorFlow's own CPU kernels lack. Ingot sees just a function call."""
    return tf.function(function, jit_compile=True, autograph=False)


def with_gradients(function):
    """The function's result, and its gradients from a seeded gradient of that result."""

    def both(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        first = tf.nest.flatten(result)[0]
        seed = tf.constant(noise(first.shape, first.dtype, seed=1))
        return result, tape.gradient(first, inputs, seed)

    return both
