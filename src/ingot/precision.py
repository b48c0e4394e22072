"""How narrow the arithmetic of a model's layers may be."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ingot.errors import Error

PRECISIONS = ("float32", "bfloat16", "int8")


class TrainingError(Error):
    """A narrow precision was asked for in a function that trains the weights."""


@dataclass(frozen=True)
class Precision:
    name: str = "float32"
    keep_float32: tuple[str, ...] = ()
    """Names of nodes or of their scopes, in which `*` stands for any text."""

    @staticmethod
    def of(name: str, keep_float32: str | Iterable[str] = ()) -> Precision:
        """Check what a user gave."""
        if not isinstance(name, str) or name not in PRECISIONS:
            raise Error(f"precision must be one of {', '.join(PRECISIONS)}, not {name!r}")
        is_one = isinstance(keep_float32, str) or not isinstance(keep_float32, Iterable)
        layers = (keep_float32,) if is_one else tuple(keep_float32)
        names = tuple(layer for layer in layers if isinstance(layer, str) and layer)
        if len(names) < len(layers):
            raise Error(f"keep_float32 takes the names of layers, not {keep_float32!r}")
        return Precision(name, names) if name != FLOAT32.name else FLOAT32

    @property
    def is_narrow(self) -> bool:
        return self.name != FLOAT32.name

    def keeps(self, node: str) -> bool:
        """Whether a node stays in float32."""
        return any(_names(layer, node) for layer in self.keep_float32)

    def check_names(self, nodes: Collection[str]) -> None:
        """A name with a slip in it would otherwise go unnoticed."""
        for layer in self.keep_float32:
            if not any(_names(layer, node) for node in nodes):
                raise Error(
                    f"keep_float32 names {layer!r}, but the model has no such layer or node\n"
                    f"hint: `ingot check --precision {self.name}` lists the layers"
                )


FLOAT32 = Precision()


def _names(layer: str, node: str) -> bool:
    """Whether `layer` matches whole parts of a node's name, so that `dense` is not `dense_1`."""
    pattern = ".*".join(map(re.escape, layer.strip("/").split("*")))
    return re.search(f"/{pattern}/", f"/{node}/") is not None
