"""Bounded tables of what was made most recently, which threads may read with no lock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def with_latest(table: Mapping[Key, Item], key: Key, item: Item, most: int) -> dict[Key, Item]:
    """A copy with `item` as its newest entry, and without the oldest if there are too many."""
    others = dict(table)
    others.pop(key, None)
    return dict([*others.items(), (key, item)][-most:])
