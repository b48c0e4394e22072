"""The protobuf messages of TensorFlow's files, as far as ingot reads them.

They live in a private pool, so that ingot and TensorFlow can be imported together. Field names and
numbers are TensorFlow's. Fields that are left out are skipped when a file is parsed.
"""

from typing import Any, TypeAlias

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

Proto: TypeAlias = Any
"""A message. Its class is made at run time, so the type checker cannot know its fields."""

_Field = descriptor_pb2.FieldDescriptorProto

# Each type's position is its number. A reference to a type is numbered REFERENCE_OFFSET higher.
DATA_TYPES = (
    *("INVALID", "FLOAT", "DOUBLE", "INT32", "UINT8", "INT16", "INT8", "STRING", "COMPLEX64"),
    *("INT64", "BOOL", "QINT8", "QUINT8", "QINT32", "BFLOAT16", "QINT16", "QUINT16", "UINT16"),
    *("COMPLEX128", "HALF", "RESOURCE", "VARIANT", "UINT32", "UINT64", "FLOAT8_E5M2"),
    *("FLOAT8_E4M3FN", "FLOAT8_E4M3FNUZ", "FLOAT8_E4M3B11FNUZ", "FLOAT8_E5M2FNUZ", "INT4"),
    *("UINT4", "INT2", "UINT2", "FLOAT4_E2M1FN"),
)
REFERENCE_OFFSET = 100

_SPEC_CLASSES = """SPARSE_TENSOR INDEXED_SLICES RAGGED_TENSOR TENSOR_ARRAY DATA_DATASET
    DATA_ITERATOR OPTIONAL PER_REPLICA VARIABLE ROW_PARTITION"""
# The text form gives values by name, so an integer field cannot stand in for one of these.
_ENUMS = {
    "DataType": {
        **{f"DT_{name}": at for at, name in enumerate(DATA_TYPES)},
        **{f"DT_{name}_REF": at for at, name in enumerate(DATA_TYPES[1:], REFERENCE_OFFSET + 1)},
    },
    "TypeSpecClass": {
        "UNKNOWN": 0,
        **{f"{name}_SPEC": at for at, name in enumerate(_SPEC_CLASSES.split(), 1)},
        "REGISTERED_TYPE_SPEC": 12,
        "EXTENSION_TYPE_SPEC": 13,
    },
    "Endianness": {"LITTLE": 0, "BIG": 1},
}

