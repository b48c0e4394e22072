"""The options that choose a model and a function of it, and loading what they choose."""

from __future__ import annotations

import dataclasses
import functools
import runpy
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ingot
from ingot.cli import output
from ingot.errors import Error
from ingot.precision import PRECISIONS

if TYPE_CHECKING:
    from ingot.api.functions import GraphFunction
    from ingot.api.models import Model

_DEFAULT_SIGNATURE = "serving_default"

_SOURCE_OPTIONS = (
    click.argument("path", metavar="MODEL", type=click.Path(path_type=Path)),
    click.option("--tag", "tags", metavar="TAG", multiple=True, help="Which of several graphs."),
    click.option("--feed", "feeds", metavar="TENSOR", multiple=True, help="Start at this tensor."),
    click.option("--fetch", "fetches", metavar="TENSOR", multiple=True, help="End at this tensor."),
    click.option("--checkpoint", metavar="PREFIX", help="The variables of a graph."),
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default=PRECISIONS[0],
        help="Of the layers' weights and products.",
    ),
    click.option(
        "--keep-float32", metavar="LAYER", multiple=True, help="A layer to leave as it is."
    ),
    click.option(
        "--kernels",
        type=click.Path(exists=True, dir_okay=False),
        multiple=True,
        help="Run this Python file first, to register kernels and custom calls.",
    ),
)
_CALL_OPTIONS = (
    click.option("--signature", "-s", metavar="NAME", help="Which signature of a SavedModel."),
    click.option("--threads", type=int, help="At most this many threads."),
    click.option("--cpu", metavar="NAME", help="Compile for this CPU, such as haswell."),
)


