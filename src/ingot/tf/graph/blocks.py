"""Finds the blocks that a body repeats, as when a Python loop wrote the same ops for each class.

The search is that of superword-level parallelism (Larsen and Amarasinghe, 2000). It starts from
tensors that one node takes side by side, and follows their inputs for as long as the nodes match.
Each copy of the block is a lane.
"""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ingot.lazy import cached_property
from ingot.tf.graph.library import Graph
from ingot.tf.graph.matching import Bundle, match
from ingot.tf.graph.nodes import Body, Node, Tensor

FEWEST_LANES = 4

Column = tuple[Tensor, ...]
"""A tensor of each lane."""


@dataclass(frozen=True)
class Block:
    """Lanes that do not depend on each other, and need nothing that runs after they start."""

    bundles: list[Bundle]
    """In running order."""
    matches: Mapping[Bundle, list[Bundle]]
    """What `match` gives for each."""
    constants: dict[Column, Bundle]
    inputs: list[Column]
    controls: frozenset[str]
    """The nodes that any lane waits for."""
    exits: dict[Column, int | None]
    """What is used outside. If that is only to be concatenated, each has the axis."""
    covers: frozenset[str]
    """The lanes' nodes, and the constants that only they use."""


def operands(bundle: Bundle) -> Iterator[Column]:
    return zip(*(node.inputs for node in bundle))


def output(bundle: Bundle, index: int) -> Column:
    return tuple([(node.name, index) for node in bundle])


_found: weakref.WeakKeyDictionary[Body, dict[int, Block]] = weakref.WeakKeyDictionary()


def blocks_in(graph: Graph, body: Body) -> dict[int, Block]:
    """The repeated blocks, each by the place of its first node."""
    if body not in _found:
        _found[body] = _Search(graph, body).blocks()
    return _found[body]


class _Search:
    def __init__(self, graph: Graph, body: Body) -> None:
        self.graph, self.body = graph, body
        self.nodes = {node.name: node for node in body.nodes}
        self.places = {name: place for place, name in enumerate(self.nodes)}
        self.taken: set[Node] = set()
        self.matches: dict[Bundle, list[Bundle]] = {}
        self.groups: dict[Bundle, list[Bundle]] = {}
        """For each bundle, all those that edges join it to."""

    def blocks(self) -> dict[int, Block]:
        lists = [*(node.inputs for node in self.body.nodes), self.body.results]
        seeds = [seed for tensors in lists for seed in self._runs(tensors)]
        # A node joins one bundle, so the widest seeds go first, and then the outermost.
        for seed in sorted(seeds, key=len)[::-1]:
            self._grow(seed)
        groups = {id(group): group for group in self.groups.values()}.values()
        ready = [bundles for bundles in map(self._ready_at_once, groups) if bundles]
        return {min(map(self._start, bundles)): self._block(bundles) for bundles in ready}

    def _runs(self, tensors: Sequence[Tensor]) -> list[Column]:
        """Neighbours that come from the same op."""
        if len(tensors) < FEWEST_LANES:
            return []
        runs = itertools.groupby(tensors, lambda tensor: self.nodes[tensor[0]].op)
        return [column for _, run in runs if len(column := tuple(run)) >= FEWEST_LANES]

    def _sources(self, column: Column) -> Bundle:
        return tuple([self.nodes[name] for name, _ in column])

    def _grow(self, seed: Column) -> None:
        group: list[Bundle] = []
        pending = [seed]
        for column in pending:
            bundle = self._sources(column)
            if column != output(bundle, column[0][1]):
                continue
            if bundle in self.groups:
                met = [] if self.groups[bundle] is group else self.groups[bundle]
            elif self._is_free(bundle) and (matched := match(self.graph, bundle)):
                met, self.matches[bundle] = [bundle], matched
                self.taken.update(bundle)
                pending += operands(bundle)
            else:
                continue
            group += met
            self.groups.update(dict.fromkeys(met, group))

    def _is_free(self, bundle: Bundle) -> bool:
        is_distinct = len(set(bundle)) == len(bundle)
        return is_distinct and bool(bundle[0].inputs) and self.taken.isdisjoint(bundle)

    def _start(self, bundle: Bundle) -> int:
        return min(self.places[node.name] for node in bundle)

    def _outside(self, bundles: Sequence[Bundle]) -> tuple[dict[Column, Bundle], list[Column]]:
        """The constants that some bundles take, and the other columns that they do not make."""
        constants, inputs, own = {}, [], set(bundles)
        for column in dict.fromkeys(itertools.chain.from_iterable(map(operands, bundles))):
            sources = self._sources(column)
            if column == output(sources, 0) and all(map(_is_constant, sources)):
                constants[column] = sources
            elif sources not in own or column != output(sources, column[0][1]):
                inputs.append(column)
        return constants, inputs

    def _ready_at_once(self, group: list[Bundle]) -> list[Bundle]:
        """Leave out the bundles that start before all that the lanes need is there.

        A lane that needs another needs a node that runs after the block's start, so it goes too.
        """
        constants, inputs = self._outside(group)
        needed = {name for column in inputs for name, _ in column}
        needed |= _controls([*group, *constants.values()])
        latest, kept = max(map(self.places.__getitem__, needed), default=-1), []
        for bundle in sorted(group, key=self._start):
            if self._start(bundle) > latest:
                kept.append(bundle)
            else:
                latest = max(latest, *(self.places[node.name] for node in bundle))
        return sorted(kept, key=lambda bundle: self.places[bundle[0].name])

    @cached_property
    def _users(self) -> dict[str, list[tuple[int, Node | None]]]:
        """For each node, the uses of its outputs. None is the body's own use of a result."""
        users = defaultdict(list)
        for node in (*self.body.nodes, None):
            for name, index in node.inputs if node else self.body.results:
                users[name].append((index, node))
        return users

    def _block(self, bundles: list[Bundle]) -> Block:
        constants, inputs = self._outside(bundles)
        inside = {node.name for bundle in bundles for node in bundle}

        def uses_outside(node: Node) -> list[tuple[int, Node | None]]:
            return [(n, x) for n, x in self._users[node.name] if not x or x.name not in inside]

        exits = {}
        for bundle in bundles:
            uses = [use for node in bundle for use in uses_outside(node)]
            for index in sorted({index for index, _ in uses}):
                column = output(bundle, index)
                exits[column] = self._axis(column, [user for n, user in uses if n == index])
        private = {x.name for nodes in constants.values() for x in nodes if not uses_outside(x)}
        controls = _controls([*bundles, *constants.values()])
        return Block(
            bundles, self.matches, constants, inputs, controls, exits, frozenset(inside | private)
        )

    def _axis(self, column: Column, users: Sequence[Node | None]) -> int | None:
        """The axis, if every use of a column is a concatenation of all of it along the same one."""
        joins = [node for node in dict.fromkeys(users) if node and node.op == "ConcatV2"]
        count = sum(self._runs(node.inputs[:-1]).count(column) for node in joins)
        if count * len(column) != len(users):
            return None
        axes = {_integer(self.nodes[node.inputs[-1][0]]) for node in joins}
        return axes.pop() if len(axes) == 1 else None


def _integer(node: Node) -> int | None:
    value = node.attribute("value") if _is_constant(node) else None
    if isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind == "i":
        return int(value)
    return None


def _is_constant(node: Node) -> bool:
    return node.op == "Const" and not node.inputs and not node.given


def _controls(bundles: Iterable[Bundle]) -> frozenset[str]:
    return frozenset(name for bundle in bundles for node in bundle for name in node.controls)
