"""Orders kernels so that an array's other readers run before the kernel that could overwrite it."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ingot.codegen.kernels.kernel import Kernel
from ingot.hlo import Value


def schedule(kernels: Sequence[Kernel], replaces: Mapping[Value, Value]) -> list[Kernel]:
    """Keep the given order if possible. `replaces` maps results to the parameters they update."""
    makers = {output: at for at, kernel in enumerate(kernels) for output in kernel.roots}
    needs = [{makers[x] for x in kernel.inputs if x in makers} for kernel in kernels]
    effects = [at for at, kernel in enumerate(kernels) if kernel.op.has_effect]
    for before, after in itertools.pairwise(effects):
        needs[after].add(before)
    followers, unread = defaultdict(list), defaultdict(set)
    for at, kernel in enumerate(kernels):
        for needed in needs[at]:
            followers[needed].append(at)
        for array in kernel.inputs:
            unread[array].add(at)

    def blocker(at: int) -> Value | None:
        """An array that the kernel would overwrite, and that some other kernel has yet to read."""
        kernel = kernels[at]
        targets = [
            *kernel.starts_from.values(),
            *(replaces[x] for x in kernel.outputs if x in replaces),
        ]
        return next((x for x in targets if len(unread[x]) > (at in unread[x])), None)

    ready = [at for at in range(len(kernels)) if not needs[at]]
    waiting: dict[Value, list[int]] = {}
    order: list[Kernel] = []
    while ready or waiting:
        if ready:
            at = heapq.heappop(ready)
            if (unfinished := blocker(at)) is not None:
                waiting.setdefault(unfinished, []).append(at)
                continue
        else:  # The readers need a waiting kernel's result, so that one makes a copy.
            array = next(iter(waiting))
            at = waiting[array].pop()
            if not waiting[array]:
                del waiting[array]
        order.append(kernels[at])
        for array in kernels[at].inputs:
            unread[array].discard(at)
            if len(unread[array]) <= 1:
                for released in waiting.pop(array, ()):
                    heapq.heappush(ready, released)
        for follower in followers[at]:
            needs[follower].discard(at)
            if not needs[follower]:
                heapq.heappush(ready, follower)
    return order
