"""Turns an instruction into ops: by its op's definition, or from others if we have no such op."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ops
from ingot.hlo.computation import Computation
from ingot.hlo.text import attributes, batch_norm, composites, derived, pseudo_calls, tuples
from ingot.hlo.text.attributes import FROM_RESULT, REQUIRED, attributes_of
from ingot.hlo.text.literals import read_literal, read_number
from ingot.hlo.text.sizes import Symbols, integer, integers
from ingot.hlo.text.syntax import Instruction, Token, layouts_in, row_major
from ingot.hlo.types import ArrayType, DType, Shape, TupleType, f64, pred
from ingot.hlo.value import OPS, Value, pick, require

_Result = TypeVar("_Result")

Elided = Callable[[str, DType], np.ndarray]
"""Gives the elements of a constant that was printed without them, by the instruction's name."""


class Reading:
    """One instruction on its way to being a value."""

    value: Value

    def __init__(
        self,
        instruction: Instruction,
        sources: Sequence[Reading],
        computations: Mapping[str, Computation],
        symbols: Symbols,
        elided: Elided | None,
    ) -> None:
        self.symbols, self.elided = symbols, elided
        self.instruction, self.sources, self._computations = instruction, sources, computations
        self.operands = [source.value for source in sources]
        self.unread = dict(instruction.attributes)
        self.called: list[Computation] = []
        self.effects: list[Value] = []
        self.focus = instruction.opcode
        """What an error would be about."""

    def build(self) -> Value:
        opcode = self.instruction.opcode.text
        if opcode in _READERS:
            self.value = _READERS[opcode](self)
        elif opcode in OPS and OPS[opcode] is not ops.Check:
            self.value = self.by_definition(OPS[opcode])
        else:
            raise UnsupportedError(f"the op {opcode} is not supported")
        return self.value

    def by_definition(self, op: type[Value]) -> Value:
        return self.keep(op(**self.fields(op)))

    def fields(self, op: type[Value]) -> dict[str, Any]:
        """The arguments that make `op`. Its lists of operands share those left over equally."""
        lists = sum(op.operand_fields.values())
        spare = len(self.operands) - (len(op.operand_fields) - lists)
        length = max(spare, 0) // max(lists, 1)
        require(spare == length * lists, f"{op.name} cannot take {len(self.operands)} operands")
        rest = iter(self.operands)
        fields: dict[str, Any] = {
            field: tuple(next(rest) for _ in range(length)) if is_list else next(rest)
            for field, is_list in op.operand_fields.items()
        }
        for field in FROM_RESULT.keys() & op.attribute_fields:
            is_whole = field == "result_type" and op is not ops.Iota
            result = self.instruction.type if is_whole else self.array_type
            fields[field] = getattr(result, FROM_RESULT[field], result)
        for each in attributes_of(op.name):
            read = (
                functools.partial(each.format.read, self.symbols)
                if each.format
                else self.computation
            )
            fields[each.field] = self.take(each.key, read, each.default)
        return fields

    def take(self, key: str, read: Callable[[str], _Result], default: Any = REQUIRED) -> _Result:
        if key not in self.unread:
            require(default is not REQUIRED, f"{self.focus.text} needs the attribute {key}")
            return default
        self.focus = self.unread.pop(key)
        result = read(self.focus.text)
        self.focus = self.instruction.opcode
        return result

    def computation(self, text: str) -> Computation:
        name = text.strip().removeprefix("%")
        require(name in self._computations, f"no earlier computation is named {name}")
        self.called.append(self._computations[name])
        return self.called[-1]

    def first_of(self, count: int) -> Value:
        given = len(self.operands)
        require(given == count, f"{self.focus.text} cannot take {given} operands")
        return self.operands[0]

    @property
    def only_operand(self) -> Value:
        return self.first_of(1)

    def keep(self, op: Value) -> Value:
        if op.has_effect:
            self.effects.append(op)
        return op

    @property
    def array_type(self) -> ArrayType:
        if not isinstance(self.instruction.type, ArrayType):
            raise Error(f"{self.focus.text} cannot give a tuple")
        return self.instruction.type

    @property
    def memory_order(self) -> Shape:
        """The result's axes from the slowest to the fastest."""
        axes, layout = range(self.array_type.rank), self.instruction.layouts[0]
        require(sorted(layout) == list(axes), "a layout must list every axis")
        return layout[::-1]


