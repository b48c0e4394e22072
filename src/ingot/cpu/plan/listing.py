"""Writes a plan as text: each kernel in order, with its loops and the memory of its arrays."""

from __future__ import annotations

from collections.abc import Iterator

from ingot.codegen.kernels.buffers import Storage
from ingot.codegen.ops import Tiled
from ingot.cpu.plan.steps import Plan, Step
from ingot.hlo import Value
from ingot.hlo.sizes import hint


def listing(plan: Plan) -> str:
    """Arrays with one name share their memory."""
    return "\n".join(_lines(plan))


def _lines(plan: Plan) -> Iterator[str]:
    buffers = plan.buffers
    names: dict[Storage, str] = {x: f"buffer{n}" for n, x in enumerate(buffers.temporaries)}
    names |= {x: f"spare{n}" for n, x in buffers.shadows.items()}
    names |= {x: f"result{n}" for n, x in enumerate(buffers.destinations)}
    names |= {x: f"parameter{n}" for n, x in enumerate(buffers.parameters)}

    def named(array: Value) -> str:
        return names[buffers.views[array].storage] if array in buffers.views else "constant"

    for kernel, step in plan.steps.items():
        outputs = ", ".join(f"{named(x)}: {x.type}" for x in kernel.outputs) or "()"
        yield f"{outputs} = {_work(step)} <- {', '.join(map(named, kernel.inputs))}"
        for callee in step.callees:
            yield "  {"
            yield from (f"    {line}" for line in _lines(callee))
            yield "  }"


def _work(step: Step) -> str:
    op, tasks = step.kernel.op, step.tasks
    if step.shared:
        work, tasks = f"{step.shared.nest.kind} [{step.shared.nest}]", step.shared.nest.wanted_tasks
    elif isinstance(op, Tiled):
        work = f"tiled [{' '.join(f'{cut.rows}/{cut.height}' for cut in op.cuts)}]"
    else:
        work = "alias" if step.kernel.is_nest else op.name
    return f"{work} in {hint(tasks)} tasks" if tasks != 1 else work
