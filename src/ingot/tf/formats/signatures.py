"""The entry points of a SavedModel: its signatures, or else its saved functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ingot.tf.formats import schema, tensors
from ingot.tf.formats.restore import CALL_OPS
from ingot.tf.formats.schema import Proto


@dataclass(frozen=True)
class Port:
    """An input or output of a signature: a tensor of the graph, such as `node:0`."""

    tensor: str
    dtype: np.dtype | None
    shape: tensors.Shape
    default: np.ndarray | None = None


@dataclass(frozen=True)
class Signature:
    """Inputs and outputs by key. `targets` are nodes to run for their effect."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    targets: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    """The inputs in the order of the function behind a SignatureDef, if the file records that."""
    is_in_order: bool = False
    """Whether `inputs` are a saved function's positional parameters, as they stand."""


def unique_names(names: Iterable[str]) -> list[str]:
    """Return the names, with `_1`, `_2` and so on added to those that repeat."""
    wanted = list(names)
    taken, repeats, result = set(wanted), dict[str, int](), []
    for name in wanted:
        unique = name
        if name in repeats:
            while unique in taken:
                repeats[name] += 1
                unique = f"{name}_{repeats[name]}"
            taken.add(unique)
        repeats.setdefault(name, 0)
        result.append(unique)
    return result


def read_signature(proto: Proto) -> Signature:
    """Return a SignatureDef with its keys sorted, and a port for each part of a sparse tensor."""
    defaults = {key: tensors.decode_tensor(value) for key, value in proto.defaults.items()}
    inputs, outputs = (
        dict(port for key in sorted(infos) for port in _ports(key, infos[key], known.get(key)))
        for infos, known in ((proto.inputs, defaults), (proto.outputs, {}))
    )
    return Signature(inputs, outputs)


def _ports(key: str, info: Proto, default: np.ndarray | None) -> Iterator[tuple[str, Port]]:
    dtype = tensors.decode_dtype(info.dtype) if info.dtype else None
    match info.WhichOneof("encoding"):
        case "coo_sparse":
            parts, index = info.coo_sparse, np.dtype(np.int64)
            yield f"{key}_indices", Port(parts.indices_tensor_name, index, (None, None))
            yield f"{key}_values", Port(parts.values_tensor_name, dtype, (None,))
            yield f"{key}_dense_shape", Port(parts.dense_shape_tensor_name, index, (None,))
        case "composite_tensor":
            for position, component in enumerate(info.composite_tensor.components):
                yield from _ports(f"{key}_{position}", component, None)
        case _:
            has_shape = info.HasField("tensor_shape")
            shape = tensors.decode_shape(info.tensor_shape) if has_shape else None
            yield key, Port(info.name, dtype, shape, default)


def expose_functions(meta_graph: Proto, object_nodes: Mapping[int, str]) -> dict[str, Signature]:
    """Add a call of each saved function to the graph, and return them by their attribute paths.

    `object_nodes` gives the node for each restored object, by its position in the object graph.
    A function that was traced more than once appears as `path.trace_0`, `path.trace_1` and so on.
    """
    graph, objects = meta_graph.graph_def, meta_graph.object_graph_def
    functions = {function.signature.name: function for function in graph.library.function}
    captures = captured_tensors(meta_graph) | dict(object_nodes)
    signatures = {}
    for path, saved in _public_objects(objects):
        traces = list(saved.function.concrete_functions)
        if saved.HasField("bare_concrete_function"):
            traces = [saved.bare_concrete_function.concrete_function_name]
        for position, trace in enumerate(traces):
            concrete = objects.concrete_functions[trace]
            if trace in functions and all(bound in captures for bound in concrete.bound_inputs):
                name = path if len(traces) == 1 else f"{path}.trace_{position}"
                captured = [captures[bound] for bound in concrete.bound_inputs]
                signatures[name] = _add_call(graph, name, functions[trace], concrete, captured)
    return signatures


def _public_objects(objects: Proto) -> Iterator[tuple[str, Proto]]:
    """Yield each object once, under its shortest path from the root."""
    pending, seen = [("", 0)] if objects.nodes else [], {0}
    for path, position in pending:
        saved = objects.nodes[position]
        yield path, saved
        # A function's children are its traces. The bound on paths keeps their total size linear.
        if saved.HasField("function") or len(path) > 1000:
            continue
        for child in saved.children:
            public = child.local_name == "__call__" or not child.local_name.startswith("_")
            if public and child.node_id not in seen and 0 <= child.node_id < len(objects.nodes):
                seen.add(child.node_id)
                pending.append((f"{path}.{child.local_name}".lstrip("."), child.node_id))


