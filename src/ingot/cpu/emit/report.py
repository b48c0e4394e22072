"""What a timed build adds: a description of each kernel, and the counting of its ticks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from ingot.codegen.kernels.assembly import is_assembled
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.codegen.ops import Tiled
from ingot.cpu.abi import COUNTERS, STATUS_BYTES
from ingot.cpu.emit.frame import Frame, Unit
from ingot.cpu.sites import KernelSite
from ingot.hlo import Computation, Value, ops, post_order, s64
from ingot.hlo.sizes import Size, greatest, hint, least


@contextmanager
def timed(frame: Frame, kernel: Kernel) -> Iterator[None]:
    """Give a kernel a site and a counter, unless all its code is that of other kernels."""
    unit, op, number = frame.unit, kernel.op, len(frame.unit.kernels)
    bodies = op.computations if isinstance(op, ops.While | ops.Conditional | Tiled) else ()
    # Equal computations are merged, and then have the origins of the first.
    inside = frozenset(x.origin for body in bodies for x in body.ops)
    is_borrowed = unit.owners.setdefault(inside, op.origin) != op.origin
    for body in bodies:
        for parameter, operand in zip(body.parameters[::-1], op.operands[::-1]):
            unit.makers[parameter] = _makers(unit, [operand])
    if isinstance(op, ops.While | ops.Conditional) or is_assembled(op):
        yield
        symbol = ""
    else:
        site = unit.kernels[kernel] = _describe(kernel, frame.repeats, frame.thread_areas is None)
        site.sources = tuple(sorted(_makers(unit, kernel.inputs)))
        if shared := frame.plan.steps[kernel].shared:
            site.kind, site.loops = shared.nest.kind, str(shared.nest)
        with counting_ticks(frame.code, frame.status, lambda: number, _work(kernel)):
            yield
        symbol = site.symbol
        unit.makers |= dict.fromkeys([*kernel.roots, *kernel.outputs], frozenset([number]))
    if bodies:
        for inner in islice(unit.kernels.values(), number, None):
            inner.symbol = inner.symbol or symbol
            if op.origin and (is_borrowed or not inner.origins):
                inner.origins = (op.origin,)
        roots = [body.root for body in bodies if isinstance(body.root, ops.Tuple)]
        for output in kernel.outputs:
            if isinstance(output, ops.GetTupleElement):
                unit.makers[output] = _makers(unit, [x.operands[output.index] for x in roots])


def _makers(unit: Unit, values: Iterable[Value]) -> frozenset[int]:
    reached = post_order(values, unit.makers.__contains__)
    return frozenset().union(*(unit.makers.get(op, ()) for op in reached))


def _work(kernel: Kernel) -> tuple[Size, Size]:
    """Its flops and bytes. One that slices or gathers is not credited with a whole larger array."""
    flops = sum(op.inputs[0].size for op in kernel.reductions)
    flops += sum(op.size for op in kernel.members if isinstance(op, ops.Elementwise))
    most = greatest(flops, *(x.size for x in kernel.outputs))
    read = sum(least(x.size, most) * x.dtype.itemsize for x in kernel.inputs)
    return flops, read + sum(x.array_type.nbytes for x in kernel.outputs)


def _describe(kernel: Kernel, runs: float, is_inside_a_task: bool) -> KernelSite:
    members = [kernel.op, *kernel.members]
    flops, traffic = map(hint, _work(kernel))
    return KernelSite(
        kind=kernel.op.name,
        origins=tuple(dict.fromkeys(op.origin for op in members if op.origin)),
        ops=_listing(set(members)),
        inputs=tuple(array.array_type for array in kernel.inputs),
        outputs=tuple(array.array_type for array in kernel.outputs),
        flops=flops,
        traffic=traffic,
        runs=runs,
        is_inside_a_task=is_inside_a_task,
    )


def _listing(members: set[Value]) -> tuple[str, ...]:
    names: dict[Value, str] = {}
    lines = []
    ordered = sorted(members, key=lambda op: op.serial)
    for op in post_order(ordered, lambda op: op not in members):
        kind = op.name if op in members or isinstance(op, ops.Constant) else "input"
        names[op] = f"{kind}.{len(names)}"
        parts = []
        if op in members:
            parts = [names[operand] for operand in op.operands]
            parts += [f"{key}={_brief(value)}" for key, value in op.attributes.items()]
        if isinstance(op, ops.Constant):
            parts = [str(op.literal.item()) if op.size == 1 else "..."]
        lines.append(f"{names[op]} = {op.type} {kind}({', '.join(parts)})")
    return tuple(lines)


def _brief(attribute: object) -> str:
    if isinstance(attribute, Computation):
        names = [op.name for op in attribute.ops if op.operands]
        return names[0] if len(names) == 1 else attribute.name
    if isinstance(attribute, tuple):
        return f"{{{','.join(map(_brief, attribute))}}}"
    return str(attribute)


def read_ticks(code: Code) -> Register:
    """A steady counter. Arm's cycle counter is closed to user code, so there it is the timer."""
    is_arm = code.target.architecture == "aarch64"
    return code.call("llvm.readsteadycounter" if is_arm else "llvm.readcyclecounter", s64)


@contextmanager
def counting_ticks(
    code: Code, status: Register, number: Callable[[], int], work: tuple[Size, Size] = (0, 0)
) -> Iterator[None]:
    """Add a run of a block to one of the groups of counters that follow the status."""
    start = read_ticks(code)
    yield
    amounts = [read_ticks(code) - start, *(code.constant(x, s64) for x in (1, *work))]
    for slot, amount in enumerate(amounts, COUNTERS * number()):
        address = code.offset(status, STATUS_BYTES + 8 * slot)
        code.effect(f"atomicrmw add {address}, {amount} monotonic", s64)
