"""Levenshtein's distance between sequences, by which a recogniser's output is scored."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.host.declaring import Gives, elements, host_kernel
from ingot.tf.kernels.host.sparse import require_sparse


def _sequences(
    indices: np.ndarray, values: np.ndarray, shape: np.ndarray
) -> defaultdict[tuple[int, ...], list[Any]]:
    require_sparse(indices, values, shape)
    if ((indices[:, :-1] < 0) | (indices[:, :-1] >= shape[:-1])).any():
        raise Error(f"an index lies outside the shape {shape.tolist()}")
    sequences = defaultdict(list)
    for index, value in zip(indices.tolist(), elements(values)):
        sequences[tuple(index[:-1])].append(value)
    return sequences


def _distance(first: Sequence[Any], second: Sequence[Any]) -> int:
    """A row of the table at a time. A running minimum accounts for the insertions within one."""
    items = np.fromiter(second, object)
    row = offsets = np.arange(len(second) + 1)
    for item in first:
        changed = row[:-1] + (items != np.array(item, object))
        row = np.append(row[0] + 1, np.minimum(changed, row[1:] + 1))
        row = np.minimum.accumulate(row - offsets) + offsets
    return int(row[-1])


@host_kernel("EditDistance", gives=[Gives.NUMBERS])
def edit_distance(*parts: np.ndarray, normalize: bool = True) -> np.ndarray:
    """Two sparse tensors hold the hypotheses and the truths along their last axes."""
    hypotheses, truths = _sequences(*parts[:3]), _sequences(*parts[3:])
    if len(parts[2]) != len(parts[5]) or len(parts[2]) < 2:
        raise Error("the hypothesis and the truth must have one rank, of 2 or more")
    distances = np.zeros(np.maximum(parts[2], parts[5])[:-1], np.float32)
    for index in {*hypotheses, *truths}:
        distance, length = _distance(hypotheses[index], truths[index]), len(truths[index])
        distances[index] = (distance / length if length else math.inf) if normalize else distance
    return distances
