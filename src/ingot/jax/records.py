"""The records that Python fills in for the native handler."""

from __future__ import annotations

from ctypes import Structure, c_int64, c_void_p

from ingot.jax import ffi

FOREIGN_CALL = "ingot.foreign_call"
"""What generated code calls to reach another handler. Its first argument is a site's number."""


class Loaded(Structure):
    """A compiled program. The record is never freed, but `entry` is null once the code has gone."""

    _fields_ = (
        ("entry", c_void_p),
        ("weights", c_void_p),
        ("pool", c_void_p),
        ("workspace_bytes", c_int64),
        ("is_cancellable", c_int64),
        ("sites", c_void_p),
        ("site_count", c_int64),
    )


class BufferRecord(Structure):
    """An argument or a result of a foreign call."""

    _fields_ = (
        ("buffer", ffi.Buffer),
        ("position", c_int64),  # Among the arrays that generated code passes, or -1 for a token.
        ("overwritten_by", c_int64),  # The position of a result that shares its memory, or -1.
        ("bytes", c_int64),
    )


class Site(Structure):
    """A foreign call, less the addresses of its arrays."""

    _fields_ = (
        ("instantiate", c_void_p),  # It may be null.
        ("execute", c_void_p),
        ("state", c_void_p),
        ("frame", ffi.CallFrame),
        ("arguments", c_void_p),
        ("results", c_void_p),
    )


class Run(Structure):
    """One run of a program. It lies just before the status that the entry point is given."""

    _fields_ = (("context", c_void_p), ("sites", c_void_p), ("error", c_void_p))


class Shared(Structure):
    """What all runs share."""

    _fields_ = (
        ("nonce", c_int64),  # A stub from another process has another.
        ("spare_workspace", c_void_p),
        ("main_thread", c_void_p),
        ("interruptible", c_void_p),
        ("site_key", c_int64),  # Under this POSIX key, a thread keeps the site that it calls.
        ("api", ffi.Api),  # XLA's services, but for those of futures and of states.
    )
