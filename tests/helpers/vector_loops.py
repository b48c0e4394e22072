"""Compiles elementwise ops into bare loops over arrays, with no planner in the way."""

import ctypes

import numpy as np

from ingot.codegen.elementwise import emit_elementwise
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.machine import object_code
from ingot.cpu.float_mode import flush_denormals, restore_float_mode
from ingot.cpu.target import Target, host_target
from ingot.hlo import ops
from ingot.hlo.types import ArrayType, DType, s64
from ingot.runtime.linker import link
from ingot.runtime.loader import Library

HOST = host_target()
HASWELL = frozenset({"sse2", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c"})
RUNNABLE = {"host": HOST}
if HOST.architecture == "x86_64":
    RUNNABLE["x86-64"] = Target(HOST.triple, "x86-64", frozenset({"sse2"}))
if HOST.features >= HASWELL:
    RUNNABLE["haswell"] = Target(HOST.triple, "haswell", HASWELL)


def applied(kind, *dtypes, **attributes):
    """An op on scalar parameters."""
    return kind(*(ops.Parameter(at, ArrayType(t, ())) for at, t in enumerate(dtypes)), **attributes)


def loop_module(operations, target, lanes, flushes=False):
    """Function `f{i}(steps, result, *operands)` applies op i to `steps` vectors."""
    module = Module(target)
    for number, op in enumerate(operations):
        code = Code(module, [s64, None, *[None] * len(op.operands)])
        steps, result, *sources = code.parameters
        saved = flush_denormals(code) if flushes else None
        with code.loop(steps) as (step, _):
            operands = [
                code.constant(x.literal.item(), x.dtype)
                if isinstance(x, ops.Constant)
                else code.load(code.offset(source, step * lanes, x.dtype), x.dtype, lanes)
                for x, source in zip(op.operands, sources)
            ]
            value = code.splat(emit_elementwise(code, op, operands), lanes)
            code.store(code.offset(result, step * lanes, op.dtype), value)
        if flushes:
            restore_float_mode(code, saved)
        code.finish(f"f{number}", is_exported=True)
    return module


class Loops:
    def __init__(self, operations, target, lanes=None, flushes=False):
        self.lanes = lanes or target.lanes(DType.f32)
        names = {op: f"f{number}" for number, op in enumerate(operations)}
        compiled = object_code(loop_module(operations, target, self.lanes, flushes))
        self.library = Library(link(compiled))
        self.addresses = {op: self.library.addresses[name] for op, name in names.items()}

    def __call__(self, op, *arrays):
        size = len(arrays[0])
        steps = -(-size // self.lanes)
        padded = [np.resize(x, steps * self.lanes) for x in arrays]
        result = np.empty(steps * self.lanes, op.dtype.numpy)
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(arrays)))
        signature(self.addresses[op])(steps, *(x.ctypes.data for x in (result, *padded)))
        return result[:size]


def sample(dtype, count, seed=0):
    """Normal floats: a third of any magnitude, a third of everyday ones, a third near one."""
    random = np.random.default_rng(seed)
    anywhere = np.frombuffer(random.bytes(count * dtype.itemsize), dtype.numpy)
    anywhere = anywhere[np.isfinite(anywhere)]
    everyday = random.choice([-1, 1], count) * 2 ** random.uniform(-12, 10, count)
    values = [anywhere[np.abs(anywhere) >= dtype.tiny], everyday, random.uniform(-4, 4, count)]
    return np.resize(np.concatenate(values).astype(dtype.numpy), 3 * count)


def ulp_errors(op, result, *operands):
    """The error of each result against the op's own meaning at a higher precision."""
    dtype = op.dtype
    wider = np.float64 if dtype is DType.f32 else np.longdouble
    with np.errstate(all="ignore"):
        exact = np.asarray(op.evaluate(*(x.astype(wider) for x in operands)), wider)
        rounded = exact.astype(dtype.numpy)
        gap = np.ldexp(wider(dtype.epsilon / 2), np.frexp(exact)[1])
        errors = np.nan_to_num(np.abs(result - exact) / gap, nan=np.inf)
        is_special = ~np.isfinite(rounded) & (
            (result == rounded) | np.isnan(result) & np.isnan(exact)
        )
        is_denormal = (np.abs(exact) < dtype.tiny) & (np.abs(result) <= dtype.tiny)
    return np.where(is_special | is_denormal, 0, errors)
