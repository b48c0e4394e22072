"""Reads a SavedModel's folder: its graph, signatures, variables and assets."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ingot.errors import Error
from ingot.lazy import cached_property
from ingot.tf.formats import files, object_graph, restore, schema
from ingot.tf.formats.checkpoint import Checkpoint
from ingot.tf.formats.composites import describe_parts, with_parameters
from ingot.tf.formats.restore import node_name
from ingot.tf.formats.schema import Proto
from ingot.tf.formats.signatures import Signature, expose_functions, read_signature, unique_names

_FILE_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_INDEX = "variables/variables.index"
_INIT_SIGNATURE = "__saved_model_init_op"
_TRAIN_SIGNATURE = "__saved_model_train_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


@dataclass(frozen=True)
class Assets:
    """A model's own files. `paths` gives what to feed to each tensor that names one."""

    folder: Path
    paths: dict[str, bytes]

    @cached_property
    def files_read(self) -> dict[str, tuple[str, bytes]]:
        """For each path that has been read, where it led and the SHA-256 of what was there."""
        return {}

    def read(self, name: bytes) -> bytes:
        """Return the contents of an asset. Any other file is refused, even through a link."""
        path = os.fsdecode(name)
        resolved = None if "\0" in path else Path(os.path.realpath(path))
        if resolved is None or not self._owns(Path(os.path.abspath(path)), resolved):
            raise Error(f"the model asks for the file {path!r}, which is outside {self.folder}")
        with files.opened(resolved) as file:
            contents = file.read()
        self.files_read[path] = str(resolved), hashlib.sha256(contents).digest()
        return contents

    def _owns(self, path: Path, resolved: Path) -> bool:
        """A link in the folder may lead where the graph's own file does.

        That is beside it in a store of blobs, or at the same place in the folder that is mirrored.
        """
        folder = Path(os.path.abspath(self.folder))
        if resolved.is_relative_to(os.path.realpath(self.folder)):
            return True
        graphs = [folder / name for name in _FILE_NAMES if os.path.isfile(folder / name)]
        if not (graphs and path.is_relative_to(folder)):
            return False
        home = Path(os.path.realpath(graphs[0])).parent
        return resolved.parent == home or resolved == home / path.relative_to(folder)


@dataclass(frozen=True)
class SavedModel:
    """One graph of a SavedModel, with all that running it needs."""

    graph: Proto
    signatures: dict[str, Signature]
    state: restore.State
    """The restored values, by node name. Nodes with one `shared_name` are one variable."""
    variable_names: dict[str, str]
    """The name that users know each restored variable by, and the name of its node."""
    init_ops: tuple[str, ...]
    """Nodes to run once after restoring, with the assets' paths fed."""
    assets: Assets
    parts: dict[str, str]
    """What each input holds that is part of a ragged or sparse tensor, by its node's name."""


def read_saved_model(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None = None,
    checkpoint_prefix: str | None = None,
) -> SavedModel:
    """Read the SavedModel at `path`, with its own checkpoint unless another is named.

    `tags` chooses a graph where there are several.
    """
    file = find_saved_model(Path(path))
    proto = files.parse(schema.SavedModel, files.read_bytes(file), str(file))
    meta_graph = _choose_graph(proto, tags, file)
    folder = file.parent.absolute()

    state, object_nodes = restore.State(), dict[int, str]()
    traced = restore.trace_saver(meta_graph)
    has_checkpoint = meta_graph.object_graph_def.nodes and os.path.exists(folder / _INDEX)
    if traced or has_checkpoint or object_graph.has_variables(meta_graph):
        checkpoint = (
            Checkpoint(checkpoint_prefix) if checkpoint_prefix else _open_checkpoint(folder)
        )
        bindings, object_nodes = object_graph.bind_objects(meta_graph, traced, checkpoint)
        state = restore.read_state(meta_graph.graph_def, bindings, checkpoint)

    signatures = {
        key: read_signature(meta_graph.signature_def[key])
        for key in sorted(meta_graph.signature_def)
        if key not in (_INIT_SIGNATURE, _TRAIN_SIGNATURE)
    }
    return SavedModel(
        graph=meta_graph.graph_def,
        signatures=with_parameters(meta_graph, signatures)
        or expose_functions(meta_graph, object_nodes),
        state=state,
        variable_names=_variable_names(meta_graph, state, object_nodes),
        init_ops=_init_ops(meta_graph),
        assets=_assets(meta_graph, folder),
        parts=describe_parts(meta_graph),
    )


