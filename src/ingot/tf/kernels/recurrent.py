"""The fused LSTM and GRU ops of TensorFlow 1's `contrib.rnn`."""

from __future__ import annotations

from dataclasses import dataclass

from ingot import hlo
from ingot.hlo import Value, s32
from ingot.tf.context import Context
from ingot.tf.kernels.operands import require_rank, require_shape
from ingot.tf.registry import kernel

_LSTM_OUTPUTS = ("i", "cs", "f", "o", "ci", "co", "h")


def _require_weights(x: Value, state: Value, weights: Value, bias: Value, gates: int) -> None:
    require_rank(state, 2, "the state")
    require_shape(state, (x.shape[-2], state.shape[1]), "the state")
    require_shape(weights, (x.shape[-1] + state.shape[1], gates * state.shape[1]), "the weights")
    require_shape(bias, weights.shape[1:], "the bias")


@dataclass(frozen=True)
class _Lstm:
    recurrent_weights: Value
    peepholes: tuple[Value, Value, Value] | None
    forget_bias: float
    cell_clip: float
    order: str = "icfo"
    """Of the gates among the columns of the weights."""

    def step(self, projected: Value, cell: Value, hidden: Value) -> list[Value]:
        """`projected` is the input's share of the gates, with the bias."""
        require_shape(cell, hidden.shape, "cs_prev")
        sums, size = projected + hlo.matmul(hidden, self.recurrent_weights), cell.shape[1]
        gates = {name: sums[:, at * size : (at + 1) * size] for at, name in enumerate(self.order)}

        def gate(name: str, seen: Value, bias: float = 0) -> Value:
            total = gates[name] + bias if bias else gates[name]
            if self.peepholes:
                total += seen * self.peepholes["ifo".index(name)]
            return hlo.logistic(total)

        taken, kept, candidate = (
            gate("i", cell),
            gate("f", cell, self.forget_bias),
            hlo.tanh(gates["c"]),
        )
        cell = candidate * taken + cell * kept
        if self.cell_clip > 0:
            cell = hlo.clamp(-self.cell_clip, cell, self.cell_clip)
        shown, squashed = gate("o", cell), hlo.tanh(cell)
        return [taken, cell, kept, shown, candidate, squashed, squashed * shown]


@kernel("LSTMBlockCell", outputs=_LSTM_OUTPUTS)
def lstm_cell(
    x: Value,
    cell: Value,
    hidden: Value,
    weights: Value,
    wci: Value,
    wcf: Value,
    wco: Value,
    bias: Value,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    require_rank(x, 2, "x")
    _require_weights(x, hidden, weights, bias, 4)
    inputs, peepholes = x.shape[1], (wci, wcf, wco) if use_peephole else None
    lstm = _Lstm(weights[inputs:], peepholes, forget_bias, cell_clip)
    return lstm.step(hlo.matmul(x, weights[:inputs]) + bias, cell, hidden)


@kernel("BlockLSTM", outputs=_LSTM_OUTPUTS)
def block_lstm(
    context: Context,
    steps: Value,
    x: Value,
    cell: Value,
    hidden: Value,
    weights: Value,
    wci: Value,
    wcf: Value,
    wco: Value,
    bias: Value,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    """`x` is [time, batch, inputs]. The results are zero after the first `steps`."""
    require_rank(x, 3, "x")
    require_rank(steps, 0, "seq_len_max")
    _require_weights(x, hidden, weights, bias, 4)
    time, _, inputs = x.shape
    context.check(
        (steps >= 0) & (steps <= time), "seq_len_max ", steps, " is not in [0, ", time, "]"
    )
    peepholes = (wci, wcf, wco) if use_peephole else None
    order = "icfo" if context.op == "BlockLSTM" else "ifco"
    lstm = _Lstm(weights[inputs:], peepholes, forget_bias, cell_clip, order)
    projected = hlo.matmul(x, weights[:inputs]) + bias

    def step(at: Value, cell: Value, hidden: Value, *histories: Value) -> list[Value]:
        results = lstm.step(hlo.dynamic_slice_axis(projected, 0, at, 1)[0], cell, hidden)
        written = (
            hlo.dynamic_update_axis(old, new[None], 0, at) for old, new in zip(histories, results)
        )
        return [results[1], results[-1], *written]

    blanks = [hlo.full((time, *hidden.shape), 0, x.dtype)] * len(_LSTM_OUTPUTS)
    return hlo.for_loop(0, steps.astype(s32), step, [cell, hidden, *blanks])[2:] if time else blanks


@kernel("BlockLSTMV2", outputs=_LSTM_OUTPUTS)
def block_lstm_v2(
    context: Context, inputs: list[Value], *, cell_clip: float = 0.0, use_peephole: bool = False
) -> list[Value]:
    return block_lstm(
        context, *inputs, forget_bias=0, cell_clip=cell_clip, use_peephole=use_peephole
    )


@kernel("GRUBlockCell", outputs=("r", "u", "c", "h"))
def gru_cell(
    x: Value, hidden: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    require_rank(x, 2, "x")
    _require_weights(x, hidden, gate_weights, gate_bias, 2)
    _require_weights(x, hidden, weights, bias, 1)
    gates = hlo.logistic(hlo.matmul(hlo.concatenate([x, hidden], 1), gate_weights) + gate_bias)
    reset, update = gates[:, : hidden.shape[1]], gates[:, hidden.shape[1] :]
    candidate = hlo.tanh(hlo.matmul(hlo.concatenate([x, hidden * reset], 1), weights) + bias)
    return [reset, update, candidate, update * (hidden - candidate) + candidate]
