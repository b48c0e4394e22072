"""The contract between generated code and whatever calls it.

    int32 entry(void** arguments, void** results, void** weights,
                void* workspace, Pool* pool, Status* status);

- `arguments[i]` is parameter i of the program, dense and aligned to its element type. Those in
  `Program.updates` are overwritten. Those in `Compiled.prepared_from` may not be read at all.
- `results[i]` receives result i, and overlaps nothing else.
- `weights[i]` is result i of `Compiled.prepare`, dense. It runs fastest aligned to `ALIGNMENT`.
- `workspace` is `Compiled.workspace_bytes` of scratch, aligned to `ALIGNMENT`.
- `pool` may be null, and then all the work is done on the calling thread.

It returns 0, or `CANCELLED`, or k + 1 if `Compiled.checks[k]` failed. It flushes denormals while
it runs, and restores the caller's floating-point mode.

A program whose shapes have symbols also defines a function, which `Compiled.measure` names:

    int32 measure(const int64* argument_sizes, int64* result_sizes, int64 needs[2]);

The sizes are the dimensions of all the parameters, or of all the results, end to end. It returns
0 if the code does not serve those arguments. Otherwise it gives the results' dimensions, and in
`needs` the bytes of workspace and an estimate of the cycles. The entry point then takes the two
tables of sizes after the last of its `arguments` and of its `results`. For a dimension that
depends on data, `measure` gives the most that it can be, and the entry point puts the true size
in its place. Such a result is dense in its true shape.

    struct Status { int32 cancel; int32 unused; int64 values[8]; };
    struct Pool { void (*run)(Pool*, Task* task, void* context, int64 tasks, int64 threads); ... };
    typedef void Task(void* context, int64 task, int64 thread);

Loops that may be long poll `cancel`. A failed check stores each value that it shows at the start
of its own slot in `values`. `run` calls `task` once for each number below `tasks`, and returns when
all have finished. Calls that overlap in time get different numbers below `threads` as `thread`.
Neighbouring tasks touch neighbouring memory, so each thread should start on the same contiguous
share of every run. The pool's own threads must flush denormals too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ingot.allocation import ALIGNMENT as ALIGNMENT
from ingot.allocation import round_up as round_up

if TYPE_CHECKING:
    from ingot.cpu.sites import KernelSite
    from ingot.hlo import Computation, DType
    from ingot.hlo.sizes import Condition

CANCELLED = -1
CALL_FAILED = -2
"""What the entry point returns if a fallible custom call has failed."""
MOST_THREADS = 1023
STATUS_CANCEL_OFFSET = 0
STATUS_VALUES_OFFSET = 8
STATUS_BYTES = 72
COUNTERS = 4
"""For each kernel of a timed build: its ticks, runs, flops and traffic."""


class CheckSite(NamedTuple):
    """A check's message is `texts`, with values of `dtypes` between them."""

    texts: tuple[str, ...]
    dtypes: tuple[DType, ...]
    tag: str = ""


class Compiled(NamedTuple):
    object_code: bytes
    entry: str
    """The entry point's symbol, which with `measure` is all that the object defines globally."""
    workspace_bytes: int
    prepare: Computation
    """Makes the weights from the parameters in `prepared_from`. The interpreter runs it."""
    prepared_from: tuple[int, ...]
    checks: tuple[CheckSite, ...]
    symbols: tuple[str, ...]
    """The custom-call targets that the object leaves undefined."""
    is_threaded: bool
    """Whether it ever uses the pool."""
    is_cancellable: bool
    """Whether it has a loop that may be long."""
    cycles: float
    """A rough estimate of one call's work, on one thread."""
    kernels: tuple[KernelSite, ...] = ()
    """In a timed build, the kernels in the order of their counters. A last one times the whole."""
    measure: str = ""
    """The symbol of the function that tests and measures sizes, if any size is symbolic."""
    guards: tuple[Condition, ...] = ()
    """What `measure` tests: the program's own guards, and any that compiling it added."""
    parts: tuple[bytes, ...] = ()
    """More objects to link with it, if it was compiled in parts. They export their functions."""
    plan: str = ""
    """In a timed build, the plan as text."""
