"""Interleaves the instructions of independent computations.

A core looks ahead only as far as its scheduler holds, so long chains that follow one another
barely overlap. Side by side they hide each other's latency, and share each load of a constant.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ingot.codegen.llvm.scope import Writer

T = TypeVar("T")

CHAINS = 4
"""So many chains keep a core's multipliers busy, and their values fit in sixteen registers."""
LONG_CHAIN = 12
"""In instructions. The core overlaps shorter ones by itself."""
_NAME = re.compile(r"%v\d+")
_IS_MOVABLE = re.compile(r"%v\d+ = (?!phi|atomic|cmpxchg)|call void @\W?llvm\.prefetch")


def interleaved(code: Writer, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, and interleave the code that is written for neighbouring ones.

    Code that stores or branches stays as it was written.
    """
    lines, groups = code.scope.lines, -(-len(items) // CHAINS)
    for group in range(groups):
        bounds = [len(lines)]
        for item in items[group * len(items) // groups : (group + 1) * len(items) // groups]:
            yield item
            bounds.append(len(lines))
        chains = [lines[start:stop] for start, stop in itertools.pairwise(bounds)]
        is_worthwhile = len(chains) > 1 and len(chains[-1]) >= LONG_CHAIN
        if is_worthwhile and all(map(_IS_MOVABLE.match, lines[bounds[0] :])):
            lines[bounds[0] :] = _merged(chains)


def _merged(chains: list[list[str]]) -> list[str]:
    """Line the chains up at their ends, since the first also computes what they share."""
    steps: dict[str, int] = {}
    ordered: list[tuple[int, str]] = []
    for chain in chains:
        step = -len(chain)
        for own_step, line in enumerate(chain, step):
            names = _NAME.findall(line)
            step = max(step, own_step, *(steps.get(name, step) for name in names))
            if line.startswith("%"):
                steps[names[0]] = step
            ordered.append((step, line))
    return [line for _, line in sorted(ordered, key=lambda pair: pair[0])]
