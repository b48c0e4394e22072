"""Cuts a module into parts as it is written, so that LLVM can start before it is finished."""

from __future__ import annotations

import re
from collections.abc import Callable

from ingot.codegen.instruction_set import InstructionSet
from ingot.codegen.llvm.code import Module

_PART_CHARACTERS = 80_000
"""LLVM takes about ten times as long over this much as it needs to start on a module."""
_SHARED_SYMBOL = re.compile(r"@\w+\.\d+\b")


class PartedModule(Module):
    """It hands over each part but the last, which is what its own text is in the end.

    A part declares the functions of earlier ones that it uses, and has its own copy of any data.
    """

    def __init__(self, target: InstructionSet, take_part: Callable[[str], None]) -> None:
        super().__init__(target)
        self._take_part = take_part
        self._earlier: dict[str, str] = {}

    def share(self, prefix: str, head: str, body: str) -> str:
        if sum(map(len, self._definitions)) >= _PART_CHARACTERS:
            self._cut()
        return super().share(prefix, head, body)

    def _cut(self) -> None:
        self._definitions = [
            text.replace("internal", "dso_local", 1) if text.startswith("define internal") else text
            for text in self._definitions
        ]
        self._take_part(str(self))
        for text in self._definitions:
            if symbol := _SHARED_SYMBOL.search(head := text.partition("\n")[0]):
                is_function = head.startswith("define")
                declared = head.replace("define dso_local", "declare", 1).removesuffix(" {")
                self._earlier[symbol[0]] = declared if is_function else text
        self._definitions = []

    def __str__(self) -> str:
        text = super().__str__()
        used = dict.fromkeys(_SHARED_SYMBOL.findall(text)) if self._earlier else ()
        return "\n".join([text, *(self._earlier[x] for x in used if x in self._earlier)])
