"""The records of XLA's foreign function interface, as `xla/ffi/api/c_api.h` lays them out."""

from __future__ import annotations

import enum
from ctypes import Structure, c_int32, c_int64, c_void_p

_HEAD = (("struct_size", c_int64), ("extension", c_void_p))

METADATA_EXTENSION = 1
INSTANTIATE_STAGE, EXECUTE_STAGE = 0, 3
BUFFER_KIND = 1
ELEMENT_TYPES = {
    "pred": 1,
    "s8": 2,
    "s16": 3,
    "s32": 4,
    "s64": 5,
    "u8": 6,
    "u16": 7,
    "u32": 8,
    "u64": 9,
    "f16": 10,
    "f32": 11,
    "f64": 12,
    "c64": 15,
    "bf16": 16,
    "token": 17,
    "c128": 18,
}


class AttributeKind(enum.IntEnum):
    ARRAY = 1
    DICTIONARY = 2
    SCALAR = 3
    STRING = 4


class ErrorCode(enum.IntEnum):
    CANCELLED = 1
    NOT_FOUND = 5
    RESOURCE_EXHAUSTED = 8
    INTERNAL = 13


class Extension(Structure):
    _fields_ = (
        ("struct_size", c_int64),
        ("type", c_int32),
        ("next", c_void_p),
        ("metadata", c_void_p),
    )


class Metadata(Structure):
    _fields_ = (("own_size", c_int64), *_HEAD, ("version", c_int64))


class Api(Structure):
    """XLA's table of services. Later releases append to it."""

    _fields_ = (
        *_HEAD,
        ("version_head", c_int64 * 2),
        ("version", c_int64),
        ("internal", c_void_p),
        ("create_error", c_void_p),
        ("earlier", c_void_p * 6),
        ("set_state", c_void_p),
        ("get_state", c_void_p),
        ("memory_and_threads", c_void_p * 4),
        ("create_future", c_void_p),
        ("complete_future", c_void_p),
        ("fail_future", c_void_p),
        ("later", c_void_p * 256),
    )


class ErrorArguments(Structure):
    _fields_ = (*_HEAD, ("message", c_void_p), ("code", c_int32))


class FutureArguments(Structure):
    """Only the call that fails a future has the last field."""

    _fields_ = (*_HEAD, ("future", c_void_p), ("error", c_void_p))


class StateArguments(Structure):
    _fields_ = (
        *_HEAD,
        ("context", c_void_p),
        ("stage", c_int32),
        ("type", c_void_p),
        ("state", c_void_p),
    )


class Buffer(Structure):
    _fields_ = (
        *_HEAD,
        ("dtype", c_int32),
        ("data", c_void_p),
        ("rank", c_int64),
        ("sizes", c_void_p),
    )


class Buffers(Structure):
    """A call's arguments, or its results."""

    _fields_ = (*_HEAD, ("count", c_int64), ("kinds", c_void_p), ("items", c_void_p))


class Attributes(Structure):
    """They are sorted by name."""

    _fields_ = (
        *_HEAD,
        ("count", c_int64),
        ("kinds", c_void_p),
        ("names", c_void_p),
        ("items", c_void_p),
    )


class Text(Structure):
    _fields_ = (("data", c_void_p), ("length", c_int64))


class Scalar(Structure):
    _fields_ = (("dtype", c_int32), ("data", c_void_p))


class Vector(Structure):
    _fields_ = (("dtype", c_int32), ("length", c_int64), ("data", c_void_p))


class CallFrame(Structure):
    _fields_ = (
        *_HEAD,
        ("api", c_void_p),
        ("context", c_void_p),
        ("stage", c_int32),
        ("arguments", Buffers),
        ("results", Buffers),
        ("attributes", Attributes),
        ("future", c_void_p),
    )
