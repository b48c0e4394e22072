"""What a kernel may ask of the translator."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.hlo.sizes import is_static, presume_at_most
from ingot.tf.graph.nodes import Node
from ingot.tf.graph.translator import Translator
from ingot.tf.registry import Supplied
from ingot.tf.values import EdgeValue, Function, HostFunction, Variable


class Context(Supplied):
    """The translation of one node."""

    def __init__(self, translator: Translator, node: Node) -> None:
        self.translator = translator
        self.node = node
        self.name = node.name
        self.op = node.op

    @property
    def builder(self) -> hlo.Builder:
        return self.translator.builder

    def check(self, ok: hlo.Operand, *message: object) -> None:
        """End the call with an error unless the scalar `ok` holds.

        The message's pieces are text, array types, and at most eight sizes or scalar values. A size
        must be a piece by itself, or the message would show its symbol.
        """
        self.builder.check(ok, *message)

    def require_at_most(self, low: hlo.Size, high: hlo.Size, *message: object) -> None:
        """Fail unless `low <= high`: now, or in the call if those depend on data."""
        if is_static(low - high) and low > high:
            raise Error("".join(map(str, message)))
        if not presume_at_most(low, high):
            self.check(hlo.constant(high - low, hlo.s64) >= 0, *message)

    def guess(self, ok: Value, complaint: str) -> bool:
        """Whether the kernel may rely on the scalar `ok`, which usually holds.

        A call in which it does not is translated again, and the answer is no from then on.
        """
        return self.translator.guess(ok, complaint)

    def maybe_constant(self, value: Value) -> np.ndarray | None:
        """The elements of `value`, if they are known without specialising the program."""
        return self.translator.folder.fold(value)

    def constant(self, value: Value) -> np.ndarray:
        """The elements of `value`. If they depend on the call, the program is specialised."""
        return self.translator.constant(value)

    def sizes(self, value: Value) -> np.ndarray:
        """The elements of an integer array, which are symbolic where they vary."""
        return self.translator.sizes(value)

    def size(self, count: Value | hlo.Size, most: hlo.Size) -> hlo.Size:
        """An integer scalar that lies in [0, most], as a size."""
        return self.translator.builder.size_of(count, most)

    def leading(self, x: Value, count: Value | hlo.Size, axis: int = 0) -> Value:
        """The first `count` elements along an axis."""
        return self.translator.builder.leading(x, count, axis)

    def state(self, initial: np.ndarray | None) -> Variable:
        """A variable that belongs to this node, and holds `initial` before the first call.

        With None it holds three random s64, which differ in each copy of the model.
        """
        key = self.translator.store.add_node_state(self.node.key, initial)
        return self.translator.variable(key)

    def call(self, function: Function, *arguments: EdgeValue) -> list[EdgeValue]:
        """Translate a function of the graph's library in place, and return its results."""
        return self.translator.call(function, arguments)

    def plain(self, *inputs: EdgeValue) -> EdgeValue:
        """From an overload, run the op's ordinary kernel on other inputs."""
        return self.translator.invoke(self.node, self.node.kernel, inputs)

    def on_host(self, function: HostFunction, *inputs: EdgeValue) -> list[EdgeValue]:
        """Run `function` in each call, on the arrays of `inputs`, which are values or `Host`s.

        It returns a sequence of arrays. Those of objects come back as `Host`s, and the others as
        values. Their sizes are symbolic once they have differed between calls.
        """
        return self.translator.on_host(function, inputs)
