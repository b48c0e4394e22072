"""What each StableHLO operation is in HLO. A dynamic one takes as operands what its twin states."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

from ingot import hlo
from ingot.errors import UnsupportedError
from ingot.hlo import Computation, Shape, Value, Window, ops
from ingot.hlo.value import OPS
from ingot.tf.stablehlo.division import floored_division
from ingot.tf.stablehlo.instructions import dtype_of
from ingot.tf.stablehlo.reader import Instruction, Rule

RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _elementwise(op: Callable[..., Value], _: Instruction, *operands: Value) -> Value:
    return op(*hlo.broadcast_together("an elementwise op", *operands))


for _name, _op in OPS.items():
    if issubclass(_op, ops.Elementwise) and not _op.attribute_fields:
        for _form in ("{}", "chlo.{}", "@mhlo.{}"):
            RULES[_form.format(_name.replace("-", "_"))] = functools.partial(_elementwise, _op)

_SIMPLE: dict[str, Rule] = {
    "convert": lambda op, x: x.astype(op.dtype),
    "bitcast_convert": lambda op, x: hlo.bitcast(x, op.dtype),
    "reduce_precision": lambda op, x: hlo.reduce_precision(
        x, op["exponent_bits"], op["mantissa_bits"]
    ),
    "compare": lambda op, x, y: hlo.compare(
        x, y, op.choice("comparison_direction"), op.choice("compare_type") == "TOTALORDER"
    ),
    "get_dimension_size": lambda op, x: hlo.constant(x.shape[op["dimension"]], hlo.s32),
    "iota": lambda op: hlo.iota(op.dtype, op.shape, op["iota_dimension"]),
    "dynamic_iota": lambda op, shape: hlo.iota(op.dtype, op.sizes(shape), op["iota_dimension"]),
    "reshape": lambda op, x: x.reshape(op.shape),
    "dynamic_reshape": lambda op, x, shape: x.reshape(op.sizes(shape)),
    "transpose": lambda op, x: hlo.transpose(x, op.integers("permutation")),
    "reverse": lambda op, x: hlo.reverse(x, op.integers("dimensions")),
    "concatenate": lambda op, *parts: hlo.concatenate(parts, op["dimension"]),
    "slice": lambda op, x: hlo.slice(
        x, *map(op.integers, ("start_indices", "limit_indices", "strides"))
    ),
    "dynamic_slice": lambda op, x, *at: hlo.dynamic_slice(x, at, op.integers("slice_sizes")),
    "dynamic_update_slice": lambda _, x, new, *at: hlo.dynamic_update_slice(x, new, at),
    "fft": lambda op, x: hlo.fft(x, op.choice("fft_type"), op.integers("fft_length")),
    "func.call": lambda op, *arguments: op.reader.call(op["callee"], arguments),
}
RULES |= _SIMPLE


@_rule("optimization_barrier", "sdy.sharding_constraint", "@Sharding")
def _hint(_: Instruction, *operands: Value) -> Sequence[Value]:
    return operands


@_rule("select")
def _select(op: Instruction, *operands: Value) -> Value:
    chosen = hlo.select(*operands)
    if not chosen.rank and (found := floored_division(chosen)):
        function, *terms = found
        dividend, divisor = map(op.context.translator.folder.size, terms)
        if dividend is not None and divisor is not None and divisor > 0:
            return hlo.constant(function(dividend, divisor), chosen.dtype)
    return chosen


@_rule("constant")
def _constant(op: Instruction) -> Value:
    return hlo.broadcast_to(ops.Constant(op.elements("value", op.dtype)), op.shape)


@_rule("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast(op: Instruction, x: Value, shape: Value | None = None) -> Value:
    sizes = op.shape if shape is None else op.sizes(shape)
    return hlo.broadcast(x, sizes, op.integers("broadcast_dimensions") or ())


@_rule("pad", "dynamic_pad")
def _pad(op: Instruction, x: Value, fill: Value, *amounts: Value) -> Value:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    columns = map(op.sizes, amounts) if amounts else (op.integers(name) or () for name in names)
    return hlo.pad(x, fill, zip(*columns))


@_rule("real_dynamic_slice")
def _slice(op: Instruction, x: Value, starts: Value, limits: Value, strides: Value) -> Value:
    """Starts that depend on data come with limits that add the slice's sizes to them."""
    if op.context.translator.folder.sizes(starts) is None:
        match limits:
            case ops.Add(first, sizes) if first is starts and set(op.sizes(strides)) == {1}:
                return hlo.dynamic_slice(x, starts, op.sizes(sizes))
    return hlo.slice(x, op.sizes(starts), op.sizes(limits), [*map(int, op.sizes(strides))])


@_rule("gather", "dynamic_gather")
def _gather(op: Instruction, x: Value, indices: Value, sizes: Value | None = None) -> Value:
    blank = dict.fromkeys(("offset_dims", "collapsed_slice_dims", "start_index_map"), ())
    numbers = {**blank, "index_vector_dim": 0, **op.axes("dimension_numbers")}
    window = op.integers("slice_sizes") if sizes is None else op.sizes(sizes)
    return hlo.gather(x, indices, slice_sizes=window, **numbers)


@_rule("scatter")
def _scatter(op: Instruction, *operands: Value) -> Value:
    names = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"
    numbers = {**dict.fromkeys(names, ()), "index_vector_dim": 0}
    numbers |= op.axes("scatter_dimension_numbers")
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    return hlo.scatter(inputs, indices, updates, op.combiner(), **numbers)


