"""Times `ingot.jit` beside `tf.function` and `jit_compile=True`, from tensors to tensors.

Name cases on the command line to time only those. It prints a row of a table for each.
"""

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import ingot
from ingot.cli.timing import time_calls

SECONDS = 0.4


def perceptron(inputs, *widths):
    return keras.Sequential([keras.Input((inputs,)), *(layers.Dense(n, "relu") for n in widths)])


def embedding():
    stack = [layers.Embedding(200_000, 64), layers.GlobalAveragePooling1D(), layers.Dense(10)]
    return keras.Sequential([keras.Input((20,), dtype="int32"), *stack])


def mobilenet(size):
    return keras.applications.MobileNetV2((size, size, 3), weights=None)


def inference(model, **options):
    return lambda x: model(x, **options)


def training(model, kind=keras.optimizers.Adam):
    optimiser = kind()

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - 1))
        optimiser.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    return step


def floats(*shape):
    return tf.random.uniform(shape)


def tokens():
    return tf.random.uniform((256, 20), maxval=200_000, dtype=tf.int32)


CASES = {
    "tiny": lambda: (lambda x: x * 2 + 1, floats(8)),
    "small_mlp": lambda: (inference(perceptron(64, 128, 128, 10)), floats(1, 64)),
    "small_mlp_step": lambda: (training(perceptron(64, 128, 128, 10)), floats(32, 64)),
    "large_mlp_step": lambda: (training(perceptron(784, 1024, 1024, 10)), floats(32, 784)),
    "embedding_sgd": lambda: (training(embedding(), keras.optimizers.SGD), tokens()),
    "embedding_adam": lambda: (training(embedding()), tokens()),
    "mobilenet": lambda: (inference(mobilenet(224)), floats(1, 224, 224, 3)),
    "mobilenet_step": lambda: (training(mobilenet(96)), floats(16, 96, 96, 3)),
    "elastic": lambda: (
        inference(layers.RandomElasticTransform(scale=(0.5, 0.5)), training=True),
        floats(8, 128, 128, 3),
    ),
}


def median_time(function, x):
    try:
        return np.median(time_calls(lambda: function(x), SECONDS))
    except tf.errors.InvalidArgumentError:  # XLA refuses sizes that depend on random numbers.
        return np.nan


def main():
    print("| Case | TensorFlow, µs | XLA, µs | Ingot, µs | Ratio |\n|---|--:|--:|--:|--:|")
    for name in sys.argv[1:] or CASES:
        function, x = CASES[name]()
        ways = tf.function(function), tf.function(function, jit_compile=True), ingot.jit(function)
        *peers, ours = (median_time(way, x) for way in ways)
        cells = " | ".join(f"{seconds * 1e6:,.0f}" for seconds in (*peers, ours))
        print(f"| {name} | {cells} | {np.nanmin(peers) / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
