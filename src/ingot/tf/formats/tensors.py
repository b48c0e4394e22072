"""TensorFlow's types, shapes, tensors and attributes as NumPy and Python values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot import allocation
from ingot.errors import Error, UnsupportedError
from ingot.tf.formats import schema
from ingot.tf.formats.schema import Proto

Shape = tuple[int | None, ...] | None
"""Sizes, with None for one that is unknown; or None where the rank is unknown too."""

STRING = np.dtype(object)
"""Tensors of strings are arrays of `bytes` objects."""

RESOURCE = np.dtype([("resource", np.uint8)])
VARIANT = np.dtype([("variant", np.uint8)])

MAX_RANK = 64  # NumPy's limit
MAX_MESSAGE_BYTES = 2**31  # protobuf's limit

# Each type's NumPy form, and the field of a TensorProto that lists its elements. A quantised type
# is the integer that stores it, and a type of ml_dtypes is given by its name.
_TYPES: dict[str, tuple[Any, str | None]] = {
    "BOOL": (np.bool_, "bool_val"),
    "INT8": (np.int8, "int_val"),
    "INT16": (np.int16, "int_val"),
    "INT32": (np.int32, "int_val"),
    "INT64": (np.int64, "int64_val"),
    "UINT8": (np.uint8, "int_val"),
    "UINT16": (np.uint16, "int_val"),
    "UINT32": (np.uint32, "uint32_val"),
    "UINT64": (np.uint64, "uint64_val"),
    "QINT8": (np.int8, "int_val"),
    "QINT16": (np.int16, "int_val"),
    "QINT32": (np.int32, "int_val"),
    "QUINT8": (np.uint8, "int_val"),
    "QUINT16": (np.uint16, "int_val"),
    "INT2": ("int2", "int_val"),
    "INT4": ("int4", "int_val"),
    "UINT2": ("uint2", "int_val"),
    "UINT4": ("uint4", "int_val"),
    "HALF": (np.float16, "half_val"),
    "BFLOAT16": ("bfloat16", "half_val"),
    "FLOAT": (np.float32, "float_val"),
    "DOUBLE": (np.float64, "double_val"),
    "COMPLEX64": (np.complex64, "scomplex_val"),
    "COMPLEX128": (np.complex128, "dcomplex_val"),
    "FLOAT4_E2M1FN": ("float4_e2m1fn", "float8_val"),
    "FLOAT8_E4M3B11FNUZ": ("float8_e4m3b11fnuz", "float8_val"),
    "FLOAT8_E4M3FN": ("float8_e4m3fn", "float8_val"),
    "FLOAT8_E4M3FNUZ": ("float8_e4m3fnuz", "float8_val"),
    "FLOAT8_E5M2": ("float8_e5m2", "float8_val"),
    "FLOAT8_E5M2FNUZ": ("float8_e5m2fnuz", "float8_val"),
    "STRING": (STRING, "string_val"),
    "RESOURCE": (RESOURCE, None),
    "VARIANT": (VARIANT, None),
}


def type_name(data_type: int) -> str:
    """Return a DataType's name as in `schema.DATA_TYPES`; a reference gives its target's."""
    number = data_type
    if number > schema.REFERENCE_OFFSET:
        number -= schema.REFERENCE_OFFSET
    if not 0 < number < len(schema.DATA_TYPES):
        raise Error(f"{data_type} is not the number of a TensorFlow element type")
    return schema.DATA_TYPES[number]


def decode_dtype(data_type: int) -> np.dtype:
    """Return the NumPy type for a DataType. STRING, RESOURCE and VARIANT stand for theirs."""
    form = _TYPES[type_name(data_type)][0]
    if isinstance(form, str):
        import ml_dtypes  # Slow to import, and few models need it.

        form = getattr(ml_dtypes, form)
    return np.dtype(form)


def decode_shape(proto: Proto) -> Shape:
    """Return the sizes in a TensorShapeProto."""
    if proto.unknown_rank:
        return None
    if len(proto.dim) > MAX_RANK:
        raise Error(f"a shape has {len(proto.dim)} dimensions, and the limit is {MAX_RANK}")
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def decode_static_shape(proto: Proto) -> tuple[int, ...]:
    """Return the sizes in the TensorShapeProto of stored data, where all must be known."""
    shape = decode_shape(proto)
    sizes = tuple(size for size in shape or () if size is not None)
    if sizes != shape:
        raise Error(f"a stored tensor's shape must be fully known, but it is {shape}")
    # The widest element takes 16 bytes, and NumPy counts bytes even in an empty array.
    if math.prod(size for size in sizes if size) >= 2**59:
        raise Error(f"a tensor of shape {list(sizes)} is too large")
    return sizes


def decode_tensor(proto: Proto) -> np.ndarray:
    """Return the value of a TensorProto, not to be written.

    Where one element fills the tensor, the result is a broadcast view that takes no memory.
    """
    dtype, shape = decode_dtype(proto.dtype), decode_static_shape(proto.tensor_shape)
    field = _TYPES[type_name(proto.dtype)][1]
    if field is None:
        raise UnsupportedError(f"constants of type {type_name(proto.dtype).lower()} are not read")
    count = math.prod(shape)
    if content := proto.tensor_content:
        return _decode_content(content, dtype, count).reshape(shape)

    listed = _decode_listed(getattr(proto, field), field, dtype)
    if len(listed) >= count:
        return listed[:count].reshape(shape)
    if len(listed) == 0:
        listed = np.full(1, b"" if dtype == STRING else 0, dtype)
    if len(listed) == 1:
        return np.broadcast_to(listed.reshape(()), shape)
    # A writer may drop a run of equal elements from the end.
    if count * dtype.itemsize > MAX_MESSAGE_BYTES:
        raise Error(f"a constant of shape {list(shape)} is over a graph's limit of 2 GiB")
    filled = allocate(shape, dtype).reshape(-1)
    filled[: len(listed)] = listed
    filled[len(listed) :] = listed[-1:]
    return filled.reshape(shape)


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line."""
    try:
        if dtype == STRING:
            return np.empty(shape, dtype)
        return allocation.allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    except (Error, MemoryError):
        raise Error(f"there is no memory for a tensor of shape {list(shape)}") from None


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the base-128 integer at `position`, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise Error("a stored integer is cut short")


