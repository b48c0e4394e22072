"""Turns any text from a model into identifiers, strings and comments of C, which stay distinct."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from ingot.aot.freezing import DEFAULT_SIGNATURE
from ingot.aot.model import Model


def is_identifier(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def as_word(text: str) -> str:
    """The text with an underscore for whatever cannot be part of an identifier."""
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def quoted(text: str) -> str:
    """A string literal that is also safe in a comment. It has no `*`, `?`, brace or line end."""
    unsafe = rb"[^\w ./:,+=@#-]"
    encoded = text.encode(errors="backslashreplace")
    return '"' + re.sub(unsafe, lambda match: b"\\%03o" % match[0][0], encoded).decode() + '"'


class Namespace:
    """Hands out words, so that no two of the identifiers that are made from them are the same."""

    def __init__(
        self, spell: Callable[[str], Iterable[str]] = lambda word: [word], taken: Iterable[str] = ()
    ) -> None:
        self._spell, self._taken = spell, set(taken)

    def words(self, texts: Sequence[str], clean: Callable[[str], str] = as_word) -> list[str]:
        """A text that needs no change has first claim to itself. Others may get `_2`, `_3`, ..."""
        order = sorted(range(len(texts)), key=lambda at: clean(texts[at]) != texts[at])
        found = {at: self._claim(clean(texts[at])) for at in order}
        clashing = [at for at in order if found[at] is None]
        numbers = itertools.count(2)
        for at in clashing:
            while found[at] is None:
                found[at] = self._claim(f"{clean(texts[at])}_{next(numbers)}")
        return [str(found[at]) for at in range(len(texts))]

    def _claim(self, word: str) -> str | None:
        spellings = list(self._spell(word))
        if not self._taken.isdisjoint(spellings):
            return None
        self._taken.update(spellings)
        return word


class Symbols:
    """The functions that an object may export."""

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.error_text, self.reset, self.pool = (
            f"{name}_{word}" for word in ("error_text", "reset", "pool")
        )
        self.workspace_bytes = f"{name}_workspace_bytes"
        self.variables_bytes = f"{name}_variables_bytes"
        self.methods = Namespace().words(
            ["run" if x.name == DEFAULT_SIGNATURE else f"run_{x.name}" for x in model.signatures]
        )
        self.runs, self.measures, self.sizes = (
            [f"{name}_{verb}{method.removeprefix('run')}" for method in self.methods]
            for verb in ("run", "measure", "sizes")
        )
        self.describe, self.call, self.call_sizes = (
            f"{name}_{word}" for word in ("describe", "call", "call_sizes")
        )