@dataclass(frozen=True)
class Choice:
    """A SavedModel or a graph, and the part of it that the user wants."""

    path: Path
    signature: str | None
    tags: tuple[str, ...]
    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    checkpoint: str | None
    threads: int | None
    cpu: str | None
    precision: str
    keep_float32: tuple[str, ...]

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords with which to load it."""
        return {x: getattr(self, x) for x in ("threads", "cpu", "precision", "keep_float32")}

    @property
    def is_saved_model(self) -> bool:
        """A Keras file counts as the one that it exports."""
        return not self.path.is_file() or self.path.stem == "saved_model" or self._is_keras_file

    @property
    def _is_keras_file(self) -> bool:
        from ingot.api.keras_files import is_keras_file

        return is_keras_file(self.path)

    def with_signatures(self, requested: Iterable[str]) -> Choice:
        """The choice of the signature that Serving requests name."""
        names = {self.signature, *requested} - {None}
        if len(names) > 1:
            raise Error(f"more than one signature is named: {', '.join(sorted(map(repr, names)))}")
        if names and not self.is_saved_model:
            raise Error(f"{self.path} is not a SavedModel, so it has no signatures")
        return dataclasses.replace(self, signature=next(iter(names), None))

    def exported(self) -> Choice:
        """The same choice, with a folder in place of a Keras file until the command ends."""
        from ingot.api.keras_files import as_saved_model
        from ingot.runtime.options import Options

        with self._quietly():
            export = as_saved_model(self.path, Options().cache)
            folder = click.get_current_context().with_resource(export)
        return dataclasses.replace(self, path=Path(folder))

    def _quietly(self) -> AbstractContextManager[None]:
        return output.without_native_logs() if self._is_keras_file else nullcontext()

    @property
    def is_cut(self) -> bool:
        return bool(self.feeds or self.fetches)

    def function(self) -> GraphFunction:
        """The chosen function. It gives its results by name."""
        if not self.is_saved_model:
            return self._graph_function()
        with self._quietly():
            model = ingot.load(self.path, self.tags or None, **self.settings)
        return self.function_of(model, self.signature_among(list(model.signatures)))

    def function_of(self, model: Model, signature: str) -> GraphFunction:
        function = model.signatures[signature]
        return function.cut(self.feeds, self.fetches) if self.is_cut else function

    def signature_among(self, names: Sequence[str]) -> str:
        if self.signature is not None:
            return self.signature
        if _DEFAULT_SIGNATURE in names:
            return _DEFAULT_SIGNATURE
        if not names:
            raise Error(f"{self.path} has no signatures and no saved functions")
        if len(names) > 1:
            raise Error(f"choose a signature with --signature; there are {shlex.join(names)}")
        return names[0]

    def _graph_function(self) -> GraphFunction:
        from ingot.api.functions import GraphFunction, Order

        source, feeds, fetches = self.graph_ends()
        if not self.fetches:
            output.show_note(f"assuming {as_options('--fetch', fetches)}")
        loaded = ingot.load_graph(
            source, feeds, fetches, checkpoint=self.checkpoint, **self.settings
        )
        return GraphFunction(loaded.entry, loaded.inputs, fetches, loaded.variables, Order.GIVEN)

    def graph_ends(self) -> tuple[Path | bytes, list[str], list[str]]:
        """The graph with its feeds and fetches. Those that were not given are guessed."""
        from ingot.tf.formats.graph_def import read_meta_graph
        from ingot.tf.graph import declarations, survey
        from ingot.tf.graph.cutting import FlatGraph
        from ingot.tf.graph.library import Graph, parse_tensor

        meta_graph = read_meta_graph(self.path)
        graph = Graph(meta_graph.graph_def, {})
        declared = declarations.indexed(graph, "_Retval")
        fetches = list(dict.fromkeys(self.fetches)) or declared or survey.likely_fetches(graph)
        if not fetches:
            raise Error("no node looks like a result; name one with --fetch")
        arguments = declarations.indexed(graph, "_Arg")
        if all(parse_tensor(name)[0] in graph.nodes for name in (*self.feeds, *fetches)):
            others = [name for name in arguments if name not in self.feeds]
            others += survey.likely_feeds(graph, fetches, self.feeds)
            return self.path, [*others, *self.feeds], fetches

        whole = survey.likely_fetches(graph)  # Some name is inside a called function.
        flat = FlatGraph(graph, [*whole, *fetches])
        fetches = list(map(flat.resolve, fetches))
        others = flat.cut(arguments + survey.likely_feeds(graph, whole), self.feeds, fetches)
        meta_graph.graph_def.CopyFrom(flat.proto)
        return meta_graph.SerializeToString(), [*others, *self.feeds], fetches


def _with_own_checkpoint(choice: Choice) -> Choice:
    """TensorFlow 1 saves a `.meta` file beside each checkpoint. A folder of one stands for it."""
    path = choice.path
    if path.is_dir() and not any(path.glob("saved_model.*")):
        graphs = list(path.glob("*.meta"))
        path = graphs[0] if len(graphs) == 1 else path
    prefix = str(path).removesuffix(".meta")
    own = prefix if path.is_file() and Path(f"{prefix}.index").is_file() else None
    return dataclasses.replace(choice, path=path, checkpoint=choice.checkpoint or own)


def as_options(option: str, values: Sequence[str]) -> str:
    return shlex.join(word for value in values for word in (option, value))


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add MODEL and its options to a command, which gets them as one `Choice`."""
    return source_options(command, _CALL_OPTIONS)


def source_options(command: Callable[..., None], more: Sequence[Any] = ()) -> Callable[..., None]:
    """The same for a command that has its own options for signatures, threads and CPUs."""

    @functools.wraps(command)
    def with_choice(kernels: Sequence[str], **given: Any) -> None:
        choice = Choice(**{x.name: given.pop(x.name, None) for x in dataclasses.fields(Choice)})
        choice = _with_own_checkpoint(choice)
        if choice.is_saved_model and choice.checkpoint:
            raise Error("--checkpoint is for a graph; a SavedModel has its own variables")
        if not choice.is_saved_model and (choice.signature or choice.tags):
            raise Error(f"{choice.path} is not a SavedModel, so it has no signatures or tags")
        for file in kernels:
            runpy.run_path(file)
        command(choice, **given)

    options = reversed([*_SOURCE_OPTIONS, *more])
    return functools.reduce(lambda inner, option: option(inner), options, with_choice)
