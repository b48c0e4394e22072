"""Gathers what `ingot inspect` shows, as plain data."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ingot.api.functions import GraphFunction
from ingot.api.generalising import Signature
from ingot.api.graphs import load_graph
from ingot.api.models import Model
from ingot.api.variables import MissingName
from ingot.cli import inputs, output
from ingot.cli.generality import describe_open_sizes
from ingot.cli.models import Choice
from ingot.errors import Error, UnsupportedError
from ingot.runtime.options import Options
from ingot.tf.formats import tensors
from ingot.tf.formats.graph_def import read_meta_graph
from ingot.tf.formats.restore import VARIABLE_OPS, node_name
from ingot.tf.formats.saved_model import read_saved_model
from ingot.tf.graph import cutting, declarations, survey
from ingot.tf.graph.library import Graph

_LEAST_WEIGHT = 16
"""A constant with fewer elements is more likely to be a shape or an axis."""
_TRIAL_SIZES = ((64, 96, 128), (64,), (256,), (16,), (16_000,))
"""What open sizes are taken to be, by axis, until the model accepts them."""


def inspect(choice: Choice, shapes: Sequence[str], step: Callable[[str], None]) -> dict[str, Any]:
    if not choice.is_saved_model:
        return _inspect_graph(choice, shapes)
    saved = read_saved_model(choice.path, choice.tags or None)
    values = saved.state.variables
    weights = {
        x: _weight(values[y].dtype, values[y].shape) for x, y in saved.variable_names.items()
    }
    names = list(saved.signatures)
    if choice.signature or choice.is_cut or shapes:
        names = [choice.signature_among(names)]
        if names[0] not in saved.signatures:
            raise MissingName("signature", names[0], saved.signatures)

    # It is made on demand, since an init op that cannot run must not hide the rest.
    model = functools.cache(lambda: Model(saved, Options(choice.threads, choice.cpu)))
    signatures = {}
    for name in names:
        step(f"Translating {name}")
        signature = saved.signatures[name]
        if choice.is_cut:
            function = choice.function_of(model(), name)
            entry, graph = function.entry, function.session.graph
            feeds = dict(zip((port.name for port in function.inputs), entry.feeds))
            found = _describe(graph, feeds, dict(zip(function.outputs or (), entry.fetches)))
        else:
            sides = {"inputs": signature.inputs, "outputs": signature.outputs}
            ends = ({key: port.tensor for key, port in side.items()} for side in sides.values())
            found = _describe(Graph(saved.graph, {}), *ends)
            for side, ports in sides.items():
                found[side] = {key: _port(x.tensor, x.dtype, x.shape) for key, x in ports.items()}
        for port in found["inputs"].values():
            if part := saved.parts.get(node_name(port["tensor"])):
                port["note"] = part
        load = functools.partial(lambda name: choice.function_of(model(), name), name)
        signatures[name] = found | _verdict(load, shapes)
    return {"signatures": signatures, "weights": weights | _constants(Graph(saved.graph, {}))}


def _inspect_graph(choice: Choice, shapes: Sequence[str]) -> dict[str, Any]:
    source, feeds, fetches = choice.graph_ends()
    graph = Graph(read_meta_graph(source).graph_def, {})
    found = _describe(graph, dict(zip(feeds, feeds)), dict(zip(fetches, fetches)))
    load = functools.partial(load_graph, source, feeds, fetches, checkpoint=choice.checkpoint)
    weights = {
        node.name: _weight(*declarations.variable(graph, node.name)[1:])
        for node in graph.proto.node
        if node.op in VARIABLE_OPS
    }
    signatures = {choice.path.name: found | _verdict(load, shapes)}
    return {"signatures": signatures, "weights": weights | _constants(graph)}


def _describe(graph: Graph, feeds: Mapping[str, str], fetches: Mapping[str, str]) -> dict[str, Any]:
    nodes = cutting.with_callees(graph, survey.needed(graph, fetches.values(), feeds.values()))
    random = survey.random_nodes(graph, feeds.values(), fetches.values())
    return {
        "inputs": {key: _port(x, *declarations.tensor(graph, x)) for key, x in feeds.items()},
        "outputs": {key: _port(x, *declarations.tensor(graph, x)) for key, x in fetches.items()},
        "ops": dict(Counter(node.op for node in nodes).most_common()),
        "random_nodes": [node.name for node in random],
    }


def _port(tensor: str, dtype: np.dtype | None, shape: tensors.Shape) -> dict[str, Any]:
    return {"tensor": tensor, **_typed(dtype, shape)}


def _typed(dtype: np.dtype | None, shape: tensors.Shape) -> dict[str, Any]:
    type = output.tensor_type(dtype, shape)
    return {"type": type, "dtype": output.type_name(dtype), "shape": shape}


def _weight(dtype: np.dtype | None, shape: tensors.Shape) -> dict[str, Any]:
    count = math.prod(size or 0 for size in shape or ())
    return _typed(dtype, shape) | {"bytes": 0 if dtype is None else count * dtype.itemsize}


def _constants(graph: Graph) -> dict[str, Any]:
    """The weights of a frozen graph."""
    found = {}
    for node in graph.proto.node:
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            shape = tensors.decode_static_shape(tensor.tensor_shape)
            if math.prod(shape) >= _LEAST_WEIGHT and tensor.tensor_content:
                found[node.name] = _weight(tensors.decode_dtype(tensor.dtype), shape)
    return found


def _verdict(load: Callable[[], GraphFunction], shapes: Sequence[str]) -> dict[str, Any]:
    try:
        function = load()
        _ = function.entry.body
    except Error as error:
        return _refusal(error, "")
    given, ports = inputs.read_shapes(function.inputs, shapes), function.inputs
    try:
        return _verdict_for(function, inputs.complete(ports, {}, given))
    except Error as error:
        if given.keys() >= {port.name for port in ports}:
            raise
        advice = f"Every op is supported. To go further: {error}."
    for sizes in _TRIAL_SIZES if all(x.shape is not None or x.name in given for x in ports) else ():
        with suppress(Error):
            verdict = _verdict_for(function, inputs.complete(ports, {}, given, sizes))
            if verdict["status"] in ("compiles", "staged"):
                return verdict
    return {"status": "supported", "verdict": advice}


def _verdict_for(function: GraphFunction, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    sizes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
    context = f" for {sizes}" if 0 < len(arrays) <= 3 else ""
    try:
        translation = function.entry.staged_code(Signature.of([*arrays.values()])).probe()
    except Error as error:
        return _refusal(error, context)
    found: dict[str, Any] = {"open_sizes": describe_open_sizes(function, [*arrays.values()])}
    if translation is None:
        return found | {
            "status": "staged",
            "verdict": "Every op is supported. It runs in stages, because it has strings or sizes"
            " that depend on values.",
        }
    return found | {"status": "compiles", "verdict": f"It compiles to one program{context}."}


def _refusal(error: Error, context: str) -> dict[str, str]:
    status = "unsupported" if isinstance(error, UnsupportedError) else "invalid"
    return {"status": status, "verdict": f"It does not compile{context}: {error}"}
