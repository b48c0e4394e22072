"""A compiled program, loaded, and bound to its variables."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ingot import progress
from ingot.errors import Error, failure
from ingot.runtime import memory
from ingot.runtime.deferred import Deferred
from ingot.runtime.image import VARIES, ArraySpec, Image, image_of, layouts
from ingot.runtime.inputs import as_array
from ingot.runtime.loader import Library
from ingot.runtime.native.records import ArrayRecord, CallRecord, Native, Status
from ingot.runtime.native.support import support
from ingot.runtime.options import Options
from ingot.runtime.pool import shared_pool
from ingot.runtime.variable import Variable, bindings_of, in_turn
from ingot.runtime.weights import Weights

if TYPE_CHECKING:
    from ingot.hlo import Computation, Program
    from ingot.hlo.sizes import Symbol

_MEASURE = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)


class Executable(Native):
    """The program's last parameters are the variables. A call takes the others, in order."""

    def __init__(
        self,
        program: Program,
        variables: Sequence[Variable],
        options: Options,
        example: Mapping[Symbol, int] | None = None,
        is_keyed_by_example: bool = False,
    ) -> None:
        wanted = layouts(program.parameter_types[len(program.parameter_types) - len(variables) :])
        for variable, layout in zip(variables, wanted, strict=True):
            if (variable.storage.dtype, variable.storage.shape) != layout:
                raise Error(f"{variable} is used as {layout.dtype}{list(layout.shape)}")
        prepared: list[Weights] = []

        def prepare(computation: Deferred[Computation], positions: tuple[int, ...]) -> None:
            weights = Weights(computation, [variables[at] for at in positions], options.threads)
            support(options.cache)
            with progress.phase("preparing weights"):
                in_turn(weights.sources, weights.refresh)
            prepared.append(weights)

        image = image_of(program, len(variables), options, example, is_keyed_by_example, prepare)
        self._bind(image, variables, options, weights=next(iter(prepared), None))

    @classmethod
    def load(cls, image: Image, variables: Sequence[Variable], options: Options) -> Executable:
        """Make one from code that was compiled earlier."""
        executable = cls.__new__(cls)
        executable._bind(image, variables, options)
        return executable

    def with_variables(self, variables: Sequence[Variable]) -> Executable:
        """The same code on variables of the same types. It shares the weights if it can."""
        twin = Executable.__new__(Executable)
        twin._bind(self.image, variables, self.options, self, self.weights)
        return twin

    def _bind(
        self,
        image: Image,
        variables: Sequence[Variable],
        options: Options,
        twin: Executable | None = None,
        weights: Weights | None = None,
    ) -> None:
        self.image, self.variables, self.options = image, tuple(variables), options
        self._library: Library = twin._library if twin else _load(image)
        sources = tuple(variables[position] for position in image.prepared_from)
        self.weights: Weights = (
            weights
            if weights and weights.sources == sources
            else Weights(image.prepare, sources, options.threads)
        )
        self.sequel: Executable | None = None
        if twin and twin.sequel:
            self.sequel = twin.sequel.with_variables(variables)
        elif image.sequel:
            self.sequel = Executable.load(image.sequel, variables, options)
        self._make_callable()

    @property
    def address(self) -> int:
        """That of the entry point."""
        return self._library.addresses[self.image.entry]

    @property
    def is_general(self) -> bool:
        """Whether it serves arguments of more than one shape."""
        return any(VARIES in layout.shape for layout in self.image.arguments)

    def serves(self, arrays: Sequence[np.ndarray]) -> bool:
        image = self.image
        for array, (dtype, shape) in zip(arrays, image.arguments, strict=True):
            if (array.dtype, array.ndim) != (dtype, len(shape)):
                return False
            if any(wanted not in (size, VARIES) for size, wanted in zip(array.shape, shape)):
                return False
        if not image.measure:
            return True
        given = _table([size for array in arrays for size in array.shape])
        measure = _MEASURE(self._library.addresses[image.measure])
        return bool(measure(given, _table(_sizes(image.results)), _table([0, 0])))

    def _make_callable(self) -> None:
        self._run = support(self.options.cache).run
        self._kept: list[Any] = []
        self._record = self._describe_call()
        self._native = np.frombuffer(memoryview(self._record).cast("B"), np.uint8)
        weakref.finalize(self, memory.blocks.clear).atexit = False

    def _describe_call(self) -> CallRecord:
        image, variables = self.image, self.variables
        used, written = ([variables[at] for at in x] for x in (image.used, image.written))
        bindings = bindings_of(used, written, self.weights.sources)
        addresses = [ctypes.addressof(variable.address) for variable in variables]
        return CallRecord(
            argument_count=len(image.arguments),
            arguments=self._ports(image.arguments),
            result_count=len(image.results),
            results=self._ports(image.results),
            variable_count=len(variables),
            variables=self._keep((ctypes.c_void_p * len(addresses))(*addresses)),
            binding_count=len(bindings),
            bindings=self._keep(bindings),
            prepared=ctypes.addressof(self.weights.record),
            entry=self.address,
            pool=shared_pool(self.options.cache).address if image.is_threaded else None,
            measure=self._library.addresses.get(image.measure),
            argument_size_count=len(_sizes(image.arguments)),
            result_size_count=len(_sizes(image.results)),
            result_sizes=self._keep(_table(_sizes(image.results))),
            has_result_sizes=image.has_result_sizes,
            workspace_bytes=_addressable(image.workspace_bytes),
            cycles=min(int(image.cycles), 1 << 62),
            releases_gil=image.is_cancellable or bool(image.symbols),
            is_cancellable=image.is_cancellable,
            sequel=id(self.sequel) if self.sequel else None,
        )

    def _keep(self, record: Any) -> int:
        self._kept.append(record)
        return ctypes.addressof(record)

    def _ports(self, types: Sequence[ArraySpec]) -> int:
        ports = []
        for layout in types:
            dtype = np.dtype(layout.dtype.type)  # NumPy's own instance, which lives for good.
            _addressable(dtype.itemsize * abs(math.prod(layout.shape)))
            sizes = self._keep(_table(layout.shape))
            ports.append(
                ArrayRecord(id(dtype), dtype.num, len(layout.shape), sizes, dtype.itemsize)
            )
        return self._keep((ArrayRecord * len(ports))(*ports))

    def attempt(self, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...] | None:
        """The results, or None if it does not take these very arrays."""
        results: tuple[np.ndarray, ...] | None = self._run(self, tuple(arrays))
        return results

    def __call__(self, *arrays: Any) -> tuple[np.ndarray, ...]:
        results: tuple[np.ndarray, ...] | None = self._run(self, arrays)
        if results is None:
            if len(arrays) != len(self.image.arguments):
                raise Error(f"expected {len(self.image.arguments)} arguments, not {len(arrays)}")
            converted = [
                as_array(
                    array, dtype, tuple(None if n == VARIES else n for n in shape), f"argument {at}"
                )
                for at, (array, (dtype, shape)) in enumerate(zip(arrays, self.image.arguments))
            ]
            results = self._run(self, tuple(converted))
            if results is None:
                raise Error("there is not enough memory for arrays of these sizes")
        return results

    def retire(self) -> None:
        """Make calls that have not begun raise `Retired`, even those that wait for their turn."""
        self._record.is_retired = True

    def prepare(self) -> None:
        """Do now what the next call would otherwise do first."""
        in_turn(self.weights.sources, self._refresh_weights)

    # The call wrapper calls these two by name.

    def _refresh_weights(self) -> None:
        self.weights.refresh()

    def _raise_failure(self, record: bytes) -> NoReturn:
        from ingot.hlo.ops.control import check_message

        message = self.image.messages[Status.from_buffer_copy(record).outcome - 1]
        values = [
            np.frombuffer(record, dtype, 1, Status.values.offset + 8 * slot)[0]
            for slot, dtype in enumerate(message.dtypes)
        ]
        raise failure(check_message(message.texts, values), message.tag)


def _sizes(layouts: Sequence[ArraySpec]) -> list[int]:
    return [size for layout in layouts for size in layout.shape]


def _table(sizes: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(sizes))(*sizes)


def _addressable(size: int) -> int:
    if size >= 1 << 60:
        raise Error(f"there is not enough memory for {size:,} bytes")
    return size


def _load(image: Image) -> Library:
    imports = {}
    if image.symbols:
        from ingot.runtime import custom_calls

        imports = {name: custom_calls.address_of(name) for name in image.symbols}
    return Library(image.code, imports)
