"""Keeps long or rare computations out of the loops that use them, in functions that are shared."""

from __future__ import annotations

from collections.abc import Callable

from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.hlo.types import u8


def outlined(function: Callable[..., Register], *operands: Register) -> Register:
    """Call `function`'s code rather than repeat it. The result has the first operand's type."""
    code, first = operands[0].code, operands[0]
    body = Code(code.module, [x.dtype for x in operands], first.type)
    body.parameters = [
        body.literal(parameter.text, operand.dtype, operand.lanes)
        for parameter, operand in zip(body.parameters, operands)
    ]
    body.return_(function(*body.parameters))
    callee = body.finish(function.__name__.strip("_"))
    text = f"call {first.type} {callee.text}({', '.join(map(str, operands))})"
    return code.pure(text, first.dtype, first.lanes, *operands)


def any_lane(mask: Register) -> Register:
    """Whether any lane is set. It is safe to branch on, even if some lanes are undefined."""
    code = mask.code
    return code.any(code.pure(f"freeze {mask}", mask.dtype, mask.lanes, mask))


def either(
    condition: Register,
    on_true: Callable[[], Register],
    on_false: Callable[[], Register],
    *operands: Register,
    is_rare: bool = False,
) -> Register:
    """A branch between pure functions of `operands`. It leaves loops as pure instructions do."""
    code, inner = condition.code, condition.code.scope
    scopes = [inner.fence, condition.scope, *(x.scope for x in operands)]
    code.scope = max(scopes, key=lambda scope: scope.depth)
    (result,) = code.choose(condition, lambda: [on_true()], lambda: [on_false()], is_rare)
    code.scope = inner
    return result


def patched(
    usual: Register, is_rare: Register, function: Callable[..., Register], *operands: Register
) -> Register:
    """`usual`, but in each lane that `is_rare`, a function of the operands' scalars."""

    def patch(result: Register, flags: Register, *vectors: Register) -> Register:
        code = result.code
        with code.loop(result.lanes, [result]) as (lane, carried):
            scalars, before = [code.extract(x, lane) for x in vectors], carried[0]
            carried.update(
                code.choose(
                    any_lane(code.extract(flags, lane).ne(0)),
                    lambda: [code.insert(before, outlined(function, *scalars), lane)],
                    lambda: [before],
                )
            )
        return carried[0]

    def slow_path() -> Register:
        if usual.lanes == 1:
            return outlined(function, *operands)
        return outlined(patch, usual, usual.code.convert(is_rare, u8), *operands)

    return either(any_lane(is_rare), slow_path, lambda: usual, usual, *operands, is_rare=True)
