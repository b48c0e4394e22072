"""Gives every stored array its memory.

Kernels are visited from the last back, so that a result's destination passes up the chain of
in-place updates that leads to it, and most arrays are born where they will be needed.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ingot.allocation import round_up
from ingot.codegen.index import dense_strides
from ingot.codegen.kernels.assembly import Placement
from ingot.codegen.kernels.kernel import Kernel
from ingot.hlo import Shape, Value, ops
from ingot.hlo.sizes import at_most, hint, is_static

_SPARE_BYTES = 16 << 20


@dataclass(eq=False)
class Storage:
    """A run of memory, in use from the kernel numbered `first` to the one numbered `last`."""

    size: int
    first: int = 1 << 60
    last: int = -1


class View(NamedTuple):
    """Where an array lies in a storage. `start` is in bytes, and `strides` in elements."""

    storage: Storage
    strides: Shape
    start: int = 0

    @staticmethod
    def dense(array: Value, storage: Storage | None = None) -> View:
        return View(storage or Storage(array.array_type.nbytes), dense_strides(array.shape))


class Destination(NamedTuple):
    """Where a result must end up: over one of the parameters, or in the caller's own memory."""

    parameter: int | None = None
    strides: Shape | None = None


@dataclass
class Buffers:
    views: dict[Value, View] = field(default_factory=dict)
    parameters: list[Storage] = field(default_factory=list)
    destinations: list[Storage] = field(default_factory=list)
    shadows: dict[int, Storage] = field(default_factory=dict)
    """For each result that cannot be written straight over its parameter, where it is instead."""
    temporaries: list[Storage] = field(default_factory=list)


def assign_buffers(
    kernels: Sequence[Kernel],
    placements: Mapping[Value, Placement],
    parameters: Sequence[Value],
    results: Mapping[int, Value],
    destinations: Sequence[Destination],
    untouched_until: int,
) -> Buffers:
    """No parameter is overwritten by the kernel numbered `untouched_until`, or by any before it."""
    assigner = _Assigner(kernels, placements, parameters, untouched_until)
    for number, destination in enumerate(destinations):
        assigner.place_result(number, results.get(number), destination)
    return assigner.finish()


class _Assigner:
    def __init__(
        self,
        kernels: Sequence[Kernel],
        placements: Mapping[Value, Placement],
        parameters: Sequence[Value],
        untouched_until: int,
    ) -> None:
        self.kernels, self.placements, self.parameters = kernels, placements, parameters
        self.untouched_until = untouched_until
        self.wholes = {placement.whole for placement in placements.values()}
        self.born = {x: at for at, kernel in enumerate(kernels) for x in kernel.outputs}
        self.last_read = {x: at for at, kernel in enumerate(kernels) for x in kernel.inputs}
        self.views = {parameter: View.dense(parameter) for parameter in parameters}
        self.buffers = Buffers(self.views, [view.storage for view in self.views.values()])
        self.occupants = dict(zip(self.buffers.parameters, parameters))

    def place_result(self, number: int, result: Value | None, destination: Destination) -> None:
        """A `result` of None is a parameter that keeps its value."""
        if destination.parameter is None:
            storage = Storage(0 if result is None else result.array_type.nbytes)
        else:
            storage = self.buffers.parameters[destination.parameter]
        self.buffers.destinations.append(storage)
        if result is not None:
            if not self._can_be_born_in(storage, result):
                storage = self.buffers.shadows[number] = Storage(result.array_type.nbytes)
            self.views[result] = View(storage, destination.strides or dense_strides(result.shape))

    def finish(self) -> Buffers:
        for at in reversed(range(len(self.kernels))):
            kernel = self.kernels[at]
            for output in kernel.outputs:
                self._leave_in_a_parameter(kernel, output)
                self._use(self._view(output).storage, at)
                self._share_with_an_operand(kernel, at, output)
        for array, at in self.last_read.items():
            if array in self.views:
                self._use(self.views[array].storage, at)
        return self.buffers

    @staticmethod
    def _use(storage: Storage, at: int) -> None:
        storage.first, storage.last = min(storage.first, at), max(storage.last, at)

    def _view(self, array: Value) -> View:
        if array not in self.views:
            if array in self.placements:
                whole, corner = self.placements[array]
                storage, strides, start = self._view(whole)
                start += (
                    sum(at * stride for at, stride in zip(corner, strides)) * array.dtype.itemsize
                )
                self.views[array] = View(storage, strides_within(strides, array.shape), start)
            else:
                self.views[array] = View.dense(array)
                self.buffers.temporaries.append(self.views[array].storage)
        return self.views[array]

    def _can_be_born_in(self, storage: Storage, array: Value) -> bool:
        parameter, at = self.occupants.get(storage), self.born[array]
        if parameter is None:
            return True
        if array in self.wholes or at <= self.untouched_until:
            return False
        last_read = self.last_read.get(parameter, -1)
        return last_read < at or (
            last_read == at and self.kernels[at].may_overwrite(parameter, array)
        )

    def _leave_in_a_parameter(self, kernel: Kernel, output: Value) -> None:
        """A reshape of a parameter that nothing overwrites needs no memory of its own."""
        if output in self.views or output in self.placements or list(kernel.members) != [output]:
            return
        if isinstance(output, ops.Reshape) and isinstance(output.operand, ops.Parameter):
            storage = self.views[output.operand].storage
            if storage not in self.buffers.destinations:
                self.views[output] = View.dense(output, storage)

    def _share_with_an_operand(self, kernel: Kernel, at: int, output: Value) -> None:
        view = self.views[output]
        if output in self.placements or view.strides != dense_strides(output.shape):
            return
        if self.last_read.get(self.occupants.get(view.storage), -1) >= at:  # type: ignore[arg-type]
            return
        for operand in (
            [kernel.starts_from[output]] if output in kernel.starts_from else kernel.reads
        ):
            is_taken = operand in self.views or operand in self.placements or operand in self.wholes
            if (
                not is_taken
                and operand in self.born
                and self.last_read[operand] == at
                and kernel.may_overwrite(operand, output)
                and self._can_be_born_in(view.storage, operand)
            ):
                self.views[operand] = View.dense(operand, view.storage)
                return


