"""The prefix beam search that decodes connectionist temporal classification."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

_NEVER = -math.inf


@dataclass(eq=False, slots=True)
class Prefix:
    """A sequence of labels. Scores are log probabilities, and only those in the beam have any."""

    parent: Prefix | None
    label: int
    ending_in_label: float = _NEVER
    ending_in_blank: float = _NEVER
    total: float = _NEVER
    children: dict[int, Prefix] = field(default_factory=dict)

    def labels(self) -> list[int]:
        found, prefix = [], self
        while prefix.parent is not None:
            found.append(prefix.label)
            prefix = prefix.parent
        return found[::-1]

    def score(self, ending_in_label: float, ending_in_blank: float = _NEVER) -> None:
        self.ending_in_label, self.ending_in_blank = ending_in_label, ending_in_blank
        self.total = _log_add(ending_in_label, ending_in_blank)


def _log_add(a: float, b: float) -> float:
    low, high = (a, b) if a < b else (b, a)
    return high if low == _NEVER else high + math.log1p(math.exp(low - high))


def search(scores: np.ndarray, width: int) -> list[Prefix]:
    """The best prefixes in order, given log probabilities as [steps, classes]. Blank is last."""
    beam = [Prefix(None, -1, ending_in_blank=0, total=0)]
    for step in scores:
        beam = _advance(beam, step, width)
    return beam


def _advance(beam: list[Prefix], step: np.ndarray, width: int) -> list[Prefix]:
    """Extensions are tried in TensorFlow's order, since which of them survive depends on it."""
    scores, order = step.tolist(), itertools.count()
    earlier = {prefix: (prefix.total, prefix.ending_in_blank) for prefix in beam}

    def before(parent: Prefix | None, label: int) -> float:
        """A label can only repeat after a blank."""
        return earlier[parent][label == parent.label] if parent in earlier and parent else _NEVER

    for prefix in beam:
        reached = _log_add(prefix.ending_in_label, before(prefix.parent, prefix.label))
        prefix.score(reached + scores[prefix.label], prefix.total + scores[-1])
    heap = sorted((prefix.total, -next(order), prefix) for prefix in beam)

    def least() -> float:
        return heap[0][0] if len(heap) == width else _NEVER

    held: dict[Prefix | None, list[int]] = {}
    for prefix in beam:
        held.setdefault(prefix.parent, []).append(prefix.label)
    for parent in beam:
        if parent not in earlier or not earlier[parent][0] > least():
            continue
        promising = np.flatnonzero(step[:-1] + earlier[parent][0] > least()).tolist()
        for label in sorted({*promising, *held.get(parent, ())}):
            child = parent.children.get(label)
            if child is not None and child.total > _NEVER:
                continue
            if not (total := before(parent, label) + scores[label]) > least():
                if child is not None:
                    earlier.pop(child, None)
                continue
            child = parent.children[label] = child or Prefix(parent, label)
            child.score(total)
            if len(heap) == width:
                _evict(heapq.heappop(heap)[2], earlier)
            heapq.heappush(heap, (total, -next(order), child))
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]


def _evict(prefix: Prefix, earlier: dict[Prefix, tuple[float, float]]) -> None:
    """One that was never in a finished beam has no descendants, so it can be forgotten."""
    prefix.score(_NEVER)
    if prefix.parent is not None and not prefix.children and prefix not in earlier:
        prefix.parent.children.pop(prefix.label, None)
