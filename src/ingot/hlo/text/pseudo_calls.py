"""The custom calls that name no function: annotations, and ops that XLA has no opcode for."""

from __future__ import annotations

import json
import re

from ingot import hlo
from ingot.errors import UnsupportedError
from ingot.hlo import ops
from ingot.hlo.computation import Computation
from ingot.hlo.text.attributes import CHECK_TARGET
from ingot.hlo.text.tuples import nested
from ingot.hlo.types import leaf_types
from ingot.hlo.value import Value, require

_ANNOTATIONS = re.compile(
    r"Sharding|SPMD(FullToShard|ShardToFull)Shape|LayoutConstraint|annotate_device_placement"
    r"|xla\.sdy\.(FuncResultSharding|GlobalToLocalShape|LocalToGlobalShape|ShardingGroup"
    r"|PropagationBarrier)|dce_sink"
)
"""These say where an array lies, which means nothing on one device."""


def resolved(call: ops.CustomCall, comparator: Computation | None) -> Value:
    """What a call stands for, which is the call itself if its target is a function."""
    target, results = call.custom_call_target, leaf_types(call.type)
    if target == CHECK_TARGET:
        return _check(call)
    if _ANNOTATIONS.fullmatch(target):
        arrays = hlo.leaves(hlo.make_tuple(call.arguments)) if results else []
        if [x.type for x in arrays] != results:
            raise UnsupportedError("ingot runs a program on one device")
        return nested(call.type, arrays)
    if target == "AllocateBuffer":
        return nested(call.type, (hlo.full(x.shape, 0, x.dtype) for x in results))
    if comparator:
        require(target == "TopK", f"the custom call {target!r} cannot call a computation")
        is_valid = len(call.arguments) == 1 and results and results[0].shape
        require(is_valid, "TopK takes one array, and gives values and their indices")
        return hlo.top_k(call.arguments[0], results[0].shape[-1])  # It was a sort in falling order.
    if call.layouts and call.api_version != call.TYPED:
        raise UnsupportedError("a custom call's arrays must be row-major")
    return call


def _check(call: ops.CustomCall) -> Value:
    try:
        config = json.loads(call.backend_config)
    except (ValueError, RecursionError):
        config = None
    fields = config if isinstance(config, dict) else {"texts": config}
    texts, tag = fields.get("texts", ()), fields.get("tag", "")
    are_texts = isinstance(texts, list) and all(isinstance(text, str) for text in [*texts, tag])
    require(call.arguments and are_texts, "a check needs a condition, and a list of texts in JSON")
    return ops.Check(call.arguments[0], call.arguments[1:], tuple(texts), tag)
