"""Measures how far ingot's tensors are from TensorFlow's."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ingot.cli import output

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-3, "complex64": 1e-3}
_TOLERANCES |= {"float64": 1e-8, "complex128": 1e-8}


@dataclass(frozen=True)
class Difference:
    agrees: bool
    error: float | None
    """The largest among floats, relative to the element's size plus that of a typical one."""
    detail: str


def compare(ours: np.ndarray, theirs: np.ndarray, tolerance: float | None) -> Difference:
    types = [output.tensor_type(array.dtype, array.shape) for array in (ours, theirs)]
    if types[0] != types[1]:
        return Difference(False, None, "ingot gives {} and TensorFlow {}".format(*types))
    if not theirs.size:
        return Difference(True, None, f"both are empty, as {types[0]}")
    if is_inexact(theirs):
        errors = _relative_errors(ours, theirs)
        wrong = errors > (_TOLERANCES[theirs.dtype.name] if tolerance is None else tolerance)
        error = float(errors.max(initial=0))
    else:
        errors = wrong = np.asarray(ours != theirs)
        error = float("nan")
    shown = error if np.isfinite(error) else None
    if not wrong.any():
        return Difference(True, shown, f"within {error:.1e}" if shown else "identical")
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    return Difference(
        False,
        shown,
        f"{np.count_nonzero(wrong):,} of {wrong.size:,} differ; at {list(worst)} ingot gives"
        f" {ours[worst]!s} and TensorFlow {theirs[worst]!s}",
    )


def is_inexact(array: np.ndarray) -> bool:
    return array.dtype.name in _TOLERANCES


def rounding_of(array: np.ndarray) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps) if is_inexact(array) else 0


def typical_size(array: np.ndarray, default: float) -> float:
    """The median, since a mask of -1e9 among the values must not excuse every error."""
    sizes = np.abs(array).astype(np.float64)
    ordinary = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(ordinary)) if ordinary.size else default


def _relative_errors(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    wide = np.complex128 if theirs.dtype.kind == "c" else np.float64
    ours, theirs = ours.astype(wide), theirs.astype(wide)
    sizes, typical = np.abs(theirs), typical_size(theirs, default=1)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(ours - theirs) / (sizes + typical), nan=np.inf, posinf=np.inf)
    return np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, errors)