@_rule("dot_general")
def _dot(op: Instruction, lhs: Value, rhs: Value) -> Value:
    numbers = op.axes("dot_dimension_numbers")
    contracting, batch = (
        (numbers.get(f"lhs_{role}_dimensions", ()), numbers.get(f"rhs_{role}_dimensions", ()))
        for role in ("contracting", "batching")
    )
    return hlo.dot(lhs, rhs, contracting, batch, op.dtype)


def _pairs(op: Instruction, padding: Value) -> list[Shape]:
    flat = op.sizes(padding)
    return [*zip(flat[::2], flat[1::2])]


@_rule("convolution", "dynamic_conv")
def _convolution(op: Instruction, lhs: Value, rhs: Value, padding: Value | None = None) -> Value:
    if "window_reversal" in op and "true" in op.text("window_reversal"):
        raise UnsupportedError("it has a convolution whose window is reversed")
    groups = re.findall(r"\[(.*?)\]", op.text("dimension_numbers"))
    image, filters, result = (group.replace(", ", "") for group in groups)
    return hlo.convolution(
        lhs,
        rhs,
        op.integers("window_strides"),
        op.pairs("padding") if padding is None else _pairs(op, padding),
        op.integers("lhs_dilation"),
        op.integers("rhs_dilation"),
        f"{image}_{filters}->{result}",
        op["feature_group_count"],
        op["batch_group_count"],
        op.dtype,
    )


def _halves(operands: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


@_rule("reduce")
def _reduce(op: Instruction, *operands: Value) -> Value:
    return hlo.reduce(*_halves(operands), op.combiner(), op.integers("dimensions"))


def _window(op: Instruction) -> Window:
    sizes, strides = op.integers("window_dimensions") or (), op.integers("window_strides")
    dilations = op.integers("base_dilations"), op.integers("window_dilations")
    return Window.of(sizes, strides, op.pairs("padding"), *dilations)


@_rule("reduce_window")
def _reduce_window(op: Instruction, *operands: Value) -> Value:
    return hlo.reduce_window(*_halves(operands), op.combiner(), _window(op))


@_rule("@stablehlo.dynamic_reduce_window")
def _dynamic_reduce_window(op: Instruction, *operands: Value) -> Value:
    sizes, strides, base, taps = map(op.sizes, operands[-5:-1])
    arrays, window = operands[:-5], Window.of(sizes, strides, _pairs(op, operands[-1]), base, taps)
    return hlo.reduce_window(*_halves(arrays), _called_combiner(op), window)


def _called_combiner(op: Instruction) -> Computation:
    (name,) = (symbol.value for symbol in op.operation.attributes["called_computations"])
    types = [hlo.ArrayType(dtype_of(x)) for x in op.reader.functions[name].arguments]

    def call(*scalars: Value) -> Value | list[Value]:
        results = op.reader.call(name, scalars)
        return results[0] if len(results) == 1 else results

    return hlo.trace(call, types, "combiner")


@_rule("select_and_scatter")
def _select_and_scatter(op: Instruction, x: Value, source: Value, initial: Value) -> Value:
    return hlo.select_and_scatter(x, source, initial, _window(op), op.combiner(0), op.combiner(1))


@_rule("sort")
def _sort(op: Instruction, *inputs: Value) -> Value:
    return hlo.sort(inputs, op["dimension"], op.combiner())


@_rule("@stablehlo.dynamic_top_k", "@mhlo.topk")
def _top_k(op: Instruction, x: Value, k: Value | None = None) -> Value:
    return hlo.top_k(x, op.within("mhlo.attributes")["k"] if k is None else op.sizes(k)[0])


@_rule("composite")
def _composite(op: Instruction, *operands: Value) -> Value | Sequence[Value]:
    """Its decomposition means the same, but is slower than an op that HLO has."""
    if op["name"] == "chlo.top_k":
        return hlo.top_k(operands[0], op.within("composite_attributes")["k"])
    if op["name"].startswith("chlo.") and op["name"] in RULES:
        return RULES[op["name"]](op, *operands)
    return op.reader.call(op["decomposition"], operands)


@_rule("case", "if")
def _case(op: Instruction, selector: Value) -> Sequence[Value]:
    count = len(op.operation.regions)
    if (known := op.context.maybe_constant(selector)) is not None:
        index = int(~known if op.name == "if" else known)
        return op.run(index if 0 <= index < count else count - 1)
    return op.context.builder.switch(selector, [functools.partial(op.run, n) for n in range(count)])


@_rule("while")
def _while(op: Instruction, *state: Value) -> Sequence[Value]:
    """What the body only passes on is not carried, so that sizes among it stay known."""
    body = op.operation.regions[1].blocks[0]
    following = [*body.operations][-1].operands
    carried = [at for at, x in enumerate(body.arguments) if x != following[at]]

    def whole(changing: Sequence[Value]) -> list[Value]:
        new = dict(zip(carried, changing))
        return [new.get(at, x) for at, x in enumerate(state)]

    def step(*changing: Value) -> list[Value]:
        results = op.run(1, *whole(changing))
        return [results[at] for at in carried]

    initial = [state[at] for at in carried]
    return whole(op.context.builder.while_loop(lambda *x: op.run(0, *whole(x))[0], step, initial))


@_rule("@shape_assertion")
def _assertion(op: Instruction, ok: Value, *shown: Value) -> Sequence[Value]:
    if op.reader.checks_shapes:
        parts = re.split(r"\{(\d+)\}", op["error_message"])
        op.context.check(ok, *(shown[int(x)] if at % 2 else x for at, x in enumerate(parts)))
    return ()
