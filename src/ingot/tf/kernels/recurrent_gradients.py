"""The gradients of the fused LSTM and GRU ops. As in TensorFlow, they ignore a cell's clipping."""

from __future__ import annotations

from collections.abc import Sequence

from ingot import hlo
from ingot.hlo import Value, s32
from ingot.tf.context import Context
from ingot.tf.kernels.operands import require_rank, require_shape
from ingot.tf.registry import kernel

_PEEPHOLE_OUTPUTS = ("wci_grad", "wcf_grad", "wco_grad")


def _through_logistic(gradient: Value, result: Value) -> Value:
    return result * (1 - result) * gradient


def _through_tanh(gradient: Value, result: Value) -> Value:
    return (1 - result * result) * gradient


def _through_weights(gradient: Value, weights: Value) -> Value:
    return hlo.matmul(gradient, hlo.transpose(weights, [1, 0]))


def _step_back(
    previous: Value,
    results: Sequence[Value],
    cell_gradient: Value,
    hidden_gradient: Value,
    peepholes: Sequence[Value] | None,
) -> tuple[Value, dict[str, Value]]:
    """The gradients of the previous cell, and of each gate's sum. `results` are the step's."""
    for array in (*results, cell_gradient, hidden_gradient):
        require_shape(array, previous.shape, "each gate and gradient")
    taken, _, kept, shown, candidate, squashed = results
    gates = {"o": _through_logistic(hidden_gradient * squashed, shown)}
    total = _through_tanh(hidden_gradient * shown, squashed) + cell_gradient
    if peepholes:
        total += gates["o"] * peepholes[2]
    gates["c"] = _through_tanh(total * taken, candidate)
    gates["f"] = _through_logistic(total * previous, kept)
    gates["i"] = _through_logistic(total * candidate, taken)
    before = total * kept
    if peepholes:
        before = before + gates["i"] * peepholes[0] + gates["f"] * peepholes[1]
    return before, gates


def _peephole_gradients(
    gates: dict[str, Value], previous: Value, cell: Value, are_used: bool
) -> list[Value]:
    seen = {"i": previous, "f": previous, "o": cell}
    sums = [hlo.reduce_sum(gates[name] * x, range(x.rank - 1)) for name, x in seen.items()]
    return sums if are_used else [hlo.full_like(x, 0) for x in sums]


@kernel("LSTMBlockCellGrad", outputs=("cs_prev_grad", "dicfo", *_PEEPHOLE_OUTPUTS))
def lstm_cell_gradient(inputs: list[Value], *, use_peephole: bool) -> list[Value]:
    _, previous, _, _, wci, wcf, wco, _, *results, cell_gradient, hidden_gradient = inputs
    require_rank(previous, 2, "cs_prev")
    peepholes = (wci, wcf, wco) if use_peephole else None
    before, gates = _step_back(previous, results, cell_gradient, hidden_gradient, peepholes)
    joined = hlo.concatenate([gates[name] for name in "icfo"], 1)
    return [before, joined, *_peephole_gradients(gates, previous, results[1], use_peephole)]


@kernel(
    "BlockLSTMGrad",
    "BlockLSTMGradV2",
    outputs=("x_grad", "cs_prev_grad", "h_prev_grad", "w_grad", *_PEEPHOLE_OUTPUTS, "b_grad"),
)
def block_lstm_gradient(
    context: Context, inputs: list[Value], *, use_peephole: bool
) -> list[Value]:
    """The loop finds only the gates' gradients. The rest are then products over all the steps."""
    steps, x, first_cell, first_hidden, weights, wci, wcf, wco, _, *histories = inputs
    *results, hiddens, cell_gradients, hidden_gradients = histories
    require_rank(x, 3, "x")
    require_rank(first_cell, 2, "cs_prev")
    (time, batch, width), size = x.shape, first_cell.shape[1]
    for history in histories:
        require_shape(history, (time, batch, size), "each gate and gradient")
    require_shape(weights, (width + size, 4 * size), "the weights")
    message = "seq_len_max ", steps, " is not in [0, ", time, "]"
    context.check((steps >= 0) & (steps <= time), *message)
    steps, peepholes = steps.astype(s32), (wci, wcf, wco) if use_peephole else None
    order = "icfo" if context.op == "BlockLSTMGrad" else "ifco"

    def shifted(first: Value, history: Value) -> Value:
        return hlo.concatenate([first[None], history], 0)[:time]

    def while_running(history: Value) -> Value:
        return hlo.select(hlo.iota(s32, history.shape, 0) < steps, history, 0)

    previous = shifted(first_cell, results[1])

    def step(count: Value, cell: Value, hidden: Value, sums: Value) -> list[Value]:
        at = steps - 1 - count
        old, *row, own_cell, own_hidden = (
            hlo.dynamic_slice_axis(history, 0, at, 1)[0]
            for history in (previous, *results, cell_gradients, hidden_gradients)
        )
        cell, gates = _step_back(old, row, cell + own_cell, hidden + own_hidden, peepholes)
        joined = hlo.concatenate([gates[name] for name in order], 1)
        hidden = _through_weights(joined, weights[width:])
        return [cell, hidden, hlo.dynamic_update_axis(sums, joined[None], 0, at)]

    zeros = hlo.full_like(first_cell, 0)
    state = [zeros, zeros, hlo.full((time, batch, 4 * size), 0, x.dtype)]
    cell, hidden, sums = hlo.for_loop(0, steps, step, state) if time else state
    gates = {name: sums[..., at * size : (at + 1) * size] for at, name in enumerate(order)}
    sources = while_running(hlo.concatenate([x, shifted(first_hidden, hiddens)], 2))
    return [
        _through_weights(sums, weights[:width]),
        cell,
        hidden,
        hlo.dot(sources, sums, ([0, 1], [0, 1])),
        *_peephole_gradients(
            gates, while_running(previous), while_running(results[1]), use_peephole
        ),
        hlo.reduce_sum(sums, [0, 1]),
    ]


@kernel("GRUBlockCellGrad", outputs=("d_x", "d_h_prev", "d_c_bar", "d_r_bar_u_bar"))
def gru_cell_gradient(inputs: list[Value]) -> list[Value]:
    x, hidden, gate_weights, weights, _, _, reset, update, candidate, gradient = inputs
    require_rank(x, 2, "x")
    for array in reset, update, candidate, gradient:
        require_shape(array, hidden.shape, "each gate and gradient")
    width = x.shape[1]
    of_candidate = _through_tanh(gradient * (1 - update), candidate)
    inner = _through_weights(of_candidate, weights)
    of_reset = _through_logistic(inner[:, width:] * hidden, reset)
    of_update = _through_logistic(gradient * (hidden - candidate), update)
    of_gates = hlo.concatenate([of_reset, of_update], 1)
    outer = _through_weights(of_gates, gate_weights)
    of_hidden = outer[:, width:] + inner[:, width:] * reset + gradient * update
    return [outer[:, :width] + inner[:, :width], of_hidden, of_candidate, of_gates]
