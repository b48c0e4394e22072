"""The records that Python fills in and the call wrapper reads. The GIL guards them all."""

from __future__ import annotations

from ctypes import Structure, c_int32, c_int64, c_void_p

from ingot.cpu.abi import STATUS_BYTES, STATUS_VALUES_OFFSET


class Turns(Structure):
    """A variable's fair readers-writer lock, as a queue of requests, and its count of writes."""

    _fields_ = (("latest", c_void_p), ("version", c_int64))


class Request(Structure):
    """A caller's place in a queue. Its turn comes when no earlier request blocks it."""

    _fields_ = (
        ("earlier", c_void_p),
        ("thread", c_void_p),
        ("is_exclusive", c_int64),
        ("blockers", c_int64),
    )


class Binding(Structure):
    _fields_ = (
        ("turns", c_void_p),
        ("is_exclusive", c_int64),
        ("is_written", c_int64),
        ("is_source_of_weights", c_int64),
    )


class ArrayRecord(Structure):
    """The type of an argument or a result. A size that varies is negative."""

    _fields_ = (
        ("dtype", c_void_p),
        ("type_number", c_int64),
        ("rank", c_int64),
        ("sizes", c_void_p),
        ("itemsize", c_int64),
    )


class Prepared(Structure):
    """The weights' addresses, and the sum of the versions of the variables behind them."""

    _fields_ = (("addresses", c_void_p), ("version", c_int64))


class CallRecord(Structure):
    """Everything that is needed to call one executable."""

    _fields_ = (
        ("argument_count", c_int64),
        ("arguments", c_void_p),
        ("result_count", c_int64),
        ("results", c_void_p),
        ("variable_count", c_int64),
        ("variables", c_void_p),  # Each points to a cell that holds the variable's address.
        ("binding_count", c_int64),
        ("bindings", c_void_p),
        ("prepared", c_void_p),
        ("entry", c_void_p),
        ("pool", c_void_p),
        ("measure", c_void_p),
        ("argument_size_count", c_int64),
        ("result_size_count", c_int64),
        ("result_sizes", c_void_p),
        ("has_result_sizes", c_int64),
        ("workspace_bytes", c_int64),  # This and the next are the `Needs`, if no size varies.
        ("cycles", c_int64),
        ("releases_gil", c_int64),
        ("is_cancellable", c_int64),
        ("sequel", c_void_p),
        ("is_retired", c_int64),
    )


class Needs(Structure):
    """What `measure` finds that one call takes."""

    _fields_ = (("workspace_bytes", c_int64), ("cycles", c_int64))


class Status(Structure):
    """The entry point's status record. The wrapper keeps what it returned in the spare word."""

    _fields_ = (
        ("cancel", c_int32),
        ("outcome", c_int32),
        ("values", c_int64 * ((STATUS_BYTES - STATUS_VALUES_OFFSET) // 8)),
    )


class Process(Structure):
    """What all calls share."""

    _fields_ = (
        ("array_type", c_void_p),
        ("blocks", c_void_p),
        ("new_block", c_void_p),
        ("retired", c_void_p),
        ("call_in_python", c_void_p),
        ("main_thread", c_void_p),
        ("interruptible", c_void_p),
    )


class Retired(Exception):
    """What an executable was specialised on changed while a call waited. The call starts again."""


class Native:
    """An object that the wrapper can look into, since its first slot lies right after its header.

    An executable keeps its plan there, as an array of bytes. A function keeps the tuple of its
    inputs' names, its outputs' names or None, its executables, and the names that have positions.
    """

    __slots__ = ("_native",)
    _native: object
