"""Eigenvalues of matrices that need not be Hermitian."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ingot.errors import Error
from ingot.tf.host.declaring import Gives, host_kernel


@host_kernel("Eig", gives=[Gives.NUMBERS] * 2, outputs=("e", "v"))
def eig(a: np.ndarray, *, Tout: np.dtype, compute_v: bool = True) -> Sequence[np.ndarray]:
    """As in TensorFlow, only a complex matrix has its values sorted, by magnitude."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise Error(f"the shape {list(a.shape)} is not that of square matrices")
    values, vectors = np.linalg.eig(a) if compute_v else (np.linalg.eigvals(a), np.zeros(()))
    if a.dtype.kind == "c":
        order = abs(values).argsort(kind="stable")
        values = np.take_along_axis(values, order, -1)
        vectors = np.take_along_axis(vectors, order[..., None, :], -1) if compute_v else vectors
    return values.astype(Tout), vectors.astype(Tout)
