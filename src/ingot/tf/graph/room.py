"""How much room loops get for the lists and arrays that they grow.

A loop gets room for some number of steps, and a check fails if it outgrows that. A failed check
changes no variable, so the call is simply translated again with more room. The room is remembered,
and grows geometrically, so a function soon stops compiling. A kernel's guess that it may take the
usual path is withdrawn in the same way.
"""

from __future__ import annotations

from ingot.errors import Error
from ingot.tf.graph.nodes import Node

_MOST_STEPS = 2**28
_GROWTH = 4


class Room:
    def __init__(self) -> None:
        self._steps: dict[str, int] = {}
        self._guesses: dict[str, bool] = {}
        self._doubted: list[str] = []

    def __bool__(self) -> bool:
        """Whether any loop has been given room that it may outgrow, or a guess may fail."""
        return bool(self._steps or self._guesses)

    def may_guess(self, message: str) -> bool:
        """Whether the check with this message has never failed."""
        return self._guesses.setdefault(message, True)

    def doubt_guesses(self) -> None:
        """After a failed translation, since a wrong guess can give shapes that do not fit."""
        self._doubted = list(self._guesses)

    def steps(self, loop: Node, expected: int) -> int:
        message = self.message(loop)
        self._steps[message] = max(expected, self._steps.get(message, 1))
        return self._steps[message]

    @staticmethod
    def message(loop: Node) -> str:
        return f"the loop {loop.key!r} outgrew the room for what it gathers"

    def may_have_caused(self, error: Error) -> bool:
        return any(message in str(error) for message in [*self._guesses, *self._steps])

    def grow(self, error: Error) -> bool:
        """Make more room, if the lack of it caused `error`."""
        failed = self._doubted or [message for message in self._guesses if message in str(error)]
        self._doubted = []
        if any(self._guesses[message] for message in failed):
            self._guesses.update(dict.fromkeys(failed, False))
            return True
        for message, steps in self._steps.items():
            if message in str(error) and steps < _MOST_STEPS:
                self._steps[message] = steps * _GROWTH
                return True
        return False
