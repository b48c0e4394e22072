"""The code of one stage, of which more is compiled where a guard fails."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ingot.api import restart
from ingot.api.state import State
from ingot.runtime import locks
from ingot.runtime.deferred import Deferred
from ingot.runtime.executable import Executable
from ingot.runtime.options import Options
from ingot.runtime.variants import executable_for

if TYPE_CHECKING:
    from ingot.hlo import Program
    from ingot.tf.graph.stages import Stage


class StageSource(NamedTuple):
    """What a stage's code is made from. Code that was stored needs only the name."""

    name: str
    variables: tuple[str, ...]
    written: tuple[str, ...]
    program: Deferred[Program]
    is_static: bool

    @staticmethod
    def of(stage: Stage) -> StageSource:
        from ingot.hlo.fingerprint import fingerprint

        program = stage.program
        name = f"stage {fingerprint(program).hex()} {stage.variables}"
        is_static = not program.computation.free_symbols
        return StageSource(
            name, stage.variables, tuple(stage.written), Deferred(program), is_static
        )


class StageCode:
    def __init__(self, source: StageSource, state: State, options: Options) -> None:
        self.source, self._state, self._options = source, state, options
        self._variables = [state.variables[key] for key in source.variables]
        self._executables: list[Executable] = []
        while stored := restart.find_executable(state, self._next_name, options):
            self._executables.append(stored)
        if source.is_static and not self._executables:
            self._keep(Executable(source.program.value, self._variables, options))

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        if self.source.is_static:
            return self._executables[0](*arrays)
        for executable in self._executables:
            if (results := executable.attempt(arrays)) is not None:
                return results
        with locks.compiling.refused(), locks.compiling:  # It may hold variables, so cannot wait.
            new = executable_for(self.source.program.value, self._variables, self._options, arrays)
            self._keep(new)
        return new(*arrays)

    @property
    def _next_name(self) -> str:
        return f"{self.source.name} {len(self._executables)}"

    def _keep(self, executable: Executable) -> None:
        name = self._next_name
        self._executables = [*self._executables, executable]
        restart.keep_executable(self._state, name, executable, self.source.variables)
