"""The one thread pool that all models share. Its threads start when a program first needs them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_void_p

from ingot.errors import Error
from ingot.runtime.loader import Library, Linked
from ingot.runtime.resident import Resident


class Pool:
    def __init__(self, code: Linked) -> None:
        self._library = Library(code)
        addresses = self._library.addresses
        self.address: int = CFUNCTYPE(c_void_p)(addresses["ingot_pool_create"])()
        if not self.address:
            raise Error("there is not enough memory for a thread pool")
        forget_workers = CFUNCTYPE(None, c_void_p)(addresses["ingot_pool_after_fork"])
        os.register_at_fork(after_in_child=lambda: forget_workers(self.address))


def _builder() -> Callable[[], bytes]:
    from ingot.cpu.pool import compile_pool
    from ingot.cpu.target import baseline_target
    from ingot.runtime.linker import linkable

    return functools.partial(compile_pool, linkable(baseline_target()))


shared_pool = Resident("pool", _builder, Pool)
