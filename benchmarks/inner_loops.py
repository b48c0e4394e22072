"""Simulates the inner loops of common kernels on Arm's cores, with llvm-mca 19 or later.

python benchmarks/inner_loops.py [--cpus neoverse-n1 neoverse-v2] [--llvm-mca PATH] [--show]
"""

import argparse
import re
import subprocess

import numpy as np

from ingot import hlo
from ingot.codegen.llvm.machine import assembly
from ingot.cpu.compiler import compile_program
from ingot.cpu.target import named_target

TRIPLE = "aarch64-unknown-linux-gnu"
ITERATIONS = 200

KERNELS = {
    "product": (hlo.matmul, (240, 256), (256, 240)),
    "product of one row": (hlo.matmul, (1, 256), (256, 256)),
    "convolution": (lambda x, w: hlo.convolution(x, w, [2, 2]), (1, 49, 49, 64), (3, 3, 64, 64)),
    "depthwise": (
        lambda x, w: hlo.convolution(x, w, feature_groups=96), (1, 58, 58, 96), (3, 3, 1, 96),
    ),
    "exp": (lambda x, y: hlo.exp(x), (8192,), ()),
    "erf": (lambda x, y: hlo.erf(x), (8192,), ()),
}  # fmt: skip


def multiplies(loop):
    return sum(line.split()[0] in ("fmla", "fmls", "fmul") for line in loop)


def hottest_loop(function, shapes, target):
    """Of the blocks that branch back to their own label, the one that multiplies most."""
    computation = hlo.trace(function, [hlo.ArrayType.of(np.empty(x, "float32")) for x in shapes])
    texts = []
    program = hlo.Program(computation, weights=frozenset([1]))
    compile_program(program, target, 1, assemble=lambda x: texts.append(assembly(x)) or b"")
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?)\tb\.\w+\t\1$", "".join(texts), re.MULTILINE)
    return max((body.splitlines() for _, body in loops), key=multiplies)


def cycles(loop, cpu, llvm_mca):
    command = [llvm_mca, f"-mtriple={TRIPLE}", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(
        command, input="\n".join(loop), capture_output=True, text=True, check=True
    )
    return int(re.search(r"Total Cycles: +(\d+)", report.stdout)[1]) / ITERATIONS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cpus", nargs="+", default=["neoverse-n1", "neoverse-v1", "neoverse-v2"])
    parser.add_argument("--llvm-mca", default="llvm-mca")
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    print(f"{'':32}{'of peak':>8}{'multiplies':>12}{'in all':>8}{'on stack':>10}")
    for name, (function, *shapes) in KERNELS.items():
        for cpu in arguments.cpus:
            target = named_target(TRIPLE, cpu)
            loop = hottest_loop(function, shapes, target)
            least = multiplies(loop) / target.costs.multiply_adds
            share = least / cycles(loop, cpu, arguments.llvm_mca)
            spills = sum("[sp" in line or "[x29" in line for line in loop)
            print(f"{name:20}{cpu:12}{share:8.0%}{multiplies(loop):12}{len(loop):8}{spills:10}")
            if arguments.show:
                print(*loop, sep="\n")


if __name__ == "__main__":
    main()
