"""Tells when expressions differ only in which symbols they use."""

from __future__ import annotations

from collections.abc import Container

from ingot.hlo.sizes.symbolic import Size, Symbol, Symbolic


class Renaming:
    """Replaces some symbols by ones that are numbered as they are met, and have the same bounds."""

    def __init__(self, symbols: Container[Symbol]) -> None:
        self._symbols = symbols
        self._numbered: dict[Symbol, Size] = {}
        self._renamed: dict[object, Size] = {}

    @property
    def met(self) -> list[Symbol]:
        return list(self._numbered)

    def __call__(self, size: Size) -> Size:
        if not isinstance(size, Symbolic):
            return size
        if size.key not in self._renamed:
            chosen = [symbol for symbol in size.symbols if symbol in self._symbols]
            # Later symbols have longer names, or later ones.
            for symbol in sorted(chosen, key=lambda symbol: (len(symbol.name), symbol.name)):
                if symbol not in self._numbered:
                    bound = self(symbol.bound)
                    name = f"#{len(self._numbered)}"
                    self._numbered[symbol] = Symbol(name, symbol.low, symbol.hint, bound).size
            self._renamed[size.key] = size.evaluate(self._numbered) if chosen else size
        return self._renamed[size.key]
