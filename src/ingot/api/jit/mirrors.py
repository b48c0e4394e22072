"""Lets TensorFlow and compiled code work on the same memory for each variable.

To read a variable, a mirror borrows its tensor. To write one, it lends TensorFlow memory of its
own. TensorFlow writes in place only to memory that it owns and that no other tensor shares, so in
both cases its writes move the variable, and comparing two addresses tells whether it has changed.

A tensor that was read from a variable shares its memory too, and must never change. So before each
write the memory is lent anew, which ends the earlier loan unless such a tensor still exists. Only
then is the value copied.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ingot.api.jit import eager
from ingot.errors import UnsupportedError
from ingot.runtime import memory
from ingot.runtime.variable import Variable

_lock = threading.RLock()
_mirrors: weakref.WeakValueDictionary[int, Mirror] = weakref.WeakValueDictionary()
"""By the identity of the original's handle, so that all functions share one."""


class Mirror:
    def __init__(self, original: Any) -> None:
        if not (original.shape.is_fully_defined() and original.dtype != tf.string):
            raise UnsupportedError(
                f"the variable {original.name!r} must hold numbers, and have a fixed shape"
            )
        self.original = original
        self.variable = Variable(self._read())
        self._loans: list[weakref.ref[np.ndarray]] = []
        """The views of the memory that were given to tensors. Borrowed memory is read-only."""
        self.borrow()

    @staticmethod
    def of(original: Any) -> Mirror:
        with _lock:
            mirror = _mirrors.get(id(original.handle)) or Mirror(original)
            return _mirrors.setdefault(id(original.handle), mirror)

    def borrow(self) -> None:
        self._loans = []
        self.variable.move_to(self._read())

    def has_lost(self, tensor: Any) -> bool:
        """Whether the original, which was just read as `tensor`, has moved to other memory."""
        view, storage = eager.view_of(tensor), self.variable.storage
        if storage.flags.writeable:  # Nothing as large can overlap its own memory only in part.
            return not np.may_share_memory(view, storage)
        return memory.address_of(view) != self.variable.address.value

    def new_loan(self) -> Any:
        """A tensor over the memory, to assign to the original."""
        view = self.variable.storage.view()
        self._loans.append(weakref.ref(view))
        return eager.to_tensor(view)

    def is_writable(self) -> bool:
        """Whether the memory is the mirror's own, and only its last loan remains."""
        self._loans = [loan for loan in self._loans if loan() is not None]
        return len(self._loans) == 1 and self.variable.storage.flags.writeable

    def make_writable(self) -> bool:
        """Move to a copy. Returns whether the original shares it, which on a GPU it cannot."""
        self.variable.move_to(memory.aligned_copy(self.variable.storage))
        self._loans = []
        self.publish()
        return memory.address_of(self._read()) == self.variable.address.value

    def publish(self) -> None:
        tf.raw_ops.AssignVariableOp(resource=self.original.handle, value=self.new_loan())

    def _read(self) -> np.ndarray:
        # After a gather or a scatter, TensorFlow copies on each read and always writes in place.
        handle = self.original.handle
        tf.raw_ops.DisableCopyOnRead(resource=handle)
        view = eager.view_of(tf.raw_ops.ReadVariableOp(resource=handle, dtype=self.original.dtype))
        view.flags.writeable = False
        return view


class Mirrors:
    """Those that one function uses, and those among them that it may write."""

    def __init__(self, used: Iterable[Mirror], written: Iterable[Mirror]) -> None:
        self._used, self._written = (
            [mirror for mirror in dict.fromkeys(mirrors) if mirror.variable.storage.size]
            for mirrors in (used, written)
        )
        self._read = eager.reader_of([mirror.original for mirror in self._used])
        self._assign = eager.writer_of([mirror.original for mirror in self._written])

    def prepare(self) -> list[Mirror]:
        """Make ready for a call. Returns the mirrors that must be published after it."""
        if not self._used:
            return []
        with _lock:
            for mirror in [x for x, tensor in zip(self._used, self._read()) if x.has_lost(tensor)]:
                mirror.borrow()
            if self._written:
                self._assign([mirror.new_loan() for mirror in self._written])
            return [x for x in self._written if not (x.is_writable() or x.make_writable())]
