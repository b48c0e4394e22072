"""Finds the node at which the gap between two runs of a graph really opens.

The first tensor that differs is often harmless. It may be rounding noise around zero, it may just
cross the tolerance after many layers, or it may never reach a result. So only nodes whose
differences lead to a result are suspects, and the one that widens the gap the most is blamed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ingot.api.entry import Entry
from ingot.api.functions import GraphFunction
from ingot.cli.comparison import Difference, compare, is_inexact, rounding_of, typical_size
from ingot.cli.models import Choice
from ingot.cli.reference import Reference
from ingot.tf.graph.nodes import Body, Node, Tensor

_PASSIVE = ("Const", "Identity", "_Arg", "Switch", "RefSwitch")
_NOISE = 100
"""How many roundings of its operands a result may be off by, however small it is itself."""


@dataclass(frozen=True)
class _Gap:
    error: float = 0
    """Relative, and at most 1."""
    scale: float = 0
    """The size of the numbers that it was computed to the precision of."""
    differs: bool = False


def find_gap(
    choice: Choice, unused: GraphFunction, arrays: Mapping[str, np.ndarray], tolerance: float | None
) -> tuple[Node, Difference] | None:
    """Run both sides afresh with every inner tensor fetched. A loop or a branch is one node.

    `unused` is the function with its variables as they were loaded.
    """
    opened = unused.cut(unused.entry.feeds)  # Otherwise one that only feeds a variable is dropped.
    entry, reference = opened.entry, Reference(choice, opened)
    body = entry.body
    visible = {
        node.name
        for node in body.nodes
        if node.op not in _PASSIVE and node.name in entry.session.graph.nodes and not node.given
    }
    used = sorted({*body.results, *(source for node in body.nodes for source in node.inputs)})
    names = {x: f"{x[0]}:{x[1]}" for x in used if x[0] in visible}
    names = {tensor: name for tensor, name in names.items() if reference.can_fetch(name)}
    inputs, fetches = [arrays[port.name] for port in unused.inputs], list(names.values())
    everything = Entry(entry.session, entry.feeds, fetches, entry.targets)
    ours = GraphFunction(everything, opened.inputs, None, opened.variables)(*inputs)
    pairs = dict(zip(names, zip(ours, reference.run(inputs, fetches))))
    for node in (node for node in body.nodes if node.op == "_Arg"):
        pairs[node.name, 0] = inputs[node.given["index"]], inputs[node.given["index"]]
    return blame(body, pairs, tolerance)


def blame(
    body: Body, pairs: Mapping[Tensor, tuple[np.ndarray, np.ndarray]], tolerance: float | None
) -> tuple[Node, Difference] | None:
    """`pairs` has ingot's value and the reference's, for those tensors that could be fetched."""
    outputs: dict[str, list[Tensor]] = {}
    for tensor in pairs:
        outputs.setdefault(tensor[0], []).append(tensor)
    gaps: dict[Tensor, _Gap] = {}
    passed: dict[str, _Gap] = {}  # What arrives at each node, and leaves it where it is unseen.
    widenings: dict[Tensor, tuple[float, Node, Difference]] = {}
    for node in body.nodes:
        arriving = [gaps.get(x) or passed.get(x[0], _Gap()) for x in node.inputs]
        effects = [passed[name] for name in node.controls if name in passed]
        passed[node.name] = before = _widest([*arriving, *(_Gap(x.error) for x in effects)])
        for tensor in outputs.get(node.name, ()):
            difference = compare(*pairs[tensor], tolerance)
            gaps[tensor] = _gap(*pairs[tensor], difference, before.scale)
            if not difference.agrees:
                floor = rounding_of(pairs[tensor][1]) or np.finfo(np.float32).eps
                widening = gaps[tensor].error / max(before.error, 10 * float(floor))
                widenings[tensor] = widening, node, difference
    suspects = _leading_to_results(body, gaps)
    found = [each for tensor, each in widenings.items() if tensor in suspects]
    return max(found, key=lambda each: each[0])[1:] if found else None


def _widest(gaps: Sequence[_Gap]) -> _Gap:
    return _Gap(max((x.error for x in gaps), default=0), max((x.scale for x in gaps), default=0))


def _gap(ours: np.ndarray, theirs: np.ndarray, difference: Difference, operands: float) -> _Gap:
    size = typical_size(theirs, default=0) if is_inexact(theirs) else 0
    if difference.agrees:
        return _Gap(difference.error or 0, size)
    if difference.error is None:
        return _Gap(1, size, differs=True)
    with np.errstate(invalid="ignore"):
        distance = float(np.nanmax(np.abs(ours - theirs)))
    if distance <= _NOISE * rounding_of(theirs) * operands:
        return _Gap(distance / operands, operands, differs=True)
    return _Gap(min(difference.error, 1), size, differs=True)


def _leading_to_results(body: Body, gaps: Mapping[Tensor, _Gap]) -> set[Tensor]:
    """The tensors from which a path of differing or unseen tensors leads to a result."""
    nodes = {node.name: node for node in body.nodes}
    pending, reached = list(body.results), set()
    while pending:
        tensor = pending.pop()
        if tensor not in reached and (tensor not in gaps or gaps[tensor].differs):
            reached.add(tensor)
            if node := nodes.get(tensor[0]):
                pending += [*node.inputs, *((name, -1) for name in node.controls)]
    return reached