# A field is "number name type". The type is a scalar or a message, `T[]` where it repeats, or
# `K->V` for a map. A fourth word names the oneof that the field belongs to.
_MESSAGES = {
    # Tensors
    "TensorShapeProto": "2 dim Dimension[], 3 unknown_rank bool",
    "Dimension": "1 size int64, 2 name string",
    "TensorProto": """1 dtype DataType, 2 tensor_shape TensorShapeProto, 3 version_number int32,
        4 tensor_content bytes, 5 float_val float[], 6 double_val double[], 7 int_val int32[],
        8 string_val bytes[], 9 scomplex_val float[], 10 int64_val int64[], 11 bool_val bool[],
        12 dcomplex_val double[], 13 half_val int32[], 15 variant_val VariantTensorDataProto[],
        16 uint32_val uint32[], 17 uint64_val uint64[], 18 float8_val bytes""",
    "VariantTensorDataProto": "1 type_name string, 2 metadata bytes, 3 tensors TensorProto[]",
    # Graphs and functions
    "GraphDef": "1 node NodeDef[], 2 library FunctionDefLibrary, 4 versions VersionDef",
    "VersionDef": "1 producer int32, 2 min_consumer int32",
    "NodeDef": """1 name string, 2 op string, 3 input string[], 4 device string,
        5 attr string->AttrValue""",
    "AttrValue": """1 list AttrList value, 2 s bytes value, 3 i int64 value, 4 f float value,
        5 b bool value, 6 type DataType value, 7 shape TensorShapeProto value,
        8 tensor TensorProto value, 9 placeholder string value, 10 func NameAttrList value""",
    "AttrList": """2 s bytes[], 3 i int64[], 4 f float[], 5 b bool[], 6 type DataType[],
        7 shape TensorShapeProto[], 8 tensor TensorProto[], 9 func NameAttrList[]""",
    "NameAttrList": "1 name string, 2 attr string->AttrValue",
    "FunctionDefLibrary": "1 function FunctionDef[], 2 gradient GradientDef[]",
    "GradientDef": "1 function_name string, 2 gradient_func string",
    "FunctionDef": """1 signature OpDef, 3 node_def NodeDef[], 4 ret string->string,
        5 attr string->AttrValue, 6 control_ret string->string, 7 arg_attr uint32->ArgAttrs""",
    "ArgAttrs": "1 attr string->AttrValue",
    "OpDef": """1 name string, 2 input_arg ArgDef[], 3 output_arg ArgDef[], 4 attr AttrDef[],
        17 is_stateful bool, 20 control_output string[]""",
    "ArgDef": """1 name string, 3 type DataType, 4 type_attr string, 5 number_attr string,
        6 type_list_attr string, 7 handle_data DtypeAndShape[], 16 is_ref bool""",
    "DtypeAndShape": "1 dtype DataType, 2 shape TensorShapeProto",
    "AttrDef": "1 name string, 2 type string, 3 default_value AttrValue",
    # MetaGraphs and SavedModels
    "SavedModel": "1 saved_model_schema_version int64, 2 meta_graphs MetaGraphDef[]",
    "MetaGraphDef": """1 meta_info_def MetaInfoDef, 2 graph_def GraphDef, 3 saver_def SaverDef,
        4 collection_def string->CollectionDef, 5 signature_def string->SignatureDef,
        6 asset_file_def AssetFileDef[], 7 object_graph_def SavedObjectGraph""",
    "MetaInfoDef": "4 tags string[], 5 tensorflow_version string",
    "SaverDef": """1 filename_tensor_name string, 2 save_tensor_name string,
        3 restore_op_name string""",
    "CollectionDef": """1 node_list NodeList kind, 2 bytes_list BytesList kind,
        5 any_list AnyList kind""",
    "NodeList": "1 value string[]",
    "AnyList": "1 value Any[]",
    "SignatureDef": """1 inputs string->TensorInfo, 2 outputs string->TensorInfo,
        3 method_name string, 4 defaults string->TensorProto""",
    "TensorInfo": """1 name string encoding, 4 coo_sparse CooSparse encoding,
        5 composite_tensor CompositeTensor encoding, 2 dtype DataType,
        3 tensor_shape TensorShapeProto""",
    "CooSparse": """1 values_tensor_name string, 2 indices_tensor_name string,
        3 dense_shape_tensor_name string""",
    "CompositeTensor": "2 components TensorInfo[]",
    "AssetFileDef": "1 tensor_info TensorInfo, 2 filename string",
    "VariableDef": """1 variable_name string, 2 initializer_name string, 3 snapshot_name string,
        4 save_slice_info_def SaveSliceInfoDef, 5 is_resource bool, 6 initial_value_name string""",
    "SaveSliceInfoDef": """1 full_name string, 2 full_shape int64[], 3 var_offset int64[],
        4 var_shape int64[]""",
    # The Python objects of a TensorFlow 2 model
    "SavedObjectGraph": """1 nodes SavedObject[],
        2 concrete_functions string->SavedConcreteFunction""",
    "SavedObject": """1 children ObjectReference[], 3 slot_variables SlotVariableReference[],
        5 asset SavedAsset kind, 6 function SavedFunction kind, 7 variable SavedVariable kind,
        8 bare_concrete_function SavedBareConcreteFunction kind, 9 constant SavedConstant kind,
        10 resource SavedResource kind""",
    "ObjectReference": "1 node_id int32, 2 local_name string",
    "SlotVariableReference": """1 original_variable_node_id int32, 2 slot_name string,
        3 slot_variable_node_id int32""",
    "SavedAsset": "1 asset_file_def_index int32",
    "SavedFunction": "1 concrete_functions string[]",
    "SavedVariable": "1 dtype DataType, 2 shape TensorShapeProto, 6 name string",
    "SavedBareConcreteFunction": "1 concrete_function_name string, 2 argument_keywords string[]",
    "SavedConstant": "1 operation string",
    "SavedResource": "1 device string",
    "SavedConcreteFunction": """2 bound_inputs int32[],
        3 canonicalized_input_signature StructuredValue, 4 output_signature StructuredValue""",
    "StructuredValue": """33 tensor_spec_value TensorSpecProto kind,
        34 type_spec_value TypeSpecProto kind,
        51 list_value StructuredList kind, 52 tuple_value StructuredList kind,
        53 dict_value DictValue kind, 54 named_tuple_value NamedTupleValue kind""",
    "TensorSpecProto": "1 name string, 2 shape TensorShapeProto, 3 dtype DataType",
    "TypeSpecProto": "1 type_spec_class TypeSpecClass, 4 num_flat_components int32",
    "StructuredList": "1 values StructuredValue[]",
    "DictValue": "1 fields string->StructuredValue",
    "NamedTupleValue": "2 values PairValue[]",
    "PairValue": "1 key string, 2 value StructuredValue",
    # Checkpoints
    "BundleHeaderProto": "1 num_shards int32, 2 endianness Endianness",
    "BundleEntryProto": """1 dtype DataType, 2 shape TensorShapeProto, 3 shard_id int32,
        4 offset int64, 5 size int64, 6 crc32c fixed32, 7 slices TensorSliceProto[]""",
    "TensorSliceProto": "1 extent Extent[]",
    "Extent": "1 start int64, 2 length int64 has_length",
    "CheckpointState": "1 model_checkpoint_path string",
    "TrackableObjectGraph": "1 nodes TrackableObject[]",
    "TrackableObject": """1 children ObjectReference[], 2 attributes SerializedTensor[],
        3 slot_variables SlotVariableReference[]""",
    "SerializedTensor": "1 name string, 2 full_name string, 3 checkpoint_key string",
    # tfcompile's configuration
    "Config": "1 feed Feed[], 2 fetch Fetch[], 3 variable Variable[]",
    "TensorId": "1 node_name string, 2 output_index int64",
    "Feed": "1 id TensorId, 2 shape TensorShapeProto, 3 name string, 4 type DataType",
    "Fetch": "1 id TensorId, 2 name string, 3 shape TensorShapeProto, 4 type DataType",
    "Variable": """1 node_name string, 2 name string, 3 shape TensorShapeProto, 4 type DataType,
        5 readonly bool""",
    # tf.Example
    "Feature": """1 bytes_list BytesList kind, 2 float_list FloatList kind,
        3 int64_list Int64List kind""",
    "BytesList": "1 value bytes[]",
    "FloatList": "1 value float[]",
    "Int64List": "1 value int64[]",
}

