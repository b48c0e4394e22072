"""Helpers for tests of passes and of the back end's decisions."""

import numpy as np

from ingot import hlo
from ingot.cpu.compiler import compile_program
from ingot.cpu.target import host_target, named_target

ADD = "add { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }\n"


def parse(body, before=""):
    """Read the lines of an entry computation, which may be joined by semicolons."""
    lines = f"{before}\nENTRY main {{\n{body}\n}}".replace(";", "\n")
    return hlo.parse(lines)


def assert_rewrites(run, before, after, prelude=""):
    assert hlo.to_text(run(parse(before, prelude))) == hlo.to_text(parse(after, prelude))


def assert_keeps(run, body, prelude=""):
    assert_rewrites(run, body, body, prelude)


def names(computation):
    return [op.name for op in computation.ops]


def noise(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def traced(function, *arrays):
    return hlo.trace(function, map(hlo.ArrayType.of, arrays))


def with_weights(function, inputs, weights):
    """A computation of `inputs`, in which `weights` are constants."""
    return traced(lambda *given: function(*given, *map(hlo.constant, weights)), *inputs)


def compiled_for(computation, cpu="znver4", threads=2, **roles):
    """A timed build, whose `kernels` tell what was decided. It is for inspection, not to run."""
    target = host_target() if cpu is None else named_target("x86_64-unknown-linux-gnu", cpu)
    program = hlo.Program(computation, **roles)
    return compile_program(program, target, threads, is_timed=True, assemble=lambda module: b"")


def kernel_kinds(computation, **options):
    """The kinds of the kernels that run in an ordinary call."""
    return [site.kind for site in compiled_for(computation, **options).kernels if site.runs]
