"""Reads numbers as spreadsheets write them, and refuses those that could be read in two ways."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np

_TRUTHS = {"true": "1", "false": "0"}
_SPECIAL = re.compile(r"[-+]?(nan|inf|infinity)")
_ROUNDED_FROM = 10**11
"""From here on, a spreadsheet saves a whole number with an exponent and only its first digits."""


def _grammar(mark: str, separator: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{separator}'’\s]\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d{{1,4}})?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
"""By decimal mark. The other mark may separate thousands."""


def _readings(cell: str) -> dict[str, str]:
    """The number as Python spells it, for each decimal mark with which the cell is one."""
    text = cell.strip().lower().replace("−", "-")
    text = _TRUTHS.get(text, text)
    if text.startswith("(") and text.endswith(")"):  # As accountants write a loss.
        text = f"-{text[1:-1]}"
    if _SPECIAL.fullmatch(text):
        return dict.fromkeys(_GRAMMARS, text)
    return {
        mark: re.sub(rf"[^-+e\d{mark}]", "", text).replace(mark, ".")
        for mark, grammar in _GRAMMARS.items()
        if grammar.fullmatch(text)
    }


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


class Numerals:
    """One file's way with numbers. Its first cells that allow only one decimal mark settle that."""

    def __init__(self, sample: Iterable[str], delimiter: str) -> None:
        marks = (_readings(cell) for cell in sample if "." in cell or "," in cell)
        self._mark = next((next(iter(each)) for each in marks if len(each) == 1), None)
        # Semicolons are what spreadsheets use where the decimal mark is a comma.
        self._trusts_points = self._mark == "." or (self._mark is None and delimiter != ";")

    def parse_plain(self, cells: Sequence[str], dtype: np.dtype) -> np.ndarray | None:
        """A quick way for cells that are all as Python would write them."""
        is_whole = dtype.kind in "iu"
        if (is_whole or self._trusts_points) and "_" not in "".join(cells):
            with suppress(ValueError, OverflowError):
                parse, wide = (int, dtype) if is_whole else (float, np.float64)
                return np.fromiter(map(parse, cells), wide, len(cells))
        return None

    def parse(self, cell: str, dtype: np.dtype) -> int | float:
        """Raises `ValueError`, with a text that goes on from the cell's place."""
        if not cell.strip():
            raise ValueError("is empty; fill it in, with NaN if that is what the model expects")
        number = Decimal(self._spelling(cell))
        if dtype.kind not in "iu":
            return float(number)
        limits = np.iinfo(dtype)
        if number != number.to_integral_value() or not limits.min <= number <= limits.max:
            raise ValueError(f"holds {cell!r}, which {dtype.name} cannot")
        if abs(number) >= _ROUNDED_FROM and int(number.as_tuple().exponent) > 0:
            raise ValueError(f"holds {cell!r}, which has lost digits; format the column as text")
        return int(number)

    def _spelling(self, cell: str) -> str:
        readings = _readings(cell)
        if not readings:
            raise ValueError(f"holds {cell[:40]!r}, which is not a plain number")
        mark = self._mark or ("." if self._trusts_points and "," not in cell else None)
        if mark is None and len(set(readings.values())) > 1:
            first, second = readings.values()
            raise ValueError(
                f"holds {cell!r}, which could be {first} or {second}; save the numbers with"
                " decimal points, commas between columns and no separator of thousands"
            )
        if mark is not None and mark not in readings:
            raise ValueError(f"holds {cell!r}, but the decimal mark before it is {mark!r}")
        return readings[mark] if mark else next(iter(readings.values()))