_READERS: dict[str, Callable[[Reading], Value]] = {
    "parameter": lambda it: ops.Parameter(integer(it.instruction.contents), it.instruction.type),
    "fusion": lambda it: it.keep(ops.Call(tuple(it.operands), it.take("calls", it.computation))),
    "exp2": lambda it: derived.exp2(it.only_operand),
    "log2": lambda it: derived.log2(it.only_operand),
    "mulhi": lambda it: derived.multiply_high(it.first_of(2), it.operands[1]),
    "after-all": lambda it: ops.Tuple(()),
    "add-dependency": lambda it: it.first_of(2),
    **dict.fromkeys(["copy", "domain", "opt-barrier"], lambda it: it.only_operand),
    **dict.fromkeys(["partition-id", "replica-id"], lambda it: hlo.constant(0, "u32")),
}


def _reads(*opcodes: str) -> Callable[[Callable[[Reading], Value]], None]:
    return lambda function: _READERS.update(dict.fromkeys(opcodes, function))


@_reads("constant")
def _constant(it: Reading) -> Value:
    if it.elided and it.instruction.contents == "{...}":
        require(it.memory_order == tuple(range(it.array_type.rank)), "it must be row-major")
        elements = it.elided(it.instruction.name.text, it.array_type.dtype)
        return ops.Constant(elements.reshape(it.array_type.shape))
    return read_literal(it.instruction.contents, it.instruction.type)


@_reads("slice")
def _slice(it: Reading) -> Value:
    bounds = it.take("slice", lambda text: attributes.read_slice(it.symbols, text))
    return ops.Slice(it.only_operand, *bounds)


@_reads("call")
def _call(it: Reading) -> Value:
    if (op := it.take("frontend_attributes", composites.op_named_by, None)) is None:
        return it.by_definition(ops.Call)
    it.take("to_apply", it.computation)
    return it.by_definition(op)


@_reads("get-tuple-element")
def _get_tuple_element(it: Reading) -> Value:
    return hlo.get_tuple_element(it.only_operand, it.take("index", integer))


@_reads("get-dimension-size")
def _get_dimension_size(it: Reading) -> Value:
    x, axis = it.only_operand, it.take("dimensions", attributes.read_axis)
    return hlo.constant(x.shape[hlo.wrap_axis(axis, x.rank)])


@_reads("broadcast")
def _broadcast(it: Reading) -> Value:
    fields = it.fields(ops.Broadcast)
    return hlo.broadcast(fields["operand"], fields["sizes"], fields["dimensions"])


@_reads("select", "clamp")
def _with_scalars_broadcast(it: Reading) -> Value:
    shape = it.array_type.shape
    it.operands = [x if x.shape else hlo.broadcast_to(x, shape) for x in it.operands]
    return it.by_definition(OPS[it.instruction.opcode.text])


@_reads("compare")
def _compare(it: Reading) -> Value:
    fields = it.fields(ops.Compare)
    fields["total_order"] |= it.take("order", attributes.read_order, False)
    fields["total_order"] &= fields["lhs"].dtype.is_float
    return ops.Compare(**fields)


@_reads("rng-bit-generator")
def _rng_bit_generator(it: Reading) -> Value:
    match it.instruction.type:
        case TupleType((_, ArrayType() as bits)):
            return ops.RngBitGenerator(it.only_operand, it.take("algorithm", str), bits)
    raise Error("rng-bit-generator gives a state and an array")


@_reads("bitcast")
def _bitcast(it: Reading) -> Value:
    """The same memory under another shape, which is the one place where layouts have meaning."""
    x, order = it.only_operand, it.memory_order
    require(x.dtype.bits == it.array_type.dtype.bits, "the elements must keep their size")
    stored = hlo.transpose(x, it.sources[0].memory_order).reshape(pick(it.array_type.shape, order))
    return hlo.bitcast(
        hlo.transpose(stored, map(order.index, range(len(order)))), it.array_type.dtype
    )


@_reads("convolution")
def _convolution(it: Reading) -> Value:
    flags: Shape = ()
    window = it.unread.get("window")
    if window and (reversal := re.search(r"rhs_reversal=(\w*)", window.text)):
        it.unread["window"] = Token(window.text.replace(reversal[0], ""), window.position)
        flags = integers(reversal[1], "x")
    op = ops.Convolution(**it.fields(ops.Convolution))
    return op.replace(rhs=hlo.reverse(op.rhs, [a for a, flag in zip(op.orders[1], flags) if flag]))


