"""XLA's dimension numbers, which the `Xla*` and `Uniform*` ops carry as serialised messages."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from ingot.errors import Error
from ingot.tf.formats.schema import add_message

_MESSAGES = {
    "ConvolutionDimensionNumbers": """7 input_batch_dimension int64,
        8 input_feature_dimension int64, 11 input_spatial_dimensions int64[],
        3 kernel_input_feature_dimension int64, 4 kernel_output_feature_dimension int64,
        6 kernel_spatial_dimensions int64[], 9 output_batch_dimension int64,
        10 output_feature_dimension int64, 12 output_spatial_dimensions int64[]""",
    "UniformConvolutionNumbers": """1 input_batch_dimension int64,
        2 input_feature_dimension int64, 3 input_spatial_dimensions int64[],
        4 kernel_input_feature_dimension int64, 5 kernel_output_feature_dimension int64,
        6 kernel_spatial_dimensions int64[], 7 output_batch_dimension int64,
        8 output_feature_dimension int64, 9 output_spatial_dimensions int64[]""",
    "DotDimensionNumbers": """1 lhs_contracting_dimensions int64[],
        2 rhs_contracting_dimensions int64[], 3 lhs_batch_dimensions int64[],
        4 rhs_batch_dimensions int64[]""",
    "GatherDimensionNumbers": """1 offset_dims int64[], 2 collapsed_slice_dims int64[],
        3 start_index_map int64[], 4 index_vector_dim int64, 5 operand_batching_dims int64[],
        6 start_indices_batching_dims int64[]""",
    "ScatterDimensionNumbers": """1 update_window_dims int64[], 2 inserted_window_dims int64[],
        3 scatter_dims_to_operand_dims int64[], 4 index_vector_dim int64,
        5 input_batching_dims int64[], 6 scatter_indices_batching_dims int64[]""",
}


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="xla.proto", package="xla", syntax="proto3")
    for name, fields in _MESSAGES.items():
        add_message(file, name, fields)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def parse(name: str, data: bytes) -> dict[str, Any]:
    """Every field of a message, by name."""
    descriptor = _pool().FindMessageTypeByName(f"xla.{name}")
    try:
        parsed = message_factory.GetMessageClass(descriptor).FromString(data)
    except message.DecodeError:
        raise Error(f"dimension_numbers is not a serialised {name}") from None
    return {field.name: getattr(parsed, field.name) for field in descriptor.fields}


def convolution_labels(name: str, data: bytes) -> tuple[str, str, str]:
    """Of the image, the kernel and the result, as in `b01f`."""
    numbers = parse(name, data)
    image, result = (_labels(numbers, x, b="batch", f="feature") for x in ("input", "output"))
    return image, _labels(numbers, "kernel", i="input_feature", o="output_feature"), result


def _labels(numbers: dict[str, Any], array: str, **roles: str) -> str:
    labels = {axis: str(at) for at, axis in enumerate(numbers[f"{array}_spatial_dimensions"])}
    labels |= {numbers[f"{array}_{role}_dimension"]: label for label, role in roles.items()}
    return "".join(labels.get(axis, "?") for axis in range(len(labels)))
