"""Lowers a convolution to a contraction over a view of its input's patches, never a copy."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ingot import hlo
from ingot.codegen.ops import Patches
from ingot.cpu.lowering.contraction import before_widening, contract, working_dtype
from ingot.cpu.lowering.factor import Factor, Label
from ingot.cpu.lowering.words import WORTH_PAIRING, DotInstruction, instruction_for
from ingot.cpu.target import Target
from ingot.hlo import Value, Window, ops, with_item
from ingot.hlo.sizes import ceil_divide, is_static
from ingot.passes.invariance import Stored


def lower_convolution(op: ops.Convolution, is_fixed: Sequence[bool], target: Target) -> Value:
    image_labels, kernel_labels, result_labels = re.split("_|->", op.dim_labels)
    dtype, instruction = working_dtype(op.dtype), _dot_instruction(op, target)
    lhs, rhs = (x if instruction else x.astype(op.dtype) for x in op.operands)
    if not instruction:
        lhs, rhs = lhs.astype(dtype), before_widening(rhs) if is_fixed[1] else rhs.astype(dtype)
    image = Factor(lhs, tuple(image_labels.replace("f", "i")))
    kernel = Factor(
        rhs, tuple(("tap", x) if x.isdigit() else x for x in kernel_labels), is_fixed[1]
    )
    if instruction:
        image, kernel = instruction.pack(image, kernel, "i")
    window, parallel = op.window, list[Label](result_labels.replace("f", "o"))
    cuts: dict[Label, int] = {}
    uneven: list[tuple[str, int]] = []
    for axis in range(len(window.size)):
        if window.lhs_dilate[axis] > 1 and window.stride[axis] == window.rhs_dilate[axis] == 1:
            if long_phases := window.size[axis] % window.lhs_dilate[axis]:
                uneven.append((str(axis), long_phases))
            kernel, window, cuts[str(axis)] = _in_phases(
                kernel, window, axis, op.shape[result_labels.index(str(axis))], image
            )
            parallel.insert(parallel.index(str(axis)) + 1, ("phase", str(axis)))
    has_groups_last = not instruction and _suits_groups_last(op, target.lanes(dtype))
    if (groups := op.feature_group_count * op.batch_group_count) > 1:
        image = image.split("b" if op.batch_group_count > 1 else "i", "group", groups)
        kernel = kernel.split("o", "group", groups)
        parallel.insert(parallel.index("o") + has_groups_last, "group")
    image = _padded(image, window, instruction.zero if instruction else 0)
    if has_groups_last:
        image, kernel = (_stored_with_groups_last(factor) for factor in (image, kernel))
    image = _patches_of(image, window)

    def contracted(image: Factor, kernel: Factor) -> Value:
        if instruction:
            return instruction.contract(image, kernel, parallel, target)
        return contract(image, kernel, parallel, dtype, target)

    result = _by_phase_length(image, kernel, parallel, uneven, contracted)
    if has_groups_last:
        result = hlo.move_axis(Stored(result), -1, -2)
    shape = [
        result.shape[parallel.index(label)] * result.shape[parallel.index(label) + 1]
        if label in cuts
        else size
        for label, size in zip(result_labels, op.shape)
    ]
    starts = [cuts.get(label, 0) for label in result_labels]
    result = hlo.slice(
        result.reshape(shape), starts, [at + size for at, size in zip(starts, op.shape)]
    )
    return result.astype(op.dtype)


def _suits_groups_last(op: ops.Convolution, lanes: int) -> bool:
    """Whether the groups fill a vector so much better than one's outputs as to repay transposes."""
    groups, (_, kernel, result) = op.feature_group_count, op.orders
    if groups == 1 or op.rhs.symbols or not op.rhs.size or result[-1] != op.rank - 1:
        return False
    outputs, terms = op.shape[-1] // groups, op.rhs.size // op.shape[-1]
    vectors = groups * ceil_divide(outputs, lanes), outputs * ceil_divide(groups, lanes)
    is_depthwise = op.rhs.shape[kernel[-2]] == 1
    return not is_depthwise and outputs < lanes and vectors[0] * terms > vectors[1] * (terms + 16)


def _stored_with_groups_last(factor: Factor) -> Factor:
    factor = factor.arranged(sorted(factor.labels, key=lambda label: label == "group"))
    return replace(factor, value=Stored(factor.value))


