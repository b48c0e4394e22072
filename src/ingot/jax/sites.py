"""Turns typed custom calls into calls of the handlers that are registered with JAX."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import UnsupportedError
from ingot.hlo import ArrayType, Computation, DType, Shape, TupleType, Type, Value, ops
from ingot.hlo.text.syntax import row_major
from ingot.hlo.text.tuples import nested
from ingot.hlo.types import leaf_types
from ingot.jax import ffi, internals
from ingot.jax.internals import ir
from ingot.jax.records import FOREIGN_CALL, BufferRecord, Site
from ingot.lib.custom_calls import is_best_generated

_DENSE_ARRAYS = {
    ir.DenseBoolArrayAttr: hlo.pred,
    ir.DenseI8ArrayAttr: hlo.s8,
    ir.DenseI16ArrayAttr: hlo.s16,
    ir.DenseI32ArrayAttr: hlo.s32,
    ir.DenseI64ArrayAttr: hlo.s64,
    ir.DenseF32ArrayAttr: hlo.f32,
    ir.DenseF64ArrayAttr: hlo.f64,
}


class Sites:
    """The foreign calls of one program. It owns all that their records point to."""

    def __init__(self, context: ir.Context) -> None:
        self._context = context
        self._sites: list[Site] = []
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._kept: list[Any] = []

    def __len__(self) -> int:
        return len(self._sites)

    def table(self) -> int:
        return self._array(Site, self._sites)

    def link(self, computation: Computation) -> Computation:
        """Replace each typed call, unless generated code would serve better."""

        @functools.cache
        def linked(inner: Computation) -> Computation:
            new: dict[Value, Value] = {}
            effects: dict[Value, Value] = {}
            for old in inner.ops:
                op = old.with_operands([new[x] for x in old.operands]).with_computations(linked)
                is_foreign = isinstance(op, ops.CustomCall) and not is_best_generated(op)
                effects[old], new[old] = self._forward(op) if is_foreign else (op, op)
            kept = tuple(effects[old] for old in inner.effects)
            return Computation(inner.name, inner.parameters, new[inner.root], kept)

        return linked(computation)

    def _forward(self, call: Any) -> tuple[Value, Value]:
        """The call of the handler, on arrays in the order that it wants, and its results."""
        if call.api_version != call.TYPED:
            raise UnsupportedError(f"the custom call {call.custom_call_target!r} is not typed")
        arrays, types = hlo.leaves(hlo.make_tuple(call.arguments)), leaf_types(call.type)
        layouts = call.layouts or [
            row_major(x.rank) for x in [y.array_type for y in arrays] + types
        ]
        orders = [layout[::-1] for layout in layouts]
        stored = [hlo.transpose(x, order) for x, order in zip(arrays, orders)]
        orders = orders[len(arrays) :]
        made = [ArrayType(x.dtype, hlo.pick(x.shape, order)) for x, order in zip(types, orders)]
        forwarded = ops.CustomCall(
            (hlo.constant(self._number(call), hlo.s64), *stored),
            FOREIGN_CALL,
            TupleType(tuple(made)),
            call.has_effect,
            call.FALLIBLE,
        )
        forwarded.origin = call.origin
        results = (hlo.transpose(x, np.argsort(order)) for x, order in zip(forwarded, orders))
        return forwarded, nested(call.type, results)

    def _number(self, call: ops.CustomCall) -> int:
        """Equal calls share a site, so that the simplifier can merge them."""
        key = tuple(x.type for x in call.arguments), *call.attributes.values()
        if key not in self._numbers:
            self._numbers[key] = len(self._sites)
            self._sites.append(self._site(call))
        return self._numbers[key]

    def _site(self, call: ops.CustomCall) -> Site:
        target = call.custom_call_target
        handlers = internals.handlers(target)
        if "execute" not in handlers:
            raise UnsupportedError(f"no handler is registered for the custom call {target!r}")
        for stage in handlers.keys() - {"instantiate", "execute"}:
            raise UnsupportedError(f"the custom call {target!r} has a {stage} stage")
        elements = call.type.elements if isinstance(call.type, TupleType) else ()
        results = self._ports(elements or [call.type])
        arguments = self._ports(x.type for x in call.arguments)
        for path, number in call.aliases:
            arguments[number].overwritten_by = results[path[0] if path else 0].position
        options = ir.Attribute.parse(call.backend_config or "{}", self._context)
        frame = ffi.CallFrame(
            struct_size=ffi.CallFrame.future.offset,
            arguments=self._buffers(len(arguments)),
            results=self._buffers(len(results)),
            attributes=self._attributes(options),
        )
        ports = (self._array(BufferRecord, side) for side in (arguments, results))
        return Site(handlers.get("instantiate"), handlers["execute"], None, frame, *ports)

    def _ports(self, types: Iterable[Type]) -> list[BufferRecord]:
        ports, position = [], 0
        for type in types:
            if isinstance(type, ArrayType):
                ports.append(
                    BufferRecord(
                        self._buffer(type.dtype.name, type.shape), position, -1, type.nbytes
                    )
                )
                position += 1
            elif type.elements:
                raise UnsupportedError("a typed custom call cannot take or give a nested tuple")
            else:
                ports.append(BufferRecord(self._buffer("token", ()), -1, -1))
        return ports

    def _buffer(self, element: str, shape: Shape) -> ffi.Buffer:
        sizes = self._array(ctypes.c_int64, shape)
        return _sized(ffi.Buffer, dtype=ffi.ELEMENT_TYPES[element], rank=len(shape), sizes=sizes)

    def _buffers(self, count: int) -> ffi.Buffers:
        kinds = self._array(ctypes.c_int32, [ffi.BUFFER_KIND] * count)
        return _sized(ffi.Buffers, count=count, kinds=kinds)

    def _attributes(self, dictionary: ir.DictAttr) -> ffi.Attributes:
        entries = sorted((x.name.encode(), self._attribute(x.attr)) for x in dictionary)
        return _sized(
            ffi.Attributes,
            count=len(entries),
            kinds=self._array(ctypes.c_int32, [kind for _, (kind, _) in entries]),
            names=self._pointers([self._text(name) for name, _ in entries]),
            items=self._pointers([record for _, (_, record) in entries]),
        )

    def _attribute(self, attribute: ir.Attribute) -> tuple[ffi.AttributeKind, ctypes.Structure]:
        if isinstance(attribute, ir.DictAttr):
            return ffi.AttributeKind.DICTIONARY, self._attributes(attribute)
        if isinstance(attribute, ir.StringAttr):
            return ffi.AttributeKind.STRING, self._text(attribute.value_bytes)
        numbers = _numbers_in(attribute)
        dtype = ffi.ELEMENT_TYPES[DType.of(numbers.dtype).name]
        data = self._bytes(numbers.tobytes())
        if numbers.ndim:
            return ffi.AttributeKind.ARRAY, ffi.Vector(dtype, numbers.size, data)
        return ffi.AttributeKind.SCALAR, ffi.Scalar(dtype, data)

    def _text(self, text: bytes) -> ffi.Text:
        return ffi.Text(self._bytes(text), len(text))

    def _bytes(self, data: bytes) -> int:
        return self._keep(ctypes.create_string_buffer(data, len(data) + 1))

    def _pointers(self, records: Sequence[ctypes.Structure]) -> int:
        return self._array(ctypes.c_void_p, [*map(self._keep, records)])

    def _array(self, element: Any, items: Sequence[Any]) -> int:
        return self._keep((element * len(items))(*items))

    def _keep(self, record: Any) -> int:
        self._kept.append(record)
        return ctypes.addressof(record)


def _sized(record: Any, **fields: Any) -> Any:
    return record(struct_size=ctypes.sizeof(record), **fields)


def _numbers_in(attribute: ir.Attribute) -> np.ndarray:
    if isinstance(attribute, ir.BoolAttr):
        return np.array(attribute.value)
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr):
        name = str(attribute.type).replace("ui", "u").replace("si", "s").replace("i", "s")
        return np.array(attribute.value, DType.of(name).numpy)
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute).ravel()
    if type(attribute) in _DENSE_ARRAYS:
        return np.array(list(attribute), _DENSE_ARRAYS[type(attribute)].numpy)
    raise UnsupportedError(f"a custom call cannot have the attribute {attribute}")
