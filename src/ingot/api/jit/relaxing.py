"""Traces a function with some sizes left open, unless its Python code would notice.

TensorFlow's and Keras's own code copes with a size of None. Other code may compare it, default it
or return it, and so build another graph than it would for the true size.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.ops import SymbolicTensor

_TRUSTED = ("tensorflow.", "keras.", "tf_keras.")
_GO_BETWEENS = ("get_shape", "int_shape", "_shape_as_list", "_shape_tuple")
"""Functions that hand a static shape on to their caller."""

_lock = threading.RLock()


class SizeWasRead(BaseException):
    """Ends a trace before any `tf.function` has kept it, whatever errors the code catches."""


class _Watched(tf.TensorShape):
    """A shape that gives its rank and its known sizes. All other methods go through `_dims`."""

    def __init__(self, shape: Any) -> None:
        self._shape = shape

    @property
    def _dims(self) -> Any:
        raise SizeWasRead

    @property
    def rank(self) -> int:
        return len(self)

    def __len__(self) -> int:
        if self._shape.rank is None:
            raise SizeWasRead
        return len(self._shape)

    def __getitem__(self, key: int | slice) -> Any:
        part = self._shape[key]
        if tf.compat.dimension_value(part) is None:
            raise SizeWasRead
        return _watched(part) if isinstance(key, slice) else part


def _watched(shape: Any) -> Any:
    return shape if shape.is_fully_defined() else _Watched(shape)


def _is_trusted(frame: FrameType | None) -> bool:
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_TRUSTED):
            return False
        is_autograph = module == "tensorflow.python.autograph.impl.api"
        if frame.f_code.co_name not in _GO_BETWEENS and not is_autograph:
            return True
        frame = frame.f_back
    return True


@contextmanager
def unknown_sizes_hidden() -> Iterator[None]:
    """Raise `SizeWasRead` where this thread's untrusted code reads a size that is not known."""
    thread, plain = threading.get_ident(), tf.Tensor.shape.fget

    def shape(tensor: Any) -> Any:
        is_free = threading.get_ident() != thread or _is_trusted(sys._getframe(1))
        return plain(tensor) if is_free else _watched(plain(tensor))

    with _lock:
        outer, SymbolicTensor.shape = SymbolicTensor.shape, property(shape)
        try:
            yield
        finally:
            SymbolicTensor.shape = outer