def find_saved_model(path: Path) -> Path:
    """Return the `saved_model.pb` that a user means by `path`."""
    if not os.path.isdir(path):
        files.refuse_foreign(path)
        if path.name not in _FILE_NAMES:
            raise Error(
                f"{path} is not a SavedModel, which is a folder that holds saved_model.pb;"
                " use ingot.load_graph for a GraphDef or a MetaGraph"
            )
        return path
    for name in _FILE_NAMES:
        if os.path.lexists(path / name):
            return path / name
    inner = sorted({file.parent for name in _FILE_NAMES for file in path.glob(f"*/{name}")})
    if len(inner) == 1:
        return find_saved_model(inner[0])
    if inner:
        choices = ", ".join(str(folder) for folder in inner)
        raise Error(f"{path} holds several versions or models; give one of {choices}")
    if os.path.exists(path / "model.weights.h5"):
        raise Error(f"{path} is an unpacked Keras model; {files.EXPORT_FROM_KERAS}")
    if any(path.glob("*.meta")):
        raise Error(
            f"{path} holds a checkpoint and no saved_model.pb; use ingot.load_graph on its .meta"
            " file, with checkpoint= naming the folder"
        )
    raise Error(f"{path} is not a SavedModel: it holds no saved_model.pb or saved_model.pbtxt")


def _choose_graph(proto: Proto, tags: str | Iterable[str] | None, file: Path) -> Proto:
    graphs = {frozenset(graph.meta_info_def.tags): graph for graph in reversed(proto.meta_graphs)}
    if not any(graph.graph_def.node for graph in graphs.values()):
        raise Error(
            f"{file} holds no SavedModel graph; if it is a frozen GraphDef, use ingot.load_graph"
        )
    if tags is None and len(graphs) == 1:
        return proto.meta_graphs[0]
    wanted = frozenset(["serve"] if tags is None else [tags] if isinstance(tags, str) else tags)
    if wanted not in graphs:
        choices = " or ".join(sorted(str(sorted(choice)) for choice in graphs))
        raise Error(f"{file} has no graph tagged {sorted(wanted)}; give {choices} as the tags")
    return graphs[wanted]


def _open_checkpoint(folder: Path) -> Checkpoint:
    if not os.path.exists(folder / _INDEX):
        raise Error(
            f"{folder} lacks variables/variables.index, where this model's weights are kept;"
            " copy the whole folder that TensorFlow saved, not only saved_model.pb"
        )
    return Checkpoint(folder / "variables" / "variables")


def _variable_names(
    meta_graph: Proto, state: restore.State, object_nodes: dict[int, str]
) -> dict[str, str]:
    names = {
        object_nodes[position]: saved.variable.name
        for position, saved in enumerate(meta_graph.object_graph_def.nodes)
        if saved.variable.name and object_nodes.get(position) in state.variables
    }
    names |= {node: node for node in state.variables if node not in names}
    return dict(zip(unique_names(names.values()), names))


def _init_ops(meta_graph: Proto) -> tuple[str, ...]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        outputs = meta_graph.signature_def[_INIT_SIGNATURE].outputs
        return tuple(node_name(output.name) for output in outputs.values())
    for collection in _INIT_COLLECTIONS:
        if collection in meta_graph.collection_def:
            return tuple(map(node_name, meta_graph.collection_def[collection].node_list.value))
    return ()


def _assets(meta_graph: Proto, folder: Path) -> Assets:
    definitions = meta_graph.asset_file_def or [
        files.parse_binary(schema.AssetFileDef, packed.value, "an asset of the model")
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value
    ]
    paths = {
        asset.tensor_info.name: os.fsencode(folder / "assets" / asset.filename)
        for asset in definitions
    }
    return Assets(folder, paths)
