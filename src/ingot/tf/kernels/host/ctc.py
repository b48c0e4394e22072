"""Connectionist temporal classification: its loss and its decoders.

Logits are [steps, batch, classes], and each sequence of the batch has a length of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.host import beam_search
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, coordinates, require_within
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue


def _sequences(logits: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    if logits.ndim != 3 or lengths.shape != logits.shape[1:2] or not logits.shape[2]:
        raise Error(f"logits of shape {list(logits.shape)} do not fit {lengths.size} lengths")
    require_within(lengths, len(logits) + 1, "sequence_length")
    return [logits[:length, row] for row, length in enumerate(elements(lengths))]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _merged(labels: Iterable[int]) -> list[int]:
    return [label for label, _ in itertools.groupby(labels)]


def _as_sparse(rows: list[list[int]]) -> Sequence[np.ndarray]:
    indices, shape = coordinates(list(map(len, rows)))
    return indices, np.fromiter(itertools.chain.from_iterable(rows), np.int64), shape


@host_kernel(
    "CTCGreedyDecoder",
    gives=[*[RAGGED_NUMBERS] * 3, Gives.NUMBERS | Gives.DENSE],
    outputs=("decoded_indices", "decoded_values", "decoded_shape", "log_probability"),
)
def greedy_decoder(
    logits: np.ndarray, lengths: np.ndarray, *, merge_repeated: bool = False, blank_index: int = -1
) -> Sequence[np.ndarray]:
    sequences = _sequences(logits, lengths)
    blank = range(logits.shape[2])[blank_index]
    paths = [sequence.argmax(1).tolist() for sequence in sequences]
    rows = [
        [x for x in (_merged(path) if merge_repeated else path) if x != blank] for path in paths
    ]
    costs = [-sequence.max(1).sum() for sequence in sequences]
    return *_as_sparse(rows), np.array(costs, logits.dtype).reshape(-1, 1)


@kernel(
    "CTCBeamSearchDecoder",
    outputs=(
        *(f"decoded_{x}[top_paths]" for x in ("indices", "values", "shape")),
        "log_probability",
    ),
)
def beam_search_decoder(
    context: Context,
    logits: Unread,
    lengths: Unread,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> list[EdgeValue]:
    def decode(logits: np.ndarray, lengths: np.ndarray) -> Sequence[np.ndarray]:
        beams = [
            beam_search.search(_log_softmax(x), beam_width) for x in _sequences(logits, lengths)
        ]
        if any(len(beam) < top_paths for beam in beams):
            raise Error(f"the search found fewer than {top_paths} paths")
        tidy = _merged if merge_repeated else list
        paths = [_as_sparse([tidy(beam[at].labels()) for beam in beams]) for at in range(top_paths)]
        scores = [prefix.total for beam in beams for prefix in beam[:top_paths]]
        parts = itertools.chain.from_iterable(zip(*paths))
        return *parts, np.array(scores, logits.dtype).reshape(-1, top_paths)

    gives = *[RAGGED_NUMBERS] * (3 * top_paths), Gives.NUMBERS | Gives.DENSE
    return defer(context.translator, decode, [logits, lengths], *gives)


@host_kernel("CTCLoss", gives=[Gives.NUMBERS | Gives.DENSE] * 2, outputs=("loss", "gradient"))
def loss(
    logits: np.ndarray,
    indices: np.ndarray,
    labels: np.ndarray,
    lengths: np.ndarray,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> Sequence[np.ndarray]:
    """The last class is the blank. Labels from there up are padding, at the end of a row."""
    sequences, blank = _sequences(logits, lengths), logits.shape[2] - 1
    require_within(indices[:, 0], len(sequences), "labels_indices")
    bounds = indices[:, 0].searchsorted(np.arange(len(sequences) + 1))
    losses, gradient = np.zeros(len(sequences), logits.dtype), np.zeros_like(logits)
    for row, sequence in enumerate(sequences):
        given = elements(labels[bounds[row] : bounds[row + 1]])
        target = [x for x in given if x < blank]
        if target != given[: len(target)] or min(target, default=0) < 0:
            raise Error(f"the labels {given} are not all in [0, {blank})")
        if len(given) > len(sequence):
            if not ignore_longer_outputs_than_inputs:
                raise Error(f"{len(sequence)} steps are too few for {len(given)} labels")
        elif len(sequence):
            target = _merged(target) if preprocess_collapse_repeated else target
            states = np.full(2 * len(target) + 1, blank)
            states[1::2] = target
            losses[row], gradient[: len(sequence), row] = _align(
                sequence, states, ctc_merge_repeated
            )
    return losses, gradient


def _align(logits: np.ndarray, states: np.ndarray, merges: bool) -> tuple[float, np.ndarray]:
    """The loss and its gradient, summed over the ways through the labels and the blanks between."""
    scores = _log_softmax(logits)
    emitted = scores[:, states]
    forward = _arrivals(emitted, states, merges) + emitted
    backward = _arrivals(emitted[::-1, ::-1], states[::-1], merges)[::-1, ::-1]
    total = np.logaddexp.reduce(forward[-1, -2:])
    gradient = np.exp(scores)
    if total > -np.inf:
        np.subtract.at(gradient.T, states, np.exp(forward + backward - total).T)
    return -total, gradient


def _arrivals(emitted: np.ndarray, states: np.ndarray, merges: bool) -> np.ndarray:
    """The log probability of coming to each state at each step, before it emits."""
    is_blank = states == states[0]
    stays = np.where(is_blank | merges, 0, -np.inf)
    skips = np.where(is_blank[2:] | (merges & (states[2:] == states[:-2])), -np.inf, 0)
    arrivals = np.full(emitted.shape, -np.inf)
    arrivals[0, :2] = 0
    for earlier, scores, now in zip(arrivals, emitted, arrivals[1:]):
        leaving = earlier + scores
        now[:] = leaving + stays
        np.logaddexp(now[1:], leaving[:-1], out=now[1:])
        np.logaddexp(now[2:], leaving[:-2] + skips, out=now[2:])
    return arrivals