_BATCH_NORMS: dict[str, tuple[int, Callable[..., Value]]] = {
    "batch-norm-inference": (5, batch_norm.inference),
    "batch-norm-training": (3, batch_norm.training),
    "batch-norm-grad": (5, batch_norm.gradient),
}


@_reads(*_BATCH_NORMS)
def _batch_norm(it: Reading) -> Value:
    count, function = _BATCH_NORMS[it.instruction.opcode.text]
    axis = hlo.wrap_axis(it.take("feature_index", integer), it.first_of(count).rank)
    epsilon = it.take("epsilon", lambda text: read_number(text, f64))
    return function(*it.operands, epsilon, axis)


@_reads("map")
def _map(it: Reading) -> Value:
    function, shape = it.take("to_apply", it.computation), it.array_type.shape
    it.take("dimensions", attributes.read_list, ())
    require(all(x.shape == shape for x in it.operands), "the operands must have one shape")
    scalars = [ArrayType(x.dtype) for x in it.operands]
    function.require_signature("mapped function", scalars, ArrayType(it.array_type.dtype))
    return _on_arrays(function, it.operands, shape)


def _on_arrays(function: Computation, arguments: Sequence[Value], shape: Shape) -> Value:
    arrays = dict(zip(function.parameters, arguments))
    for op in function.ops[len(arguments) :]:
        operands = [arrays[operand] for operand in op.operands]
        if isinstance(op, ops.Call) and not op.has_effect:
            arrays[op] = _on_arrays(op.to_apply, operands, shape)
        elif isinstance(op, ops.Constant) and not op.shape:
            arrays[op] = hlo.broadcast_to(op, shape)
        elif operands and getattr(op, "maps_over_arrays", False):
            arrays[op] = op.with_operands(operands)
        else:
            raise UnsupportedError(f"a mapped function must be elementwise, but holds {op!r}")
    return arrays[function.root]


@_reads("while")
def _while(it: Reading) -> Value:
    condition, body = it.take("condition", it.computation), it.take("body", it.computation)
    loop, result = tuples.flat_while(it.only_operand, condition, body)
    it.keep(loop)
    return result


@_reads("conditional")
def _conditional(it: Reading) -> Value:
    def listed(text: str) -> list[Computation]:
        return [it.computation(name) for name in attributes.inside_braces(text).split(",")]

    require(it.operands, "conditional needs a selector")
    selector, *arguments = it.operands
    if selector.dtype is pred and "branch_computations" not in it.unread:
        branches = [it.take(f"{truth}_computation", it.computation) for truth in ("true", "false")]
    else:
        branches = it.take("branch_computations", listed)
    choice, result = tuples.flat_conditional(selector, arguments, branches)
    it.keep(choice)
    return result


_COLLECTIVE_ATTRIBUTES = ("channel_id", "dimensions", "to_apply", "use_global_device_ids")


@_reads(
    *("all-gather", "all-reduce", "all-to-all", "reduce-scatter"),
    *("collective-broadcast", "collective-permute"),
)
def _collective(it: Reading) -> Value:
    """With one device, which can only send to itself."""
    groups = it.take("replica_groups", str, "") + it.take("source_target_pairs", str, "")
    if re.search("[1-9]", groups):
        raise UnsupportedError("ingot runs a program on one device")
    for key in _COLLECTIVE_ATTRIBUTES:
        it.take(key, str, "")
    if it.instruction.opcode.text == "collective-permute" and "0" not in groups:
        return hlo.full_like(it.only_operand, 0)
    is_one = isinstance(it.instruction.type, ArrayType)
    return it.only_operand if is_one else hlo.make_tuple(it.operands)


@_reads("custom-call")
def _custom_call(it: Reading) -> Value:
    call = ops.CustomCall(**it.fields(ops.CustomCall))
    layouts = it.take("operand_layout_constraints", lambda x: layouts_in(x, it.symbols), None)
    if layouts is not None:
        layouts += it.instruction.layouts
        if any(layout != row_major(len(layout)) for layout in layouts):
            call = call.replace(layouts=layouts)
    comparator = it.take("called_computations", lambda text: it.computation(text[1:-1]), None)
    return it.keep(pseudo_calls.resolved(call, comparator))
