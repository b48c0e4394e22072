"""Softmax, and the losses."""

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, s32, s64
from ingot.lib.precision import halves_in_f32
from ingot.tf.context import Context
from ingot.tf.kernels.operands import require_least_rank
from ingot.tf.registry import kernel


class _Softmax:
    """The parts of a softmax over the last axis. Those that go unused cost nothing."""

    def __init__(self, logits: Value) -> None:
        require_least_rank(logits, 1, "the logits")
        self.shifted = logits - hlo.reduce_max(logits, -1, keepdims=True)
        weights = hlo.exp(self.shifted)
        total = hlo.reduce_sum(weights, -1, keepdims=True)
        self.probabilities = weights * (1 / total)
        self.log_total = hlo.log(total)


@kernel("Softmax")
@halves_in_f32
def softmax(logits: Value) -> Value:
    return _Softmax(logits).probabilities


@kernel("LogSoftmax")
@halves_in_f32
def log_softmax(logits: Value) -> Value:
    parts = _Softmax(logits)
    return parts.shifted - parts.log_total


@kernel("SoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
@halves_in_f32
def cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    logits, labels = hlo.broadcast_together("cross entropy", logits, labels)
    if logits.rank != 2:
        raise Error(f"the logits and labels must broadcast to a matrix, not to {logits.type}")
    parts = _Softmax(logits)
    loss = hlo.reduce_sum(labels * (parts.log_total - parts.shifted), -1)
    return loss, parts.probabilities - labels


@kernel("SparseSoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
@halves_in_f32
def sparse_cross_entropy(context: Context, logits: Value, labels: Value) -> tuple[Value, Value]:
    if logits.rank != 2 or labels.shape != logits.shape[:1] or not logits.shape[1]:
        raise Error(
            "the logits must be a matrix with some classes and a row for each label, "
            f"but are {logits.type} for the labels {labels.type}"
        )
    classes = logits.shape[1]
    least, most = (extreme(labels).astype(s64) for extreme in (hlo.reduce_min, hlo.reduce_max))
    worst = hlo.select(least < 0, least, most)
    context.check((least >= 0) & (most < classes), "label ", worst, " is not in [0, ", classes, ")")
    parts = _Softmax(logits)
    is_label = hlo.equal(hlo.iota(s32, logits.shape, 1), labels.astype(s32)[:, None])
    loss = parts.log_total[:, 0] - hlo.reduce_sum(hlo.select(is_label, parts.shifted, 0), -1)
    return loss, parts.probabilities - is_label.astype(logits.dtype)


@kernel("L2Loss")
@halves_in_f32
def l2_loss(x: Value) -> Value:
    return hlo.reduce_sum(x * x) * 0.5
