"""The custom calls that need no native target: an argmax, and JAX's to LAPACK and to libm."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.value import require
from ingot.lib import linalg, special
from ingot.lib.linalg import matrices, small
from ingot.lib.linalg.householder import apply_reflections

ARGMAX = "argmax_float_1d_xla_impl"
_SPECIAL: dict[str, Callable[[Value], Value]] = {
    "cpu_lgamma_ffi": special.lgamma,
    "cpu_digamma_ffi": lambda x: hlo.select(hlo.equal(x, 0), -1 / x, special.digamma(x)),
}


def built_in(call: ops.CustomCall) -> Value:
    """What stands for a call, which is the call itself if its target is the user's to supply."""
    target = call.custom_call_target
    routine = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    try:
        if target == ARGMAX:
            result = _argmax(call)
        elif target in _SPECIAL:
            require(
                [x.dtype.is_float for x in call.arguments] == [True], "it takes one float array"
            )
            result = _SPECIAL[target](call.arguments[0])
        elif routine and routine[1] in _LAPACK:
            result = _lapack(call, *_LAPACK[routine[1]])
        elif call.api_version in (ops.CustomCall.api_version, call.FALLIBLE):
            return call
        else:
            raise UnsupportedError(f"it is not built in, and {call.api_version} is not supported")
        require(result.type == call.type, f"it gives {result.type}, not {call.type}")
    except Error as error:
        raise type(error)(f"the custom call {target!r}: {error}") from None
    return result


def is_best_generated(call: ops.CustomCall) -> bool:
    """Whether a call is built in, and either fuses or is too small to repay a library's start."""
    routine = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", call.custom_call_target)
    match routine and routine[1], call.arguments:
        # These give the same results, but for rounding, whoever computes them.
        case "potrf" | "trsm" | "getrf", (a, *_):
            return _is_small(a)
        case "geqrf" | "orgqr", (a, *_):
            return _is_narrow(a)
        case "ormqr", (a, _, c):
            return _is_narrow(a) and _is_narrow(c) and "left = true" in call.backend_config
    return call.custom_call_target in _SPECIAL


def _is_narrow(a: Value) -> bool:
    return a.size > 0 and a.shape[-1] <= small.LARGEST and a.dtype.is_float


def _is_small(a: Value) -> bool:
    return a.size > 0 and max(a.shape[-2:]) <= small.LARGEST


def _argmax(call: ops.CustomCall) -> Value:
    is_valid = [x.dtype for x in call.arguments] == [hlo.f32, hlo.s64]
    require(is_valid and call.arguments[1].size == 1, "it takes f32 values and an s64 count")
    values, count = call.arguments[0].reshape([-1]), call.arguments[1].reshape([])
    known = hlo.literal_of(count)
    if known is not None:
        values = values[: max(int(known), 0)]
    else:
        index_type = hlo.s32 if values.size < 2**31 else hlo.s64
        limit = hlo.clamp(0, count, values.size).astype(index_type)
        values = hlo.select(hlo.iota(index_type, values.shape) < limit, values, float("-inf"))
    index = hlo.argmax(values, 0, hlo.s64)
    return (
        index.reshape(call.shape) if isinstance(call.type, ArrayType) else hlo.make_tuple([index])
    )


class _Options(dict[str, str]):
    """LAPACK's flags and one-letter arguments, which JAX writes as in `{uplo = 76 : ui8}`."""

    def __missing__(self, name: str) -> str:
        raise Error(f"its backend_config lacks {name}")


def _lapack(
    call: ops.CustomCall, ranks: Sequence[int], routine: Callable[..., list[Value]]
) -> Value:
    """`ranks` counts the axes that each operand has after the batch."""
    operands = call.arguments
    batches = {x.shape[:-rank] if x.rank >= rank else None for x, rank in zip(operands, ranks)}
    is_valid = len(operands) == len(ranks) and len(batches) == 1 and None not in batches
    is_valid = is_valid and all(x.dtype.kind in hlo.Kind.INEXACT for x in operands)
    require(is_valid, f"it cannot take ({', '.join(str(x.type) for x in operands)})")
    codes = re.findall(r"(\w+) = (\d{2}) :", call.backend_config)
    options = _Options(re.findall(r"(\w+) = (true|false)", call.backend_config))
    options.update((name, chr(int(code))) for name, code in codes)
    results = routine(options, *operands)
    return results[0] if len(results) == 1 else hlo.make_tuple(results)


