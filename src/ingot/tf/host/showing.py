"""Tensors as text, in the two ways that TensorFlow writes them."""

from __future__ import annotations

import re

import numpy as np

_ESCAPES = {b"\n": b"\\n", b"\r": b"\\r", b"\t": b"\\t", b'"': b'\\"', b"'": b"\\'", b"\\": b"\\\\"}


def _escape(text: bytes) -> bytes:
    return re.sub(
        rb"""[\0-\x1f\x7f"'\\]""", lambda m: _ESCAPES.get(m[0], b"\\%03o" % m[0][0]), text
    )


def _show_scalar(scalar: np.ndarray) -> bytes:
    match item := scalar.item():
        case bytes():
            return b'"%s"' % _escape(item)
        case float():
            return b"%g" % item
        case complex():
            return b"(%g,%g)" % (item.real, item.imag)
    return b"%d" % item


def show_edges(array: np.ndarray, edge: int, depth: int = 0) -> bytes:
    """The first and last `edge` elements along each axis, or all of them if that is negative."""
    if not array.ndim:
        return _show_scalar(array)
    shown: list[int | None] = [*range(len(array))]
    if 0 <= edge < len(array) / 2:
        shown[edge : len(array) - edge] = [None]
    parts = (b"..." if at is None else show_edges(array[at, ...], edge, depth + 1) for at in shown)
    spacing = b" " if array.ndim == 1 else b"\n" * (array.ndim - 1) + b" " * (depth + 1)
    return b"[" + spacing.join(parts) + b"]"


def show_leading(array: np.ndarray, count: int) -> bytes:
    """The first `count` elements, or all of them if that is negative."""
    flat = array.ravel()
    shown = len(flat) if count < 0 else min(count, len(flat))
    text = b" ".join(_show_scalar(flat[at, ...]) for at in range(shown))
    return text + b"..." * (shown < len(flat))
