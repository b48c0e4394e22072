import ctypes
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from forking import in_child

from ingot import Error, hlo
from ingot.cpu.compiler import compile_program
from ingot.cpu.target import host_target
from ingot.runtime.executable import Executable
from ingot.runtime.linker import link
from ingot.runtime.loader import Library, Linked, Pointer, data_start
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
        return Library(link(compiled.object_code))

    assert in_child(links)


def test_a_symbol_that_the_process_lacks_is_an_error():
    with pytest.raises(Error, match="has no 'absent'"):
        Library(Linked(bytes(16), bytes(8), {}, (Pointer(data_start(16), "absent", 0),)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_nothing_is_writable_and_constants_cannot_run_until_all_is_unmapped():
    def permissions_at(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if start <= address < end:
                return line.split()[1]

    library = Library(Linked(bytes(16), bytes(8), {"text": 0, "data": data_start(16)}, ()))
    text, data = library.addresses.values()
    assert (permissions_at(text), permissions_at(data)) == ("r-xp", "r--p")
    del library
    assert permissions_at(text) != "r-xp"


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
    assert len(executable.image.code.exports) > 3, "only a part exports more than the entry"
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
            Library(link(compiled.object_code))
        return True

    if not in_child(ban):
        pytest.skip("the kernel has no such ban")
    assert in_child(is_refused)


CALLED_LAST = """
import ctypes
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.machine import object_code
from ingot.cpu.target import baseline_target
from ingot.runtime.linker import link
from ingot.runtime.loader import Library

code = Code(Module(baseline_target()), [None])
code.run("puts", code.literal(code.module.data(b"called\\0"), None))
code.finish("last", is_exported=True)
library = Library(link(object_code(code.module)))
ctypes.CDLL(None)["__cxa_atexit"](ctypes.c_void_p(library.addresses["last"]), None, None)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_code_outlasts_the_interpreter_since_other_threads_may_be_running_it():
    assert subprocess.check_output([sys.executable, "-c", CALLED_LAST]) == b"called\n"
