import dataclasses

import pytest

from ingot import Error
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.machine import assembly
from ingot.cpu import target as targets
from ingot.cpu.float_mode import flush_denormals, restore_float_mode
from ingot.cpu.processors import PROCESSORS
from ingot.hlo import f32

TRIPLES = {
    "x86_64": "x86_64-unknown-linux-gnu",
    "aarch64": "aarch64-unknown-linux-gnu",
    "wasm32": "wasm32-unknown-unknown",
}


def squaring_assembly(target):
    code = Code(Module(target), [None])
    saved = flush_denormals(code)
    x = code.load(code.parameters[0], f32, 16)
    code.store(code.parameters[0], code.fma(x, x, x))
    restore_float_mode(code, saved)
    code.finish("square", is_exported=True)
    return assembly(code.module)


@pytest.mark.parametrize("architecture", PROCESSORS)
def test_llvm_knows_every_cpu_and_feature(architecture, capfd):
    for name in PROCESSORS[architecture]:
        assert "square" in squaring_assembly(targets.named_target(TRIPLES[architecture], name))
    assert capfd.readouterr().err == ""


def test_only_the_features_decide_the_instructions():
    zen = targets.named_target(TRIPLES["x86_64"], "znver4")
    masked = dataclasses.replace(zen, features=PROCESSORS["x86_64"]["haswell"])
    assert "zmm" in squaring_assembly(zen)
    assert "zmm" not in squaring_assembly(masked)


def test_unknown_names_are_errors():
    with pytest.raises(Error, match=r"'pentium9' is not a known .* CPU; the names are .*generic"):
        targets.runnable_target("pentium9")
    with pytest.raises(Error, match="cannot compile for 'vax-dec-vms'"):
        targets.named_target("vax-dec-vms")


def test_a_cpu_that_the_host_cannot_run_is_an_error(monkeypatch):
    host = targets.named_target(TRIPLES["x86_64"], "haswell")
    monkeypatch.setattr(targets, "host_target", lambda: host)
    assert targets.runnable_target("nehalem").vector_bytes == 16
    with pytest.raises(Error, match="this haswell cannot run code for znver4: it lacks avx512"):
        targets.runnable_target("znver4")


def test_arms_dot_instructions_are_read_from_linux_or_else_known_by_name(tmp_path):
    cpuinfo = tmp_path / "cpuinfo"
    assert targets.arm_dot_features("apple-m2", cpuinfo) == {"dotprod", "i8mm"}
    assert targets.arm_dot_features("generic", cpuinfo) == set()
    cpuinfo.write_text("processor\t: 0\nFeatures\t: fp asimd atomics asimddp svei8mm\n")
    assert targets.arm_dot_features("neoverse-v1", cpuinfo) == {"dotprod"}


def test_a_cache_is_divided_among_cores_but_not_among_their_threads(tmp_path):
    caches = [
        (1, "Data", "48K", "03"),
        (1, "Instruction", "64K", "03"),
        (2, "Unified", "4096K", "0,ff"),
    ]
    for number, values in enumerate(caches):
        (tmp_path / f"index{number}").mkdir()
        for name, value in zip(("level", "type", "size", "shared_cpu_map"), values):
            (tmp_path / f"index{number}" / name).write_text(f"{value}\n")
    assert targets.core_caches(tmp_path) == {
        "level1_bytes": 48 << 10,
        "level2_bytes": 1 << 20,
    }
