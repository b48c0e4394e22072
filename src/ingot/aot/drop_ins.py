"""Does the jobs of `tfcompile` and `saved_model_cli aot_compile_cpu`, and writes their files."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ingot.aot import SDK
from ingot.aot.freezing import DEFAULT_SIGNATURE, Fed, freeze
from ingot.aot.model import BuiltTensor, Kept, Model
from ingot.aot.names import Namespace, is_identifier
from ingot.aot.objects import Report, empty_object, make_object
from ingot.aot.outputs import write_files
from ingot.aot.shapes import InputShapes
from ingot.aot.xla_header import xla_header
from ingot.api import models
from ingot.api.functions import GraphFunction
from ingot.api.graphs import load_graph
from ingot.cpu.target import Target
from ingot.errors import Error, UnsupportedError
from ingot.runtime.function import Input
from ingot.runtime.options import Options
from ingot.tf.formats import tensors
from ingot.tf.formats.graph_def import read_config
from ingot.tf.formats.saved_model import read_saved_model

Named = TypeVar("Named", BuiltTensor, Kept)


@dataclass(frozen=True)
class Outputs:
    """What both tools write. Builds link different sets of objects, so all but one are empty."""

    cpp_class: str
    header: Path
    function_object: Path
    empty_objects: Sequence[Path]
    entry_point: str | None = None
    makefile: Path | None = None
    session_module: Path | None = None

    def __post_init__(self) -> None:
        if not all(map(is_identifier, self.class_path)):
            raise Error(f"--cpp_class must be like Name or space::Name, not {self.cpp_class!r}")
        if self.entry_point and not is_identifier(self.entry_point):
            raise Error(f"--entry_point must be an identifier of C, not {self.entry_point!r}")

    @property
    def class_path(self) -> list[str]:
        return self.cpp_class.removeprefix("::").split("::")

    @property
    def symbol_prefix(self) -> str:
        """It differs for any two classes, even if they were given the same entry point."""
        mangled = "".join(f"{len(part)}{part}" for part in self.class_path)
        return f"{self.entry_point or 'ingot'}_{mangled}"


def write_class(
    model: Model, outputs: Outputs, variants: Sequence[Target], threads: int, report: Report
) -> None:
    if model.signatures[0].has_result_sizes:
        raise UnsupportedError(
            "an output's size depends on the data, and the class has only fixed sizes\n"
            "hint: use `ingot build`, or fetch a tensor before it"
        )
    built = make_object(model, outputs.symbol_prefix, variants, threads, report, is_typed=False)
    empty = empty_object(variants[-1])
    files: list[tuple[Path, bytes | bytearray]] = [
        (outputs.function_object, built.code),
        (outputs.header, xla_header(built, outputs.class_path).encode()),
        *((path, empty) for path in outputs.empty_objects),
    ]
    if outputs.session_module:
        files.append((outputs.session_module, b""))
    if outputs.makefile:
        include, folder = (shlex.quote(str(x)) for x in (SDK / "include", outputs.makefile.parent))
        text = f"INC = -I{include}\nLIB = -L{folder}\nCXXFLAGS ={' -pthread' * (threads > 1)}\n"
        files.append((outputs.makefile, text.encode(errors="surrogateescape")))
    write_files(files)


def load_signature(
    folder: Path, tags: Sequence[str], key: str, checkpoint: str | None
) -> GraphFunction:
    saved = read_saved_model(folder, tags, checkpoint)
    function = models.Model(saved, Options(1, "", "")).signatures[key]
    if not function.outputs:
        raise Error(f"the signature {key!r} has no outputs")
    return function


def signature_model(
    function: GraphFunction, shapes: InputShapes, fed: Fed, architecture: str
) -> Model:
    """One signature of a SavedModel, with the names that `aot_compile_cpu` gives."""
    model = freeze({DEFAULT_SIGNATURE: function}, shapes, fed, architecture)
    (signature,) = model.signatures
    inputs, outputs = _prefixed("feed", signature.inputs), _prefixed("fetch", signature.outputs)
    keys = function.variables.keys_by_name()
    nodes = [replace(x, name=keys.get(x.name, x.name)) for x in model.variables]
    return Model((replace(signature, inputs=inputs, outputs=outputs),), _prefixed("param", nodes))


def _prefixed(prefix: str, things: Sequence[Named]) -> tuple[Named, ...]:
    texts = [f"{prefix}_{thing.name}" for thing in things]
    return _renamed(things, Namespace().words(texts, lambda text: text.replace("/", "_")))


def _renamed(things: Sequence[Named], names: Sequence[str]) -> tuple[Named, ...]:
    return tuple(replace(thing, name=name) for thing, name in zip(things, names, strict=True))


def fetch_nodes(config_path: Path) -> list[str]:
    return sorted({fetch.id.node_name for fetch in _config(config_path).fetch})


def configured_model(graph: Path, config_path: Path, architecture: str) -> Model:
    """The part of a graph that a `tf2xla.Config` describes."""
    config = _config(config_path)
    feeds, fetches = (
        [f"{port.id.node_name}:{port.id.output_index}" for port in ports]
        for ports in (config.feed, config.fetch)
    )
    zeros = {variable.node_name: _zeros(variable) for variable in config.variable}
    loaded = load_graph(graph, feeds, fetches, variables=zeros, threads=1, cpu="", cache_dir="")
    inputs = [_feed_input(*pair) for pair in zip(config.feed, loaded.inputs)]
    function = GraphFunction(loaded.entry, inputs, None, loaded.variables)
    model = freeze(
        {DEFAULT_SIGNATURE: function}, InputShapes(allows_open=False), list(zeros), architecture
    )
    (signature,) = model.signatures
    signature = replace(
        signature,
        inputs=_renamed(signature.inputs, [feed.name for feed in config.feed]),
        outputs=_renamed(signature.outputs, [fetch.name for fetch in config.fetch]),
    )
    listed = [_configured_variable(*pair) for pair in zip(config.variable, model.variables)]
    return Model((signature,), (*listed, *model.variables[len(listed) :]))


def _config(path: Path) -> Any:
    config = read_config(path)
    if not config.fetch:
        raise Error(f"{path} names nothing to fetch")
    for kind, names in (
        ("feed", [feed.name for feed in config.feed]),
        ("fetch", [fetch.name for fetch in config.fetch]),
        ("variable", [variable.name for variable in config.variable]),
        ("variable", [variable.node_name for variable in config.variable]),
    ):
        seen = set()
        for name in filter(None, names):
            if name in seen:
                raise Error(f"{path} has more than one {kind} named {name!r}")
            seen.add(name)
    return config


def _full_shape(proto: Any, subject: str) -> tuple[int, ...]:
    shape = tensors.decode_shape(proto)
    sizes = tuple(size for size in shape or () if size is not None)
    if sizes != shape:
        raise Error(f"the config must give every size in the shape of {subject!r}")
    return sizes


def _zeros(variable: Any) -> np.ndarray:
    if not variable.type:
        raise Error(f"the config must give the type of the variable {variable.node_name!r}")
    shape = _full_shape(variable.shape, variable.node_name)
    return np.zeros(shape, tensors.decode_dtype(variable.type))


def _feed_input(feed: Any, declared: Input) -> Input:
    dtype = tensors.decode_dtype(feed.type) if feed.type else declared.dtype
    if dtype is None:
        raise Error(f"the config must give the type of the feed {declared.name!r}")
    return Input(declared.name, dtype, _full_shape(feed.shape, declared.name))


def _configured_variable(configured: Any, variable: Kept) -> Kept:
    if configured.readonly and variable.is_written:
        raise Error(f"the variable {configured.node_name!r} is readonly, but the graph writes it")
    name = configured.name or configured.node_name
    return replace(variable, name=name, is_written=not configured.readonly)
