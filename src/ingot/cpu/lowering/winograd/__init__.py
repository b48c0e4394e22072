"""Uses Winograd's convolution, which trades most of the multiplications for additions.

It mixes a whole tile of the input into each output, so `guard` decides on every call whether it is
as accurate as a sum must be. If not, the convolution is direct.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ingot import hlo
from ingot.cpu.lowering.winograd.forms import winograd_form
from ingot.cpu.lowering.winograd.guard import inspect_windows
from ingot.cpu.lowering.winograd.transforms import convolve
from ingot.cpu.target import Target
from ingot.hlo import Computation, Shape, Value, ops
from ingot.passes.invariance import (
    Invariants,
    copied,
    fixed_parameters,
    has_captures,
)
from ingot.passes.rewriting import inherit_origin

_LONGEST_EPILOGUE = 24


def apply_winograd(computation: Computation, fixed: Iterable[Value], target: Target) -> Computation:
    if computation.is_rare:
        return computation
    invariants, new = Invariants(computation, fixed), dict[Value, Value]()
    layers: dict[Value, tuple[ops.Convolution, Shape, list[Value]]] = {}
    taken: set[Value] = set()
    for op in computation.ops:
        form = isinstance(op, ops.Convolution) and winograd_form(op, op.rhs in invariants, target)
        if form and isinstance(op, ops.Convolution):
            epilogue = _epilogue(op, computation, taken)
            layers[epilogue[-1]] = op, form.outputs, epilogue
            taken.update(epilogue)

    def change(old: Value, op: Value) -> Value:
        if old in layers:
            convolution, tile, epilogue = layers[old]
            outer = {x: new[x] for member in epilogue for x in member.operands if x not in epilogue}
            current = convolution.with_operands(outer[x] for x in convolution.operands)
            op = _layer(current, tile, lambda y: copied([old], outer | {convolution: y})[0])
        elif has_captures(op):
            op = op.with_computations(
                lambda inner: apply_winograd(
                    inner, fixed_parameters(old, inner, invariants), target
                )
            )
        new[old] = op
        return op

    return computation.transform(change)


def _epilogue(op: Value, computation: Computation, taken: set[Value]) -> list[Value]:
    """`op`, and the ops in step after it, up to the last through which all their uses pass."""
    chain, best, open_uses = [op], 1, list(computation.users[op])
    while open_uses and len(chain) < _LONGEST_EPILOGUE:
        user = min(open_uses, key=lambda user: user.serial)
        if not isinstance(user, ops.Elementwise | ops.Reshape) or user in taken:
            break
        chain.append(user)
        open_uses = [x for x in open_uses if x is not user]
        if not open_uses:
            best = len(chain)
        open_uses += computation.users[user]
    return chain[:best]


def _layer(op: ops.Convolution, tile: Shape, finish: Callable[[Value], Value]) -> Value:
    image_order, kernel_order, result_order = op.orders
    kernel, shape = hlo.transpose(op.rhs, kernel_order), hlo.pick(op.shape, result_order)
    steps = op.window.rhs_dilate
    spare = [-n % (m * step) for n, m, step in zip(shape[1:], tile, steps)]
    pixels = hlo.transpose(op.lhs, image_order)
    is_accurate, is_blank = inspect_windows(pixels, kernel, op.window)
    padding = [(low, high + more) for (low, high), more in zip(op.window.pad, spare)]
    image = hlo.pad(pixels, 0, [(0, 0), *padding, (0, 0)])

    def finished(result: Value) -> Value:
        return finish(inherit_origin(hlo.transpose(result, np.argsort(result_order)), op))

    def direct() -> Value:
        needed = [size - more for size, more in zip(image.shape, [0, *spare, 0])]
        return finished(
            hlo.convolution(hlo.slice(image, [0] * op.rank, needed), kernel, rhs_dilation=steps)
        )

    def quick() -> Value:
        result = hlo.slice(convolve(image, kernel, tile, steps), [0] * op.rank, shape)
        return finished(hlo.select(hlo.broadcast(is_blank, shape, range(op.rank - 1)), 0, result))

    choice = hlo.cond(is_accurate, quick, direct)[0].operands[0]
    usual, safe = choice.computations
    return inherit_origin(choice.replace(branches=(usual, replace(safe, is_rare=True)))[0], op)
