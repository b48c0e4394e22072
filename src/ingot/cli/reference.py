"""Runs a chosen function on TensorFlow itself, to compare answers and times."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ingot.api.functions import GraphFunction
from ingot.cli import output
from ingot.cli.models import Choice
from ingot.errors import Error
from ingot.tf.formats import files, schema
from ingot.tf.formats.saved_model import find_saved_model
from ingot.tf.graph import survey
from ingot.tf.graph.library import parse_tensor


def is_installed() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


@contextmanager
def _tensorflow() -> Iterator[Any]:
    """TensorFlow, with its logs quietened and its complaints made into ours."""
    if not is_installed():
        raise Error("this needs TensorFlow, which is not installed; try pip install tensorflow")
    with output.without_native_logs():
        import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    try:
        yield tf
    except (tf.errors.OpError, ValueError, TypeError, KeyError, RuntimeError) as error:
        reason = getattr(error, "message", str(error)).split("Detected at node")[0] or str(error)
        raise Error(f"TensorFlow fails: {reason.strip().expandtabs(2)[-2000:]}") from None


class Reference:
    """A TensorFlow session that holds a function's graph, with its variables as they were saved."""

    def __init__(self, choice: Choice, function: GraphFunction, is_clustered: bool = False) -> None:
        self._entry, self._scope = function.entry, ""
        with _tensorflow() as tf, tf.Graph().as_default():
            config = tf.compat.v1.ConfigProto(
                device_count={"GPU": 0},
                allow_soft_placement=True,
                intra_op_parallelism_threads=function.session.options.threads,
            )
            if is_clustered:
                optimiser = config.graph_options.optimizer_options
                optimiser.global_jit_level, optimiser.cpu_global_jit = optimiser.ON_2, True
            self._session = tf.compat.v1.Session(config=config)
            if not choice.is_saved_model:
                self._import(tf, function)
                self._assign(tf, function)
                return
            folder = find_saved_model(choice.path).parent
            tf.compat.v1.saved_model.load(self._session, _tags(choice), str(folder))
            if self._is_opened(function):
                self._import(tf, function)

    def _is_opened(self, function: GraphFunction) -> bool:
        """Whether the function's graph has nodes that the saved one keeps inside calls."""
        known = {op.name for op in self._session.graph.get_operations()}
        return any(node.name not in known for node in function.session.proto.node)

    def _import(self, tf: Any, function: GraphFunction) -> None:
        """Add what the function needs, on the variables and tables that the session has already."""
        entry, graph = function.entry, function.session.graph
        definition = tf.compat.v1.GraphDef.FromString(graph.proto.SerializeToString())
        shared = {
            tensor.name: tensor
            for op in self._session.graph.get_operations()
            if op.op_def.is_stateful and not op.inputs and op.name in graph.nodes
            for tensor in op.outputs
            if not op.type.endswith("Call")
        }
        roots = [*entry.fetches, *entry.targets, *entry.feeds, *shared]
        wanted = {node.name for node in survey.needed(graph, roots)}
        kept = [node for node in definition.node if node.name in wanted]
        del definition.node[:]
        definition.node.extend(kept)
        for node in definition.node:
            node.device = ""
            node.attr.pop("_class", None)
        tf.graph_util.import_graph_def(definition, shared, name="ingot")
        self._scope = "ingot/"

    def _assign(self, tf: Any, function: GraphFunction) -> None:
        ops = {op.name: op for op in self._session.graph.get_operations()}
        for name, value in function.variables.items():
            if op := ops.get(self._scope + name):
                (variable,) = op.outputs
                given = tf.compat.v1.placeholder(op.get_attr("dtype"))
                if variable.dtype == tf.resource:
                    assignment = tf.raw_ops.AssignVariableOp(resource=variable, value=given)
                else:
                    assignment = tf.raw_ops.Assign(ref=variable, value=given, validate_shape=False)
                self._session.run(assignment, {given: value})

    def _tensor(self, name: str) -> Any:
        return self._session.graph.get_tensor_by_name(
            self._scope + "{}:{}".format(*parse_tensor(name))
        )

    def can_fetch(self, name: str) -> bool:
        """Whether a tensor is an array that exists in every run."""
        tensor = self._tensor(name)
        is_array = tensor.dtype.name not in ("resource", "variant")
        return is_array and bool(self._session.graph.is_fetchable(tensor))

    def run(self, arrays: Sequence[np.ndarray], fetches: Sequence[str]) -> list[np.ndarray]:
        with _tensorflow():
            results, _ = self.bind(arrays, fetches)()
        return [np.asarray(x, object if isinstance(x, bytes) else None) for x in results]

    def bind(self, arrays: Sequence[np.ndarray], fetches: Sequence[str]) -> Callable[[], Any]:
        graph, entry = self._session.graph, self._entry
        targets = [graph.get_operation_by_name(self._scope + name) for name in entry.targets]
        feeds = dict(zip(map(self._tensor, entry.feeds), arrays))
        return functools.partial(
            self._session.run, (list(map(self._tensor, fetches)), targets), feeds
        )


def timed_call(
    choice: Choice, function: GraphFunction, arrays: Mapping[str, np.ndarray], uses_xla: bool
) -> Callable[[], Any]:
    """A call as TensorFlow's users would make it, which has been made once already."""
    with _tensorflow() as tf:
        if choice.is_saved_model and not choice.is_cut:
            with suppress(RuntimeError):  # These can be set only before TensorFlow's first op.
                threads = function.session.options.threads
                tf.config.threading.set_intra_op_parallelism_threads(threads)
                tf.config.set_visible_devices([], "GPU")
            call = _signature_call(tf, choice, arrays, uses_xla)
        else:
            reference = Reference(choice, function, is_clustered=uses_xla)
            call = reference.bind(list(arrays.values()), function.entry.fetches)
        call()
    return call


def _signature_call(
    tf: Any, choice: Choice, arrays: Mapping[str, np.ndarray], uses_xla: bool
) -> Callable[[], Any]:
    model = tf.saved_model.load(str(find_saved_model(choice.path).parent), _tags(choice))
    signature = model.signatures[choice.signature_among(list(model.signatures))]
    compiled = tf.function(signature, jit_compile=True) if uses_xla else signature
    tensors = {name: tf.constant(array) for name, array in arrays.items()}
    # The model is held too, since a signature does not keep its variables alive.
    return lambda: (model, [result.numpy() for result in compiled(**tensors).values()])


def _tags(choice: Choice) -> list[str]:
    """TensorFlow's loader needs them even where there is only one graph."""
    file = find_saved_model(choice.path)
    graphs = files.parse(schema.SavedModel, files.read_bytes(file), str(file)).meta_graphs
    return list(choice.tags or (graphs[0].meta_info_def.tags if len(graphs) == 1 else ["serve"]))
