"""Lets a check in a loop over lanes name the node of the lane that failed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.hlo import Value
from ingot.tf.graph.nodes import Node

_NUMBER = re.compile(r"([1-9][0-9]{0,8})")


@dataclass(frozen=True)
class LaneNames:
    """A message holds text and numbers, and lanes' names mostly differ just in their numbers."""

    nodes: Sequence[Node]
    lane: Value

    def spellings(self, most_values: int) -> list[tuple[Value, list[object]]]:
        """Pieces that spell the name, each with whether they are those for the present lane."""
        names = [_NUMBER.split(f"{node}: ") for node in self.nodes]
        groups: dict[tuple[str, ...], list[int]] = {}
        for lane, parts in enumerate(names):
            groups.setdefault(tuple(parts[::2]), []).append(lane)
        found = []
        for lanes in groups.values():
            columns = list(zip(*(names[lane] for lane in lanes)))
            if sum(len(set(column)) > 1 for column in columns) > most_values:
                found += [(self._is_among([lane]), [*names[lane]]) for lane in lanes]
            else:
                found.append((self._is_among(lanes), [self._piece(lanes, x) for x in columns]))
        return found

    def _is_among(self, lanes: list[int]) -> Value:
        return self._looked_up(lanes, np.ones(len(lanes), bool))

    def _piece(self, lanes: list[int], parts: Sequence[str]) -> object:
        if len(set(parts)) == 1:
            return parts[0]
        return self._looked_up(lanes, np.array([*map(int, parts)], np.int32))

    def _looked_up(self, lanes: list[int], entries: np.ndarray) -> Value:
        table = np.zeros(len(self.nodes), entries.dtype)
        table[lanes] = entries
        return hlo.constant(table)[self.lane]
