import ctypes
import mmap
import sys

import numpy as np
import pytest
from forking import in_child

from ingot import Error, hlo
from ingot.cpu.compiler import compile_program
from ingot.cpu.target import host_target
from ingot.runtime.executable import Executable
from ingot.runtime.loader import Library
from ingot.runtime.options import Options

HOLES, SPACING = 16, 3 << 30


def leave_only_distant_pages():
    """Make the next few mappings of one page land further apart than a 32-bit offset reaches."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_size_t

    def reserve(size):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        return libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, ctypes.c_size_t(0))

    start = reserve(HOLES * SPACING)
    while reserve(mmap.PAGESIZE) > start:  # Linux fills the highest gap first.
        pass
    for hole in range(1, HOLES):
        libc.munmap(ctypes.c_size_t(start + hole * SPACING), ctypes.c_size_t(mmap.PAGESIZE))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_code_finds_its_constants_in_a_fragmented_address_space():
    computation = hlo.trace(lambda x: [hlo.tanh(x) * 3], [hlo.ArrayType(hlo.f32, (8,))])
    compiled = compile_program(hlo.Program(computation), host_target(), 1)

    def links():
        leave_only_distant_pages()
        return Library(compiled.object_code, [compiled.entry])

    assert in_child(links)


def test_an_object_that_cannot_be_linked_is_an_error():
    computation = hlo.trace(lambda x: [-x], [hlo.ArrayType(hlo.f32)])
    compiled = compile_program(hlo.Program(computation), host_target(), 1)
    with pytest.raises(Error, match="cannot load"):
        Library(compiled.object_code, ["absent"])


def test_code_that_is_compiled_in_parts_shares_functions_and_data(monkeypatch):
    monkeypatch.setattr("ingot.codegen.llvm.parts._PART_CHARACTERS", 1)
    table = np.linspace(0, 1, 64, dtype=np.float32)

    def waves(x):
        for _ in range(3):
            x = hlo.sin(x * table) + table
            x = x - hlo.reduce_max(x, [0])
        return [x]

    x = np.random.default_rng(0).random((2048, 64), np.float32)
    computation = hlo.trace(waves, [hlo.ArrayType.of(x)])
    executable = Executable(hlo.Program(computation), (), Options(cache_dir=""))
    assert len(executable.image.object_code) > 3
    np.testing.assert_allclose(executable(x)[0], hlo.interpret(computation, x)[0], atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_ban_on_executable_memory_is_an_error():
    computation = hlo.trace(lambda x: [-x], [hlo.ArrayType(hlo.f32)])
    compiled = compile_program(hlo.Program(computation), host_target(), 1)

    def ban():
        return ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0  # PR_SET_MDWE

    def is_refused():
        ban()
        with pytest.raises(Error, match="may not make memory executable"):
            Library(compiled.object_code, [compiled.entry])
        return True

    if not in_child(ban):
        pytest.skip("the kernel has no such ban")
    assert in_child(is_refused)