def read_lengths(data: bytes, count: int) -> tuple[list[int], int]:
    """Return the lengths that open a stored tensor of strings, and the position after them."""
    lengths, position = [], 0
    for _ in range(count):
        length, position = read_varint(data, position)
        lengths.append(length)
    return lengths, position


def split_strings(data: bytes, lengths: list[int]) -> np.ndarray:
    """Cut `data` into a vector of strings."""
    if sum(lengths) != len(data):
        raise Error(f"strings of {sum(lengths)} bytes in all are stored in {len(data)} bytes")
    strings, position = np.empty(len(lengths), STRING), 0
    for index, length in enumerate(lengths):
        strings[index] = data[position : position + length]
        position += length
    return strings


def _decode_content(content: bytes, dtype: np.dtype, count: int) -> np.ndarray:
    if dtype == STRING:
        lengths, position = read_lengths(content, count)
        return split_strings(content[position:], lengths)
    if len(content) != count * dtype.itemsize:
        raise Error(f"a tensor of {count} {dtype} elements is stored in {len(content)} bytes")
    if dtype == np.bool_:
        return np.frombuffer(content, np.uint8) != 0
    return np.frombuffer(content, dtype)


def _decode_listed(values: Any, field: str, dtype: np.dtype) -> np.ndarray:
    match field:
        case "float8_val":
            return np.frombuffer(values, dtype)
        case "half_val":
            return np.array(values, np.int32).astype(np.uint16).view(dtype)
        case "int_val":
            return np.array(values, np.int32).astype(dtype)
        case "scomplex_val" | "dcomplex_val":
            parts = np.array(values, np.finfo(dtype).dtype)
            return parts[: len(parts) // 2 * 2].view(dtype)
    return np.fromiter(values, dtype, len(values))


@dataclass(frozen=True)
class FunctionReference:
    """An attribute that names a function, with the AttrValues that instantiate it."""

    name: str
    attributes: dict[str, Any]


def decode_attribute(proto: Any) -> Any:
    """Return an AttrValue as bytes, a number, a NumPy type, a Shape, an array or a function.

    A list becomes a tuple of those.
    """
    kind = proto.WhichOneof("value")
    if kind == "placeholder":
        raise Error(f"the attribute ${proto.placeholder} was given no value")
    if kind in ("list", None):
        return tuple(
            _decode_element(field.name, value)
            for field, values in proto.list.ListFields()
            for value in values
        )
    return _decode_element(kind, getattr(proto, kind))


def _decode_element(kind: str, value: Any) -> Any:
    match kind:
        case "type":
            return decode_dtype(value)
        case "shape":
            return decode_shape(value)
        case "tensor":
            return decode_tensor(value)
        case "func":
            return FunctionReference(value.name, dict(value.attr))
    return value
