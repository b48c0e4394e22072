"""A small transformer encoder on the builder, in the many forms in which people write one."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from ingot import hlo
from ingot.passes import padding

WIDTH, HEADS, WORDS = 32, 4, 20


def _moments(x):
    mean = hlo.reduce_sum(x, -1, keepdims=True) / WIDTH
    return mean, hlo.reduce_sum((x - mean) * (x - mean), -1, keepdims=True) / WIDTH + 1e-12


def _tensorflow_norm(x, gain, bias):
    mean, variance = _moments(x)
    scale = hlo.rsqrt(variance) * gain
    return x * scale + (bias - mean * scale)


def _keras_norm(x, gain, bias):
    mean, variance = _moments(x)
    scale = hlo.rsqrt(variance) * gain
    return x * scale + (-mean * scale + bias)


def _textbook_norm(x, gain, bias):
    mean, variance = _moments(x)
    return (x - mean) / hlo.sqrt(variance) * gain + bias


def _rms_norm(x, gain, _):
    return gain * (x * hlo.rsqrt(hlo.reduce_sum(x * x, -1, keepdims=True) / WIDTH + 1e-6))


def _causal(scores, mask):
    is_past = hlo.iota("s32", scores.shape, 3) <= hlo.iota("s32", scores.shape, 2)
    return hlo.select(is_past & (mask[:, None, None] > 0), scores, np.finfo("f4").min)


def _both_sides(scores, mask):
    return hlo.select(mask[:, None, None] * mask[:, None, :, None] > 0, scores, -1e9)


def _last_real(x, mask):
    return hlo.take(x, hlo.reduce_sum(mask, 1).astype("s32") - 1, 1, batch_dims=1)


NORMS = {
    "tensorflow": _tensorflow_norm,
    "keras": _keras_norm,
    "textbook": _textbook_norm,
    "rms": _rms_norm,
}
MASKINGS = {
    "added": lambda scores, mask: scores + ((1 - mask) * -1e4)[:, None, None],
    "subtracted": lambda scores, mask: scores - (1e30 * (1 - mask))[:, None, None],
    "infinite": lambda scores, mask: hlo.select(mask[:, None, None] > 0, scores, -np.inf),
    "causal": _causal,
    "both sides": _both_sides,
}
POOLINGS = {
    "sum": lambda x, mask: hlo.reduce_sum(x * mask[..., None], 1),
    "first": lambda x, mask: x[:, 0],
    "max": lambda x, mask: hlo.reduce_max(hlo.select(mask[..., None] > 0, x, -1e9), 1),
    "zeroed": lambda x, mask: hlo.select(mask[..., None] > 0, x, 0),
    "last": _last_real,
}


def encoder_weights(layers=2, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"table": (WORDS, WIDTH)}
    for layer in range(layers + 1):
        shapes |= {f"{name}{layer}": (WIDTH, WIDTH) for name in "qkvo"}
        shapes |= {f"{name}{layer}": (WIDTH,) for name in ("gain", "bias", "shift")}
    return {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}


def _rotated(x):
    half = x.shape[-1] // 2
    angles = hlo.iota("f32", x.shape[2:], 0) * 0.3
    return x * hlo.cos(angles) + hlo.concatenate([-x[..., half:], x[..., :half]], -1) * hlo.sin(
        angles
    )


@dataclass
class Encoder:
    norm: object = NORMS["tensorflow"]
    masking: object = MASKINGS["added"]
    pooling: object = POOLINGS["sum"]
    activation: object = hlo.tanh
    is_rotary: bool = False
    weights: dict = field(default_factory=encoder_weights)

    def __call__(self, ids, mask):
        w = {name: hlo.constant(x) for name, x in self.weights.items()}
        x, last = hlo.take(w["table"], ids), (len(w) - 1) // 7 - 1
        for n in range(last):
            x = self.norm(x, w[f"gain{n}"], w[f"bias{n}"])
            q, k, v = (self._heads(x @ w[f"{name}{n}"] + w[f"shift{n}"]) for name in "qkv")
            q, k = (_rotated(q), _rotated(k)) if self.is_rotary else (q, k)
            logits = self.masking((q * 0.35) @ hlo.transpose(k, (0, 1, 3, 2)), mask)
            shares = hlo.exp(logits - hlo.reduce_max(logits, -1, keepdims=True))
            context = shares / hlo.reduce_sum(shares, -1, keepdims=True) @ v
            x += self.activation(hlo.transpose(context, (0, 2, 1, 3)).reshape(x.shape) @ w[f"o{n}"])
        return self.pooling(self.norm(x, w[f"gain{last}"], w[f"bias{last}"]), mask)

    @staticmethod
    def _heads(x):
        return hlo.transpose(x.reshape((*x.shape[:2], HEADS, WIDTH // HEADS)), (0, 2, 1, 3))

    def traced(self, shape):
        return hlo.trace(self, [hlo.ArrayType(hlo.s32, shape), hlo.ArrayType(hlo.f32, shape)])


def padded_batch(lengths, longest=16):
    """Token 0 is the padding."""
    mask = np.arange(longest) < np.array(lengths)[:, None]
    ids = np.random.default_rng(1).integers(1, WORDS, mask.shape) * mask
    return ids.astype(np.int32), mask.astype(np.float32)


@pytest.fixture(autouse=True)
def narrow_encoders_skip_padding(monkeypatch):
    """A module that imports this need not make its models wide enough to gain."""
    monkeypatch.setattr(padding, "_FEWEST_PRODUCTS", 0)