def _by_phase_length(
    image: Factor,
    kernel: Factor,
    parallel: Sequence[Label],
    uneven: Sequence[tuple[str, int]],
    contracted: Callable[[Factor, Factor], Value],
) -> Value:
    """Contract apart the phases whose first tap is padding, since zero times infinity is NaN.

    `uneven` has each axis with such phases, and how many phases before them have every tap.
    """
    if not uneven:
        return contracted(image, kernel)
    (axis, count), *rest = uneven
    phase, tap = ("phase", axis), ("tap", axis)
    phases, taps = kernel.size([phase]), kernel.size([tap])
    long = _by_phase_length(image, kernel.sliced(phase, 0, count), parallel, rest, contracted)
    if taps == 1:
        return hlo.pad_axis(long, 0, parallel.index(phase), 0, phases - count)
    image, kernel = (x.sliced(tap, 1, taps) for x in (image, kernel.sliced(phase, count, phases)))
    short = _by_phase_length(image, kernel, parallel, rest, contracted)
    return hlo.concatenate([long, short], parallel.index(phase))


def _dot_instruction(op: ops.Convolution, target: Target) -> DotInstruction | None:
    """One for a convolution that sums enough narrow channels, if no word spans two groups."""
    instruction = instruction_for(op, target)
    channels = op.rhs.shape[op.orders[1][-2]]
    if instruction is None or not is_static(channels):
        return None
    is_enough = channels >= (WORTH_PAIRING if op.rhs.dtype.is_float else 3)
    is_whole = op.feature_group_count == 1 or channels % instruction.parts == 0
    return instruction if is_enough and is_whole else None


def _window_axes(image: Factor) -> list[int | None]:
    """A spatial dimension is labelled by its digit."""
    return [int(x) if isinstance(x, str) and x.isdigit() else None for x in image.labels]


def _padded(image: Factor, window: Window, fill: int) -> Factor:
    padding = [(0, 0) if axis is None else window.padding[axis] for axis in _window_axes(image)]
    return replace(image, value=hlo.pad(image.value, fill, padding))


def _patches_of(image: Factor, window: Window) -> Factor:
    """Give each dimension of a padded image a second one, for the window's taps."""

    def spread(amounts: Sequence[int]) -> list[int]:
        return [1 if axis is None else amounts[axis] for axis in _window_axes(image)]

    taps = Window.of(
        spread(window.size), spread(window.stride), rhs_dilate=spread(window.rhs_dilate)
    )
    return Factor(
        Patches(image.value, taps), (*image.labels, *(("tap", label) for label in image.labels))
    )


def _in_phases(
    kernel: Factor, window: Window, axis: int, length: int, image: Factor
) -> tuple[Factor, Window, int]:
    """Undo the input's dilation along one axis, so that no zero between its elements is read.

    Outputs that are a dilation apart meet the same taps. Each such phase is a plain convolution
    with its own part of the kernel. Returns the kernel with a dimension for the phase, the new
    window, and how many outputs to drop from the front of the interleaved phases.
    """
    step, size, low = window.lhs_dilate[axis], window.size[axis], window.pad[axis][0]
    taps, label = -(-size // step), ("tap", str(axis))
    # With the kernel padded in front, tap t of output o reads input (o + t - lead) / step.
    lead = low + taps * step - size
    at = kernel.labels.index(label)
    kernel = replace(kernel, value=hlo.pad_axis(kernel.value, 0, at, taps * step - size, 0))
    kernel = kernel.split(label, "outer", taps)
    labels = (*kernel.labels[:at], label, ("phase", str(axis)), *kernel.labels[at + 2 :])
    kernel = replace(kernel, value=hlo.reverse(kernel.value, at + 1), labels=labels)
    first, dropped = divmod(step - 1 - lead, step)
    positions = -(-(length + dropped) // step)
    pad = -first, first + positions + taps - 1 - image.size([str(axis)])

    def changed(amounts: tuple, amount: object) -> tuple:
        return with_item(amounts, axis, amount)

    window = replace(
        window,
        size=changed(window.size, taps),
        pad=changed(window.pad, pad),
        lhs_dilate=changed(window.lhs_dilate, 1),
    )
    return kernel, window, dropped