def _info(vectors: Value) -> Value:
    """LAPACK's status, which is nonzero for each problem that went wrong."""
    return hlo.reduce_any(hlo.is_nan(vectors), -1).astype(hlo.s32)


def _potrf(options: _Options, a: Value) -> list[Value]:
    lower = options["uplo"] == "L"
    if _is_small(a):
        (factor,) = small.across_lanes(small.cholesky, a if lower else matrices.transpose(a))
        factor = factor if lower else matrices.transpose(factor)
    else:
        factor = linalg.cholesky(a, lower)
    return [factor, _info(matrices.diagonal(factor))]


def _trsm(options: _Options, a: Value, b: Value) -> list[Value]:
    is_left, lower = options["side"] == "L", options["uplo"] == "L"
    if options["trans_x"] == "C":
        a = hlo.conjugate(a)
    if (options["trans_x"] != "N") == is_left:
        a, lower = matrices.transpose(a), not lower
    b = b if is_left else matrices.transpose(b)
    is_unit = options["diag"] == "U"
    hlo.triangular_solve(a, b)  # Its shape rule checks the arguments.
    if _is_small(a):
        (x,) = small.across_lanes(lambda a, b: small.substitute(a, b, lower, is_unit), a, b)
    else:
        x = linalg.triangular_solve(a, b, lower=lower, unit_diagonal=is_unit)
    return [x if is_left else matrices.transpose(x)]


def _getrf(_: _Options, a: Value) -> list[Value]:
    if _is_small(a):
        factors, pivots = small.across_lanes(small.lu, a)
        pivots = pivots[..., 0]
    else:
        lu = linalg.lu(a)
        factors, pivots = lu.factors, lu.pivots
    is_singular = hlo.reduce_any(hlo.equal(matrices.diagonal(factors), 0), -1)
    return [factors, pivots + 1, is_singular.astype(hlo.s32)]


def _geqrf(_: _Options, a: Value) -> list[Value]:
    if not _is_narrow(a):
        return list(linalg.reflections(a))
    packed, taus = small.across_lanes(small.reflections, a)
    return [packed, taus[..., 0]]


def _reflected(packed: Value, taus: Value, x: Value, inverse: bool) -> Value:
    if not (_is_narrow(packed) and _is_narrow(x) and taus.size):
        return apply_reflections(packed, taus, x, inverse)
    function = functools.partial(small.apply_reflections, inverse=inverse)
    return small.across_lanes(function, packed, taus[..., None], x)[0]


def _ormqr(options: _Options, packed: Value, taus: Value, c: Value) -> list[Value]:
    is_inverse = options["transpose"] == "true"
    if options["left"] == "true":
        return [_reflected(packed, taus, c, is_inverse)]
    return [matrices.adjoint(_reflected(packed, taus, matrices.adjoint(c), not is_inverse))]


def _orgqr(_: _Options, packed: Value, taus: Value) -> list[Value]:
    return [_reflected(packed, taus, matrices.identity(packed.shape, packed.dtype), False)]


def _syevd(options: _Options, a: Value) -> list[Value]:
    values, vectors = linalg.eigh(a, lower=options["uplo"] == "L")
    return [vectors, values, _info(values)]


def _gesdd(options: _Options, a: Value) -> list[Value]:
    u, s, v = linalg.svd(a, full=options["mode"] != "S")
    return [a, s, u, matrices.adjoint(v), _info(s)]


def _gtsv(_: _Options, below: Value, middle: Value, above: Value, b: Value) -> list[Value]:
    x = linalg.tridiagonal_solve(below, middle, above, b)
    return [below, middle, above, x, _info(hlo.reduce_sum(x, -1))]


_LAPACK: dict[str, tuple[Sequence[int], Callable[..., list[Value]]]] = {
    "potrf": ([2], _potrf),
    "trsm": ([2, 2], _trsm),
    "getrf": ([2], _getrf),
    "geqrf": ([2], _geqrf),
    **dict.fromkeys(["orgqr", "ungqr"], ([2, 1], _orgqr)),
    **dict.fromkeys(["ormqr", "unmqr"], ([2, 1, 2], _ormqr)),
    **dict.fromkeys(["syevd", "heevd"], ([2], _syevd)),
    **dict.fromkeys(["gesdd", "gesvd"], ([2], _gesdd)),
    "gtsv": ([1, 1, 1, 2], _gtsv),
}
