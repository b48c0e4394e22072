"""Runs work that releases the GIL beside the thread that wants its result.

`concurrent.futures` will not do: it refuses work once the main thread has ended, which in a server
may be long before the last compile.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Background(Generic[Item, Result]):
    """Applies a function to items, on some threads. None of them outlives the `with` block.

    The caller does whatever is left when it asks for the results, so no thread is ever needed.
    """

    def __init__(self, function: Callable[[Item], Result], threads: int = 1) -> None:
        self._function, self._most_threads = function, threads
        self._threads: list[threading.Thread] = []
        self._changed = threading.Condition()
        self._waiting: list[tuple[int, Item]] = []
        self._count, self._is_closed = 0, False
        self._results: dict[int, Result] = {}
        self._failures: dict[int, Exception] = {}

    def __enter__(self) -> Background[Item, Result]:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._waiting.clear()
        self._finish()

    def add(self, items: Iterable[Item]) -> None:
        with self._changed:
            added = list(enumerate(items, self._count))
            self._waiting[:0], self._count = added[::-1], self._count + len(added)
            self._changed.notify_all()
        for _ in range(min(self._most_threads, self._count) - len(self._threads)):
            thread = threading.Thread(target=self._work, name="ingot-background")
            with suppress(RuntimeError):  # The process may not have another.
                thread.start()
                self._threads.append(thread)

    def results(self) -> list[Result]:
        """One for each item, in order. Otherwise it raises what the first to fail did."""
        self._finish()
        if self._failures:
            raise self._failures[min(self._failures)]
        return [self._results[number] for number in range(self._count)]

    def _finish(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._work()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if self._failures or not self._waiting:
                    return
                number, item = self._waiting.pop()
            try:
                self._results[number] = self._function(item)
            except Exception as error:
                self._failures[number] = error
