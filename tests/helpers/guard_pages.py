"""Calls generated code with every buffer against a page that faults when it is touched.

Each call runs twice: with the buffers at the start of their pages, and then at the end. Arguments
and weights are read-only. Results and the workspace start as NaN in one run and as ordinary
numbers in the other, and the two must give the same bits.
"""

import ctypes
import math
import mmap

import numpy as np

from ingot import Error, hlo
from ingot.api.session import Session
from ingot.cpu import abi
from ingot.cpu.abi import round_up
from ingot.cpu.compiler import compile_program
from ingot.hlo.ops.control import check_message
from ingot.hlo.sizes import bind_symbols
from ingot.runtime.linker import link
from ingot.runtime.loader import Library
from ingot.runtime.memory import address_of
from ingot.runtime.pool import shared_pool
from ingot.tf.graph.translation import Translation

GUARD_BYTES = 64 << 20
"""Address space is free, and a wide guard also catches an access that strides far past the end."""

ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 6)
MEASURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
PROTECT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
mprotect = PROTECT(("mprotect", ctypes.CDLL(None)))


def fenced(array, is_at_end, is_writable=True):
    """A copy that touches a guard at one of its ends."""
    room = round_up(array.nbytes, mmap.PAGESIZE)
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
    start = GUARD_BYTES + (room - array.nbytes) * is_at_end
    copy = np.ndarray(array.shape, array.dtype, pages, start)
    copy[...] = array
    access = mmap.PROT_READ | mmap.PROT_WRITE * is_writable
    assert mprotect(address_of(pages), len(pages), 0) == 0
    assert mprotect(address_of(pages) + GUARD_BYTES, room, access) == 0
    return copy


def table(arrays):
    return np.array([address_of(array) for array in arrays], np.uint64)


class Guarded:
    """Takes every parameter of a program, and returns its results and then its updates."""

    def __init__(self, program, options, example=None):
        self.program = program
        compiled = compile_program(program, options.target, options.threads, example=example)
        self.compiled, self._library = compiled, Library(link(compiled.object_code))
        self._entry = ENTRY(self._library.addresses[compiled.entry])

    def _measured(self, arrays):
        """The tables of the arguments' and the results' sizes, and the bytes of workspace."""
        given = np.array([size for array in arrays for size in array.shape], np.int64)
        sizes = [size for x in self.program.result_types for size in x.shape]
        if not self.compiled.measure:
            return given, np.array(sizes, np.int64), self.compiled.workspace_bytes
        tables = given, np.zeros(len(sizes), np.int64), np.zeros(2, np.int64)
        measure = MEASURE(self._library.addresses[self.compiled.measure])
        assert measure(*map(address_of, tables)), [str(x) for x in self.compiled.guards]
        return given, tables[1], int(tables[2][0])

    def _shapes(self, sizes):
        rest = iter(sizes.tolist())
        return [[next(rest) for _ in x.shape] for x in self.program.result_types]

    def __call__(self, *arrays):
        arrays = [np.asarray(array, order="C") for array in arrays]
        prepare = self.compiled.prepare
        sources = [
            arrays[position].ravel().view(parameter.dtype.numpy).reshape(parameter.shape)
            for position, parameter in zip(self.compiled.prepared_from, prepare.parameters)
        ]
        weights = hlo.interpret(prepare, *sources)
        first, second = (self._run(arrays, weights, is_at_end) for is_at_end in (False, True))
        if isinstance(first, str) or isinstance(second, str):
            assert first == second
            raise Error(first)
        for one, other in zip(first, second):
            assert one.tobytes() == other.tobytes(), "a result depends on unwritten memory"
        return first

    def _run(self, arrays, weights, is_at_end):
        """The outputs, or the message of the check that failed."""

        def unwritten(size):
            return fenced(np.full(size, 0xFF if is_at_end else 0x41, np.uint8), is_at_end)

        updates = self.program.updates
        arguments = [fenced(x, is_at_end, at in updates) for at, x in enumerate(arrays)]
        weights = [fenced(np.asarray(x), is_at_end, False) for x in weights]
        given, sizes, workspace_bytes = self._measured(arrays)
        results = [
            unwritten(math.prod(shape) * x.dtype.itemsize).view(x.dtype.numpy)
            for x, shape in zip(self.program.result_types, self._shapes(sizes))
        ]
        groups = [*arguments, given], [*results, sizes], weights
        tables = [fenced(table(x), is_at_end, False) for x in groups]
        workspace = unwritten(round_up(workspace_bytes))
        status = fenced(np.zeros(abi.STATUS_BYTES, np.uint8), is_at_end)
        pool = shared_pool().address if self.compiled.is_threaded else None
        outcome = self._entry(*map(address_of, [*tables, workspace]), pool, address_of(status))
        if outcome == 0:
            shapes = self._shapes(sizes)
            results = [x[: math.prod(shape)].reshape(shape) for x, shape in zip(results, shapes)]
            return tuple(x.copy() for x in [*results, *(arguments[at] for at in updates)])
        for at in updates:
            assert arguments[at].tobytes() == arrays[at].tobytes(), "a failed call changed state"
        site, slots = self.compiled.checks[outcome - 1], status[abi.STATUS_VALUES_OFFSET :]
        values = [slots[8 * at :].view(dtype.numpy)[0] for at, dtype in enumerate(site.dtypes)]
        return check_message(site.texts, values)


def guard_graphs(monkeypatch):
    """Make every stage of a TensorFlow graph run between guards."""
    monkeypatch.setattr(Session, "compile_once", _guarded_stage)
    monkeypatch.setattr(Translation, "is_whole", lambda *_: False)


def _guarded_stage(session, stage):
    program, variables = stage.program, session.variables_of(stage)
    count = len(program.result_types)

    def call(*arrays):
        shapes = [(x.shape, y.shape) for x, y in zip(program.parameter_types, arrays)]
        guarded = Guarded(program, session.options, bind_symbols(shapes))
        outputs = guarded(*arrays, *(variable.read() for variable in variables))
        for position, value in zip(program.updates, outputs[count:]):
            variables[position - len(arrays)].assign(value)
        return outputs[:count]

    return call
