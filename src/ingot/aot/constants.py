"""Puts an object's arrays into it, each only once, without passing them through LLVM as text.

LLVM is asked for a run of zeros that starts with a mark, and they are overwritten in its output.
That needs no knowledge of the object's format.
"""

from __future__ import annotations

import hashlib

import numpy as np

from ingot.codegen.llvm.code import Module, escaped
from ingot.cpu.abi import ALIGNMENT, round_up
from ingot.errors import Error

_SYMBOL = "@constants"
_MOST_BYTES = 2_000_000_000
"""Code reaches data by a signed 32-bit distance."""


class Constants:
    def __init__(self) -> None:
        self.size = ALIGNMENT
        self._offsets: dict[bytes, int] = {}
        self._contents: dict[int, np.ndarray] = {}

    def add(self, array: np.ndarray) -> str:
        """The address of the array's bytes, as a constant expression."""
        contents = np.ravel(array).view(np.uint8)
        digest = hashlib.sha256(contents.data).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.size
            self._contents[self.size] = contents
            self.size += round_up(contents.size)
        if self.size > _MOST_BYTES:
            raise Error(
                f"an object cannot hold more than {_MOST_BYTES:,} bytes of weights\n"
                "hint: code for other sizes may lay them out anew, so fix the sizes with --shape,"
                " or leave the weights out with --feed-variable"
            )
        return f"getelementptr (i8, ptr {_SYMBOL}, i64 {self._offsets[digest]})"

    @property
    def _mark(self) -> bytes:
        """No model can hold it, since it is a digest of what the model holds."""
        return hashlib.sha256(b"constants" + b"".join(self._offsets)).digest()

    def reserve(self, module: Module) -> None:
        if self._offsets:
            mark, rest = (f"[{n} x i8]" for n in (len(self._mark), self.size - len(self._mark)))
            # LLVM would otherwise fold the zeros into the code that reads them.
            module.define(
                f"{_SYMBOL} = internal externally_initialized constant <{{{mark}, {rest}}}>"
                f' <{{{mark} c"{escaped(self._mark)}", {rest} zeroinitializer}}>, align {ALIGNMENT}'
            )

    def fill(self, object_code: bytes) -> bytearray:
        filled = bytearray(object_code)
        if self._offsets:
            run = np.frombuffer(filled, np.uint8, self.size, object_code.index(self._mark))
            for offset, contents in self._contents.items():
                run[offset : offset + contents.size] = contents
        return filled