def strides_within(whole: Shape, part: Shape) -> Shape:
    """The strides of a part of an array. As everywhere, a dimension of size 1 gets 0."""
    return tuple(0 if size == 1 else stride for stride, size in zip(whole, part))


def lay_out(storages: Sequence[Storage], is_shared: bool) -> tuple[dict[Storage, int], int]:
    """Give each storage an offset that is free for its life, and also return the total size.

    Writing where another core last wrote is slow. Arrays of one size are shared out alike, so in
    memory that `is_shared` they reuse only each other's places, unless that takes far more room.
    """
    storages = sorted(storages, key=lambda storage: (storage.first, -hint(storage.size)))
    offsets, total = _lay_out_static([x for x in storages if is_static(x.size)], is_shared)
    for slot in _slots([x for x in storages if not is_static(x.size)]):
        offsets.update(dict.fromkeys(slot, total))
        total += round_up(slot[0].size)
    return offsets, total


def _slots(storages: Sequence[Storage]) -> list[list[Storage]]:
    """Groups that can share one place. The first of each is provably its largest."""
    slots: list[list[Storage]] = []
    for storage in storages:
        free = [slot for slot in slots if slot[-1].last < storage.first]
        free.sort(key=lambda slot: (slot[0].size != storage.size, hint(slot[0].size)))
        slot = next((slot for slot in free if at_most(storage.size, slot[0].size)), None)
        if slot is None:
            slots.append([storage])
        else:
            slot.append(storage)
    return slots


def _lay_out_static(storages: Sequence[Storage], is_shared: bool) -> tuple[dict[Storage, int], int]:
    packed = _first_fit(storages)
    if not is_shared:
        return packed
    offsets, total = {}, 0
    for size in sorted({storage.size for storage in storages}):
        alike, extent = _first_fit([storage for storage in storages if storage.size == size])
        offsets.update({storage: total + offset for storage, offset in alike.items()})
        total += extent
    return (offsets, total) if total <= 1.5 * packed[1] + _SPARE_BYTES else packed


def _first_fit(storages: Sequence[Storage]) -> tuple[dict[Storage, int], int]:
    offsets: dict[Storage, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for storage in storages:
        live = [span for span in live if span[2] >= storage.first]
        offset, size = 0, round_up(storage.size)
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(live, (offset, offset + size, storage.last))
        offsets[storage], total = offset, max(total, offset + size)
    return offsets, total
