"""Tensors as text, in the two ways that TensorFlow writes them."""

from __future__ import annotations

import math
import re

import numpy as np

_ESCAPES = {b"\n": b"\\n", b"\r": b"\\r", b"\t": b"\\t", b'"': b'\\"', b"'": b"\\'", b"\\": b"\\\\"}


def _escape(text: bytes) -> bytes:
    return re.sub(
        rb"""[\0-\x1f\x7f"'\\]""", lambda m: _ESCAPES.get(m[0], b"\\%03o" % m[0][0]), text
    )


def format_float(template: bytes, number: float) -> bytes:
    """As C's `printf` does. Python would drop the sign of a NaN, and pad an infinity with zeros."""
    if math.isfinite(number):
        return template % number
    spaced = template.replace(b"%0", b"%")
    text = spaced % math.copysign(math.inf, number)
    return text.replace(b"inf", b"nan") if math.isnan(number) else text


def _show_scalar(scalar: np.ndarray, quote: bytes) -> bytes:
    match item := scalar.item():
        case bytes():
            return quote + _escape(item) + quote
        case float():  # Few digits if they give the number back, and otherwise enough.
            precise, few, enough = (float, 15, 17) if scalar.itemsize == 8 else (np.float32, 6, 9)
            text = format_float(b"%%.%dg" % few, item)
            return text if precise(text) == item else format_float(b"%%.%dg" % enough, item)
        case int():
            return b"%d" % item
    return b"?"


def show_edges(array: np.ndarray, edge: int, depth: int = 0) -> bytes:
    """The first and last `edge` elements along each axis, or all of them if that is negative."""
    edge = edge if array.size else 0
    if not array.ndim:
        return _show_scalar(array, b'"') if edge else b"..."
    spacing = b" " if array.ndim == 1 else b"\n" * (array.ndim - 1) + b" " * (depth + 1)
    if not edge and len(array):
        return b"[" + spacing + b"...]"
    shown: list[int | None] = [*range(len(array))]
    if 0 <= edge < len(array) / 2:
        shown[edge : len(array) - edge] = [None]
    parts = (b"..." if at is None else show_edges(array[at, ...], edge, depth + 1) for at in shown)
    return b"[" + spacing.join(parts) + b"]"


def show_leading(array: np.ndarray, count: int) -> bytes:
    """The first `count` elements, or all of them if that is negative."""
    count = array.size if count < 0 else min(count, array.size)
    return _leading(np.atleast_1d(array), count, b"") + b"..." * (count < array.size)


def _leading(array: np.ndarray, count: int, ellipsis: bytes) -> bytes:
    if array.ndim == 1:
        shown = (_show_scalar(array[at, ...], b"") for at in range(min(count, len(array))))
        return b" ".join(shown) + ellipsis * (count < len(array))
    starts = range(0, count, math.prod(array.shape[1:]) or 1)
    return b"".join(b"[%s]" % _leading(row, count - at, b"...") for row, at in zip(array, starts))
