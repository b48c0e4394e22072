"""Chooses which axis of a nest threads share out, so that data stays with the core that has it.

Reading what another core wrote costs several times more than reading the shared cache. A way of
sharing an array is known by its span: the elements that the shared axis stretches over.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ingot.cpu.costs import Costs
from ingot.cpu.plan.traffic import Access, Traffic
from ingot.hlo import Value
from ingot.hlo.sizes import hint

UNSHARED = 0
"""The span of an array that changes, and that one thread wrote."""
_UNKNOWN = -1
_UNPREFETCHED_SLOWDOWN = 4
_LONGEST_UNPREFETCHED = 64 << 10
_DWARFS = 32
_READ_ONLY_COST = 0.2
_SHORT_SPAN = 4096
_INTERLEAVED_COST = 1.0
_STRIDED_OUTPUT_COST = 0.3


def first_span(size: int) -> int:
    """A guess for `size` bytes that no kernel has touched yet, such as the state of a loop."""
    return UNSHARED if hint(size) <= _LONGEST_UNPREFETCHED else _UNKNOWN


def sharing_order(traffic: Traffic, axes: Sequence[int], spans: Mapping[Value, int]) -> list[int]:
    """The axes from the best to share out to the worst. `spans` has every array that can change."""
    accesses = traffic.widest_accesses

    def cost(axis: int) -> float:
        return sum(
            traffic.touched_bytes(x) * _cost(traffic, x, axis, spans.get(x.array)) for x in accesses
        )

    return sorted(axes, key=cost)


def cycles_to_move(traffic: Traffic, axis: int, spans: Mapping[Value, int], costs: Costs) -> float:
    """How much more it costs to fetch data if threads share out `axis` than if one thread works."""
    accesses = [access for access in traffic.widest_accesses if access.array in spans]
    inputs = [access for access in accesses if not access.is_store]
    is_local = all(spans[access.array] == UNSHARED for access in inputs)
    read = sum(map(traffic.touched_bytes, inputs))
    stores = [access for access in accesses if access.is_store and spans[access.array] != UNSHARED]
    # A large result made from little, such as an outer sum, is as well written by any core.
    is_local = is_local and sum(map(traffic.touched_bytes, stores)) < _DWARFS * read
    moved = 0.0
    for access in accesses if inputs and is_local else inputs:
        if access.is_store or spans[access.array] == UNSHARED:
            # What every thread reads must also be taken back before it is next written.
            moved += traffic.touched_bytes(access) * (0.5 if axis in access.axes else 1.5)
        elif spans[access.array] != _UNKNOWN:
            moved -= traffic.touched_bytes(access) / 2
    return min(max(moved, 0), _LONGEST_UNPREFETCHED) * _UNPREFETCHED_SLOWDOWN / costs.between_cores


def spans_after(traffic: Traffic, axis: int) -> dict[Value, int]:
    """How the arrays are left, when threads share out `axis`."""
    spans = {access.array: _span(traffic, access, axis) for access in traffic.accesses}
    return {array: span for array, span in spans.items() if span}


def _span(traffic: Traffic, access: Access, axis: int) -> int:
    stride = access.strides[axis]
    return access.elements if stride is None else abs(stride) * traffic.axes[axis].size


def _cost(traffic: Traffic, access: Access, axis: int, held: int | None) -> float:
    span = _span(traffic, access, axis)
    if not span:  # Every thread reads all of it.
        return _READ_ONLY_COST if held is None else 1
    # A core prefetches past the end of each short run, into lines that its neighbour is writing.
    is_interleaved = span < access.elements and span * access.array.dtype.itemsize < _SHORT_SPAN
    if access.is_store and is_interleaved:
        return _INTERLEAVED_COST + (0 if held and 0.7 < span / held < 1.4 else _STRIDED_OUTPUT_COST)
    if held is not None and held > 0:
        return 0 if 0.7 < span / held < 1.4 else 0.6
    # Most kernels share out their outermost axis, so that is how an output is best left.
    return _STRIDED_OUTPUT_COST if access.is_store and span < 0.7 * access.elements else 0
