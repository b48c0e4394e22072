"""Measures the figures that `ingot/cpu/costs.py` holds for this CPU. It needs two idle cores.

python benchmarks/measure_costs.py [--cpu NAME]
"""

import argparse
import ctypes
import timeit

from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.machine import object_code
from ingot.cpu.costs import Costs
from ingot.hlo import f32, s64
from ingot.runtime import memory
from ingot.runtime.linker import link
from ingot.runtime.loader import Library
from ingot.runtime.options import Options
from ingot.runtime.pool import shared_pool

UNROLLED = 16
SMALL_ARRAY = 8 << 10
HUGE_ARRAY = 1 << 30


class Bench:
    def __init__(self, options):
        self.target, self.pool = options.target, shared_pool(options.cache).address
        self.lanes = self.target.lanes(f32)
        self.array = memory.allocate(HUGE_ARRAY, is_hot=True)
        self.array[:] = 0
        self.cycle = self.seconds(lambda code, array: self.wait(code, array, 1 << 20)) / (1 << 20)

    def seconds(self, write, repeats=1):
        """The least time of the code that `write` emits, given the array's address."""
        code = Code(Module(self.target), [None, None])
        with code.loop(repeats):
            write(code, code.parameters[0])
        code.finish("measured", is_exported=True)
        library = Library(link(object_code(code.module)))
        run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2)(library.addresses["measured"])
        arguments = memory.address_of(self.array), self.pool
        return min(timeit.repeat(lambda: run(*arguments), number=1, repeat=9)) / repeats

    def cycles(self, write, repeats=1):
        return self.seconds(write, repeats) / self.cycle

    @staticmethod
    def wait(code, array, cycles):
        """Each integer instruction of a chain takes one cycle."""
        step = code.load(array, s64)
        with code.loop(cycles // (2 * UNROLLED), [step]) as (_, carried):
            x = carried[0]
            for _ in range(UNROLLED):
                x = (x + step) ^ step
            carried.update([x])
        with code.when(carried[0].ne(0)):
            code.store(array, carried[0])

    def multiply_add(self, chains, iterations=1 << 16):
        """The cycles for one step of all the chains."""

        def write(code, array):
            places = [code.offset(array, 64 * chain) for chain in range(chains + 1)]
            factor, *starts = (code.load(place, f32, self.lanes) for place in places)
            with code.loop(iterations, starts) as (_, sums):
                sums.update(code.fma(x, factor, factor) for x in sums)
            for place, x in zip(places, sums):
                code.store(place, x)

        return self.cycles(write) / iterations

    def sweep(self, code, array, size, is_store=False):
        zero = code.constant(0, f32, self.lanes)
        with code.loop(size // (UNROLLED * self.target.vector_bytes)) as (block, _):
            for vector in range(UNROLLED):
                at = code.offset(array, (block * UNROLLED + vector) * self.lanes, f32)
                if is_store:
                    code.store(at, zero)
                else:
                    code.effect(f"load volatile {zero.type}, {at}", f32, self.lanes)

    def bandwidth(self, size):
        repeats = max((64 << 20) // size, 1)
        return size / self.cycles(lambda code, array: self.sweep(code, array, size), repeats)

    def on_two_threads(self, *tasks):
        """The cycles to run each in turn, as two tasks. It is given the array and its number."""

        def write(code, array):
            for task in tasks:
                inner = Code(code.module, [None, s64, s64])
                task(inner, *inner.parameters[:2])
                pool, two = code.parameters[1], code.constant(2, s64)
                code.run(code.load(pool, None), pool, inner.finish("task"), array, two, two)

        return self.cycles(write, 500)

    def fork_and_join(self, work=8192):
        """The tasks are long enough that the second thread always gets its own."""
        return self.on_two_threads(lambda code, array, _: self.wait(code, array, work)) - work

    def passing(self, size):
        """The bytes a cycle at which each thread writes an array, for the other to read."""

        def part(is_store, other):
            return lambda code, array, number: self.sweep(
                code, code.offset(array, (number ^ other) * 2 * size), size, is_store
            )

        own, crossed = (self.on_two_threads(part(True, 0), part(False, n)) for n in (0, 1))
        return size / (crossed - own)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cpu")
    bench = Bench(Options(cpu=parser.parse_args().cpu))
    target, chains = bench.target, bench.target.registers - 2
    measured = Costs(
        multiply_adds=chains / bench.multiply_add(chains),
        latency=bench.multiply_add(1),
        loads=bench.bandwidth(SMALL_ARRAY) / target.vector_bytes,
        level2=bench.bandwidth(target.level2_bytes // 2),
        level3=bench.bandwidth(target.level2_bytes * 4),
        memory=bench.bandwidth(HUGE_ARRAY),
        between_cores=bench.passing(target.level2_bytes // 4),
        fork_and_join=bench.fork_and_join(),
    )
    print(f"{target.cpu} at {1e-9 / bench.cycle:.2f} GHz\n{'':16}{'measured':>10}{'in use':>10}")
    for name, found, used in zip(Costs._fields, measured, target.costs):
        print(f"{name:16}{found:10.1f}{used:10.1f}")


if __name__ == "__main__":
    main()
