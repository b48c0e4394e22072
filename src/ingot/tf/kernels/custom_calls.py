"""Calls to native functions that the user has registered."""

from __future__ import annotations

from ingot.errors import Error
from ingot.hlo import ArrayType, DType, TupleType, Value
from ingot.tf.context import Context
from ingot.tf.registry import kernel

_PartialShape = tuple[int | None, ...] | None


def _result_type(dtype: DType, shape: _PartialShape) -> ArrayType:
    sizes = tuple(size for size in shape or () if size is not None)
    if sizes != shape:
        raise Error(f"a result's shape must be fully known, but is {shape}")
    return ArrayType(dtype, sizes)


@kernel("XlaCustomCall")
def custom_call(
    context: Context,
    arguments: list[Value],
    *,
    target_name: str,
    dtype: DType,
    shape: _PartialShape,
) -> Value:
    return context.builder.custom_call(target_name, arguments, _result_type(dtype, shape))


@kernel("XlaCustomCallV2")
def custom_call_v2(
    context: Context,
    arguments: list[Value],
    *,
    call_target_name: str,
    has_side_effect: bool,
    result_dtypes: tuple[DType, ...],
    result_shapes: tuple[_PartialShape, ...],
) -> list[Value]:
    if len(result_dtypes) != len(result_shapes):
        raise Error(f"there are {len(result_dtypes)} result types for {len(result_shapes)} shapes")
    types = tuple(map(_result_type, result_dtypes, result_shapes))
    result = types[0] if len(types) == 1 else TupleType(types)
    call = context.builder.custom_call(call_target_name, arguments, result, has_side_effect)
    return [call] if len(types) == 1 else list(call)
