import importlib

import pytest

from ingot.tf.formats import schema

ROOTS = {
    "SavedModel": "core.protobuf.saved_model_pb2",
    "AssetFileDef": "core.protobuf.meta_graph_pb2",
    "VariableDef": "core.framework.variable_pb2",
    "BundleHeaderProto": "core.protobuf.tensor_bundle_pb2",
    "BundleEntryProto": "core.protobuf.tensor_bundle_pb2",
    "TrackableObjectGraph": "core.protobuf.trackable_object_graph_pb2",
    "CheckpointState": "python.training.checkpoint_state_pb2",
    "Config": "compiler.tf2xla.tf2xla_pb2",
    "Example": "core.example.example_pb2",
}


def wire_form(field):
    values = field.enum_type and {value.name: value.number for value in field.enum_type.values}
    return field.number, field.type, values, field.is_repeated, field.containing_oneof is not None


def test_every_field_has_tensorflows_number_and_type():
    pending = [
        (getattr(schema, name), getattr(importlib.import_module(f"tensorflow.{module}"), name))
        for name, module in ROOTS.items()
    ]
    pending = [(ours.DESCRIPTOR, theirs.DESCRIPTOR) for ours, theirs in pending]
    for ours, theirs in pending:
        for field in ours.fields:
            reference = theirs.fields_by_name[field.name]
            assert wire_form(field) == wire_form(reference), field.full_name
            if field.message_type and (field.message_type, reference.message_type) not in pending:
                pending.append((field.message_type, reference.message_type))
    declared = schema.POOL.FindFileByName("ingot.proto").message_types_by_name
    assert set(declared) <= {ours.name for ours, _ in pending}


def test_an_unknown_message_is_an_attribute_error():
    with pytest.raises(AttributeError):
        _ = schema.Nothing