def captured_tensors(meta_graph: Proto) -> dict[int, str]:
    """Return the tensors of the graph that stand for constants, assets and resources."""
    objects, captures = meta_graph.object_graph_def, {}
    assets = dict(enumerate(meta_graph.asset_file_def))
    for position, saved in enumerate(objects.nodes):
        if saved.HasField("constant"):
            captures[position] = saved.constant.operation
        elif saved.HasField("asset") and saved.asset.asset_file_def_index in assets:
            captures[position] = assets[saved.asset.asset_file_def_index].tensor_info.name
    # Nothing names a resource's node, but a call that uses the resource passes it.
    for node in meta_graph.graph_def.node:
        if node.op in CALL_OPS and node.attr["f"].func.name in objects.concrete_functions:
            bound = objects.concrete_functions[node.attr["f"].func.name].bound_inputs
            inputs = [name for name in node.input if not name.startswith("^")]
            captures.update(zip(reversed(bound), reversed(inputs)))
    return captures


def _add_call(
    graph: Proto, name: str, function: Proto, concrete: Proto, captured: list[str]
) -> Signature:
    definition = function.signature
    scope = f"saved_function/{name.replace(':', '_')}"
    arguments = definition.input_arg[: max(len(definition.input_arg) - len(captured), 0)]
    inputs = {}
    for key, argument, shape in _describe(arguments, concrete.canonicalized_input_signature):
        node = graph.node.add(name=f"{scope}/{argument.name}", op="Placeholder")
        node.attr["dtype"].type = argument.type
        node.attr["shape"].shape.CopyFrom(shape)
        inputs[key] = _port(f"{node.name}:0", argument, shape)

    operands = [port.tensor for port in inputs.values()] + captured
    call = graph.node.add(name=scope, op="StatefulPartitionedCall", input=operands)
    call.attr["f"].func.name = definition.name
    call.attr["Tin"].list.type.extend(argument.type for argument in definition.input_arg)
    call.attr["Tout"].list.type.extend(result.type for result in definition.output_arg)
    results = _describe(definition.output_arg, concrete.output_signature, numbered="output")
    outputs = {
        key: _port(f"{scope}:{position}", result, shape)
        for position, (key, result, shape) in enumerate(results)
    }
    is_in_order = has_positions(concrete.canonicalized_input_signature)
    return Signature(inputs, outputs, targets=(scope,), is_in_order=is_in_order)


def _port(tensor: str, argument: Proto, shape: Proto) -> Port:
    return Port(tensor, tensors.decode_dtype(argument.type), tensors.decode_shape(shape))


def _describe(
    arguments: Proto, structure: Proto, numbered: str = ""
) -> Iterator[tuple[str, Proto, Proto]]:
    """Yield a key, the ArgDef and a TensorShapeProto for each argument or result of a function."""
    leaves = flatten(structure)
    specs = [(key, x.tensor_spec_value) for key, x in leaves if x.HasField("tensor_spec_value")]
    if len(specs) != len(arguments):  # as where a ragged tensor stands for several
        unknown = schema.TensorSpecProto(shape={"unknown_rank": True})
        specs = [("", unknown)] * len(arguments)
    keys = [
        key or (f"{numbered}_{position}" if numbered else spec.name or argument.name)
        for position, ((key, spec), argument) in enumerate(zip(specs, arguments))
    ]
    return zip(unique_names(keys), arguments, (spec.shape for _, spec in specs))


def has_positions(structure: Proto) -> bool:
    """Whether its specs are in an order that their author chose, and not sorted by key."""
    match structure.WhichOneof("kind"):
        case "list_value" | "tuple_value" as kind:
            return all(map(has_positions, getattr(structure, kind).values))
        case "named_tuple_value":
            return all(has_positions(pair.value) for pair in structure.named_tuple_value.values)
        case "dict_value":
            return not any(flatten(structure))
    return True


def flatten(structure: Proto, key: str = "") -> Iterator[tuple[str, Proto]]:
    """Yield each value that is a spec in the order of `tf.nest`, with the nearest key above it."""
    match structure.WhichOneof("kind"):
        case "tensor_spec_value" | "type_spec_value":
            yield key, structure
        case "list_value" | "tuple_value" as kind:
            for value in getattr(structure, kind).values:
                yield from flatten(value, key)
        case "dict_value":
            for name in sorted(structure.dict_value.fields):
                yield from flatten(structure.dict_value.fields[name], name)
        case "named_tuple_value":
            for pair in structure.named_tuple_value.values:
                yield from flatten(pair.value, pair.key)
