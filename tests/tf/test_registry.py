from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from tensorflow.compiler.tf2xla.ops import gen_xla_ops  # noqa: F401  (registers the Xla ops)
from tensorflow.python.framework import op_def_registry

from ingot.tf.formats import schema
from ingot.tf.graph.nodes import Node
from ingot.tf.registry import Kernel, kernel, kernels

TEXT_FAMILIES = ("segmenting", "sentencepiece", "wordpiece")


def is_list(argument):
    return bool(argument.number_attr or argument.type_list_attr)


def input_faults(declared, definition):
    lists = [is_list(argument) for argument in definition.input_arg]
    ours = [parameter.is_list for parameter in declared.inputs]
    required = sum(not parameter.is_optional for parameter in declared.inputs)
    # A list may stand for several of TensorFlow's arguments, if the kernel splits it itself.
    fits = any(ours) if any(lists) else any(ours) or required <= len(lists) <= len(ours)
    if not fits:
        yield f"takes the inputs {[argument.name for argument in definition.input_arg]}"


def output_faults(declared, definition):
    """Each list but the last must be marked, with an attribute that could count it."""
    outputs, attributes = definition.output_arg, {x.name for x in definition.attr}
    wanted = [(x.name, is_list(x) and x is not outputs[-1]) for x in outputs]
    marked = [name.removesuffix("]").partition("[") for name in declared.outputs]
    ours = [(name, by in attributes and name != marked[-1][0]) for name, _, by in marked]
    if ours != wanted and (ours or len(wanted) > 1):
        yield f"has the outputs {wanted}, not {ours}"


def attribute_faults(declared, definition):
    theirs = {attribute.name: attribute for attribute in definition.attr}
    for name, attribute in declared.attributes.items():
        if name not in theirs:
            if attribute.is_required:
                yield f"has no attribute {name}"
        elif theirs[name].HasField("default_value"):
            proto = schema.AttrValue.FromString(theirs[name].default_value.SerializeToString())
            wanted = decoded(declared, name, proto)
            if attribute.is_required or not is_same(attribute.default, wanted):
                yield f"gives {name} the default {wanted!r}"


def decoded(declared, name, proto):
    only = Kernel(declared.implementation)
    only.attributes = {name: declared.attributes[name]}
    return Node("", "", protos={name: proto}).attributes_for(only)[name]


def is_same(ours, theirs):
    if isinstance(theirs, float) and isinstance(ours, float | int):
        return np.float32(ours) == np.float32(theirs)
    return ours == theirs


def test_every_kernel_is_declared_as_tensorflow_defines_its_op():
    if find_spec("tensorflow_text"):
        import_module("tensorflow_text")
    faults = []
    for op, plain in kernels().items():
        definition = op_def_registry.get(op)
        if definition is None:
            is_of_text = plain.implementation.__module__.endswith(TEXT_FAMILIES)
            is_expected = op == "_HostIteration" or (
                is_of_text and not find_spec("tensorflow_text")
            )
            faults += [f"{op} is not an op"] * (not is_expected)
            continue
        found = list(output_faults(plain, definition))
        for declared in [plain, *plain.overloads.values()]:
            found += [*input_faults(declared, definition), *attribute_faults(declared, definition)]
        faults += [f"{op} {fault}" for fault in found]
    assert not faults, "\n".join(faults)


def test_an_op_cannot_have_two_kernels():
    kernels()
    with pytest.raises(ValueError, match="Identity has a kernel already"):
        kernel("Identity")(lambda x: x)
