import itertools
import re

from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.interleaving import interleaved
from ingot.codegen.llvm.machine import object_code
from ingot.cpu.target import baseline_target
from ingot.hlo import f32


def switches_between_two_chains(step):
    code = Code(Module(baseline_target()), [None, f32])
    address, x = code.parameters
    for number in interleaved(code, [2, 4]):
        value = x + 1
        for _ in range(20):
            value = step(code, address, value * number)
    code.finish("chains", is_exported=True)
    object_code(code.module)  # LLVM checks that each value is defined before its uses.
    factors = re.findall(r"fmul float \S+, (\S+)", str(code.module))
    return sum(a != b for a, b in itertools.pairwise(factors))


def test_long_chains_alternate():
    assert switches_between_two_chains(lambda code, address, value: value) == 39


def test_chains_that_store_keep_their_order():
    def stored(code, address, value):
        code.store(address, value)
        return code.load(address, f32)

    assert switches_between_two_chains(stored) == 1
