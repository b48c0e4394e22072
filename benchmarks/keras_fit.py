"""Times Keras's `fit` with `jit_compile=False`, with `jit_compile=True` and with ingot.

Name models on the command line to time only those. It prints a row of a table for each.
"""

import sys
import time

import keras
import numpy as np
from keras import layers

import ingot

EPOCHS, BATCH, CLASSES = 3, 32, 10
random = np.random.default_rng(0)


def perceptron():
    stack = [layers.Dense(256, "relu"), layers.Dense(128, "relu"), layers.Dense(CLASSES)]
    return keras.Sequential([keras.Input((784,)), *stack])


def wide_perceptron():
    stack = [layers.Dense(1024, "relu"), layers.Dense(1024, "relu"), layers.Dense(CLASSES)]
    return keras.Sequential([keras.Input((784,)), *stack])


def convolutional():
    stack = [keras.Input((28, 28, 1))]
    for filters in 32, 64:
        stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    return keras.Sequential([*stack, layers.Flatten(), layers.Dense(CLASSES)])


def recurrent():
    stack = [layers.Embedding(2000, 64), layers.LSTM(64), layers.Dense(CLASSES)]
    return keras.Sequential([keras.Input((50,), dtype="int32"), *stack])


def transformer():
    tokens = keras.Input((64,), dtype="int32")
    x = layers.Embedding(2000, 64)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))


STEPS = {perceptron: 600, wide_perceptron: 200, convolutional: 120, recurrent: 60, transformer: 30}
"""In an epoch."""


def data_for(model, rows):
    (tensor,) = model.inputs
    shape, labels = (rows, *tensor.shape[1:]), random.integers(CLASSES, size=rows)
    if tensor.dtype == "int32":
        return random.integers(2000, size=shape, dtype=np.int32), labels
    return random.standard_normal(shape, np.float32), labels


def fit(model, data, jit_compile):
    """The first epoch's seconds, the best later epoch's, and the last loss."""
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-4), loss, metrics=["accuracy"], jit_compile=jit_compile)
    ends = [time.perf_counter()]
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    history = model.fit(
        *data, batch_size=BATCH, epochs=EPOCHS, shuffle=False, callbacks=[clock], verbose=0
    )
    first, *later = np.diff(ends)
    return first, min(later), history.history["loss"][-1]


def main():
    print("| Model | TensorFlow, ms | XLA, ms | Ingot, ms | Ratio | First epoch, s | Last loss |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for make in (x for x in STEPS if x.__name__ in sys.argv[1:] or not sys.argv[1:]):
        models = [make() for _ in range(3)]
        for model in models:
            model.set_weights(models[0].get_weights())
        ingot.keras.enable(models[2], cache_dir="")
        data = data_for(models[0], BATCH * STEPS[make])
        runs = [fit(model, data, model is models[1]) for model in models]
        firsts, epochs, losses = zip(*runs)
        steps = np.array(epochs) / STEPS[make]
        cells = [
            make.__name__,
            *(f"{step * 1e3:.2f}" for step in steps),
            f"{min(steps[:2]) / steps[2]:.1f}",
            " / ".join(f"{first:.1f}" for first in firsts),
            " / ".join(f"{loss:.4f}" for loss in losses),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
