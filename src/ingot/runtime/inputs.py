"""Turns whatever a user passes into the dense array that generated code reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ingot.errors import Error
from ingot.lazy import cached_property

if TYPE_CHECKING:
    from ingot.hlo import DType


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    dtype: DType | np.dtype | None
    """NumPy's `object` stands for strings, which become bytes. None takes any type as it comes."""
    shape: tuple[int | None, ...] | None
    """None stands for an unknown size, or an unknown rank."""
    default: np.ndarray | None = None

    @cached_property
    def numpy_dtype(self) -> np.dtype | None:
        return getattr(self.dtype, "numpy", self.dtype)  # type: ignore[arg-type]

    def convert(self, value: Any) -> np.ndarray:
        return as_array(value, self.numpy_dtype, self.shape, f"the input {self.name!r}")


def as_array(
    value: Any, dtype: np.dtype | None, shape: tuple[int | None, ...] | None, subject: str
) -> np.ndarray:
    """A dense, aligned array of that type and shape, copied only if need be."""
    try:
        array = _from_python(value, dtype)
        if shape is not None and array.shape != shape and not _fits(array.shape, shape):
            raise Error(f"must have the shape {_show(shape)}, not {_show(array.shape)}")
        if dtype is None:
            dtype = np.dtype(object if array.dtype.kind in "OSUT" else array.dtype.name)
        if array.dtype is not dtype or dtype.kind == "O":
            array = _strings(array) if dtype.kind == "O" else _numbers(array, dtype)
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()
    except Error as error:
        raise Error(f"{subject} {error}") from None
    except MemoryError:
        raise Error(f"there is not enough memory to convert {subject}") from None


def _fits(actual: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(actual) == len(wanted) and all(b in (a, None) for a, b in zip(actual, wanted))


def _show(shape: tuple[int | None, ...]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _from_python(value: Any, dtype: np.dtype | None) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise Error("has masked elements; fill them first")
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        # NumPy's own string types would drop trailing zero bytes.
        array = np.asarray(value, object if dtype is not None and dtype.hasobject else None)
        if dtype is not None and dtype.kind in "iu" and array.dtype.kind == "f":
            # NumPy rounds a list to floats if it mixes them with integers, or int64 with uint64.
            return np.asarray(value, object) if isinstance(value, list | tuple) else array
        return array
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise Error(f"cannot be made an array: {error}") from None


def _strings(array: np.ndarray) -> np.ndarray:
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if array.dtype.kind == "O" and kinds <= {bytes}:
        return array
    for kind in kinds:
        if not issubclass(kind, str | bytes):
            raise Error(f"must hold strings, not {kind.__name__}")
    try:
        encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    except UnicodeEncodeError as error:
        raise Error(f"holds text that is not Unicode: {error}") from None
    return np.fromiter(encoded, object, len(items)).reshape(array.shape)


def _numbers(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats may be rounded, as TensorFlow does to what it is fed. No other value may change."""
    source = array.dtype
    if source.kind == "O":
        for item in array.flat:
            if not isinstance(item, int | float | complex | np.number | np.bool_):
                raise Error(f"must hold {dtype.name}, not {type(item).__name__}")
    elif source.kind not in "biufc" and source.name != "bfloat16":
        found = "strings" if source.kind in "SUT" else source.name
        raise Error(f"must hold {dtype.name}, not {found}")
    if source.kind == "c" and dtype.kind != "c":
        raise Error(f"must hold {dtype.name}, not {source.name}")
    try:
        with np.errstate(all="ignore"):
            # The view settles which of two names for one type, such as `long long`, it goes by.
            converted = array.astype(dtype, order="C", copy=False).view(dtype)
    except (OverflowError, ValueError, TypeError) as error:
        raise Error(f"holds a value that {dtype.name} cannot: {error}") from None
    if dtype.kind in "biu" and not np.can_cast(source, dtype):
        changed = np.flatnonzero(converted != array)
        if changed.size:
            raise Error(f"holds {array.flat[changed[0]]}, which {dtype.name} cannot")
    return converted
