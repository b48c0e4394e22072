import os

import pytest
from cpu.test_random_programs import CPUS
from guard_pages import Guarded
from random_programs import assert_all_close
from symbolic_programs import SymbolicProgram

from ingot import hlo
from ingot.runtime.options import Options

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 200))
SIZES = [(0, 3), (5, 0), (1, 1), (2, 7), (13, 2), (16, 32), (17, 9), (33, 65), (131, 6), (3, 521)]


def check(seed):
    """One compile serves every size that the program itself allows."""
    made = SymbolicProgram(seed)
    guarded = Guarded(made.program, Options(seed // 3 % 3 + 1, CPUS[seed % len(CPUS)], ""))
    for sizes in SIZES:
        if (arrays := made.inputs(*sizes)) is not None:
            assert_all_close(guarded(*arrays), hlo.interpret(made.computation, *arrays))


@pytest.mark.parametrize("seed", range(24))
def test_general_code_agrees_with_the_interpreter_at_every_size(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24, 24 + ROUNDS))
def test_more_general_code_agrees_with_the_interpreter_at_every_size(seed):
    check(seed)