# TensorFlow takes any bytes as a feature's key. Only proto2 lets a string be other than UTF-8.
_PROTO2_MESSAGES = {"Example": "1 features Features", "Features": "1 feature string->Feature"}


def _add_field(message: Any, number: int, name: str, type_name: str) -> Any:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if "->" in type_name:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        key, value = type_name.split("->")
        _add_field(entry, 1, "key", key)
        _add_field(entry, 2, "value", value)
        type_name = f"{message.name}.{entry.name}[]"
    if type_name.endswith("[]"):
        field.label = _Field.LABEL_REPEATED
        type_name = type_name.removesuffix("[]")
    if type_name.islower():
        field.type = getattr(_Field, f"TYPE_{type_name.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if type_name in _ENUMS else _Field.TYPE_MESSAGE
        package = "google.protobuf" if type_name == "Any" else "tensorflow"
        field.type_name = f".{package}.{type_name}"
    return field


def add_message(file: Any, name: str, fields: str) -> None:
    message = file.message_type.add(name=name)
    for declaration in fields.split(","):
        number, field_name, type_name, *oneof = declaration.split()
        field = _add_field(message, int(number), field_name, type_name)
        if oneof:
            # No message has more than one oneof.
            if not message.oneof_decl:
                message.oneof_decl.add(name=oneof[0])
            field.oneof_index = 0


def _build_pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(
        name="ingot.proto",
        package="tensorflow",
        syntax="proto3",
        dependency=[any_pb2.DESCRIPTOR.name],
    )
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for value, number in values.items():
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        add_message(file, name, fields)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    lenient = descriptor_pb2.FileDescriptorProto(
        name="example.proto", package="tensorflow", dependency=[file.name]
    )
    for name, fields in _PROTO2_MESSAGES.items():
        add_message(lenient, name, fields)
    pool.AddSerializedFile(lenient.SerializeToString())
    return pool


POOL = _build_pool()


def __getattr__(name: str) -> Any:
    """Return the class of a message, as in `schema.GraphDef`, making it on first use."""
    if name not in _MESSAGES | _PROTO2_MESSAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"tensorflow.{name}"))
