"""When work is worth sharing among threads, and how it is cut up."""

import math
from collections.abc import Sequence

from ingot.codegen.ops import Tiled
from ingot.cpu.costs import Costs
from ingot.hlo import Value, ops
from ingot.hlo.sizes import Size, greatest, hint, least

_CHEAP_THREADS = 6
_WORTH_A_TASK = 150_000
MOST_TASKS_A_THREAD = 8
_SMALLEST_SHARED_WINDOW = 256
"""Every thread of a scatter looks at every index, which only windows of this size repay."""


def busy_threads(cycles: float, threads: int, costs: Costs) -> Size:
    """How many threads the work repays. So more threads never slow a small program.

    Once a kernel pays for a fork and a join, its next few threads cost little.
    """
    worth = (int(cycles) if isinstance(cycles, float) else cycles) // costs.worth_a_thread
    return greatest(
        least(1 + worth // 2 * (_CHEAP_THREADS - 1), worth + _CHEAP_THREADS, threads), 1
    )


def task_count(cycles: float, threads: int, costs: Costs) -> Size:
    """Long work gets several tasks a thread, so that one held-up thread delays little of it.

    Symbolic `cycles` give a symbolic count.
    """
    cycles = int(cycles) if isinstance(cycles, float) else cycles
    if threads == 1:
        return 1
    each = greatest(least(cycles // (threads * _WORTH_A_TASK), MOST_TASKS_A_THREAD), 1)
    return busy_threads(cycles, threads, costs) * each


def band_tasks(op: Tiled, threads: int, costs: Costs) -> Size:
    tasks = task_count(op.cycles, threads, costs)
    if op.is_ragged or tasks == 1:
        return tasks
    return min(
        op.cuts[0].fewest_bands, threads * MOST_TASKS_A_THREAD if tasks >= threads else tasks
    )


def is_serial_scatter(op: Value) -> bool:
    return (
        isinstance(op, ops.Scatter) and hint(math.prod(op.window_sizes)) < _SMALLEST_SHARED_WINDOW
    )


def share_out(iterations: Sequence[int], tasks: int, threads: int) -> list[int]:
    """Into how many parts to cut each loop. Later ones are cut only to even the threads' loads."""
    shares, busy = [1] * len(iterations), min(tasks, threads)
    for number, count in enumerate(iterations if tasks > 1 else ()):
        made = math.prod(shares)
        least = busy // math.gcd(made, busy)
        if count % least == 0 or (count >= least and made * count >= 8 * busy):
            shares[number] = least * max(1, min(tasks // (made * least), count // least))
            break
        shares[number] = count
    return shares
