"""Code for other machines runs in an emulator where there is one, and is otherwise inspected."""

import shutil

import numpy as np
import pytest
from byte_products import byte_products, quantised_layers
from random_programs import RandomProgram
from rewritten import noise, traced, with_weights
from toolchains import (
    ROOT,
    Call,
    assert_as_expected,
    called_from_c,
    called_from_javascript,
    on_x86,
    run,
    symbols,
)

import ingot
from ingot import hlo
from ingot.aot import dispatch, targets
from ingot.codegen.instruction_set import BASELINES
from ingot.codegen.llvm import machine
from ingot.cpu.compiler import compile_program
from ingot.cpu.processors import PROCESSORS
from ingot.cpu.target import host_target

DIGITS = ROOT / "examples" / "digits"
MEMORY_FUNCTIONS = {"memcpy", "memmove", "memset"}


def on_arm(folder, cases, **options):
    builds, calls = built(folder, cases, target="linux-aarch64", **options)
    compiler = "aarch64-linux-gnu-gcc", "-static", "-pthread"
    assert_as_expected(calls, called_from_c(builds, calls, compiler, ["qemu-aarch64"]))
    if not options:
        assert set().union(*(symbols(x.library, "-u") for x in builds)) <= MEMORY_FUNCTIONS


def in_webassembly(folder, cases):
    if not shutil.which("wasm-ld"):
        pytest.skip("wasm-ld is not installed")
    builds, calls = built(folder, cases, target="wasm32", kind="shared")
    assert_as_expected(calls, called_from_javascript(builds, calls))


def built(folder, cases, **options):
    """Build each computation by its name, and describe a call of it."""
    builds, calls = [], []
    for name, (computation, arrays) in cases.items():
        builds.append(ingot.build(computation, folder / name, **options))
        wanted = hlo.interpret(computation, *arrays)
        wanted = wanted if isinstance(wanted, tuple) else (wanted,)
        calls.append(Call(f"{name}_run", arrays, list(wanted)))
    return builds, calls


def random_cases(seeds):
    programs = {f"seed{seed}": RandomProgram(seed) for seed in seeds}
    return {name: (program.computation, program.arrays) for name, program in programs.items()}


def convolution():
    image, kernel = noise((1, 29, 31, 40), (3, 3, 40, 56))

    def layer(x, weights):
        return hlo.maximum(hlo.convolution(x, weights, padding=[(1, 1), (1, 1)]), -1)

    return with_weights(layer, [image], [kernel]), [image]


def mathematics(dtype):
    def apply(x, y):
        unary = hlo.exp, hlo.tanh, hlo.sin, hlo.cos, hlo.erf, hlo.floor, hlo.round_nearest_even
        positive = hlo.abs(x) + 0.5
        results = [function(x) for function in unary]
        results += [hlo.log(positive), hlo.power(positive, y), hlo.remainder(x, y), hlo.atan2(x, y)]
        halves = [x.astype(half).astype(x.dtype) for half in (hlo.f16, hlo.bf16)]
        return *results, *halves, (x * 100).astype(hlo.s64), hlo.maximum(x, y)

    arrays = noise((37,), (37,), dtype=dtype)
    arrays[0][3] = np.nan
    return traced(apply, *arrays), arrays


elsewhere = pytest.mark.parametrize("check", [on_arm, in_webassembly])


@elsewhere
@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 200), marks=pytest.mark.slow)], ids=str
)
def test_random_programs_agree_with_the_interpreter(check, seeds, tmp_path):
    check(tmp_path, random_cases(seeds))


@pytest.mark.parametrize(
    ("check", "options", "instruction"),
    [
        (on_arm, {"cpu": "neoverse-n1"}, "\tsdot"),
        pytest.param(on_arm, {"cpu": "neoverse-v1"}, "\tusdot", marks=pytest.mark.slow),
        pytest.param(on_arm, {"cpu": "cortex-a72"}, "", marks=pytest.mark.slow),
        pytest.param(in_webassembly, {}, "i32x4.dot_i16x8_s", marks=pytest.mark.slow),
    ],
    ids=["sdot", "i8mm", "neon", "wasm"],
)
def test_products_of_bytes_are_exact(check, options, instruction, tmp_path):
    computation, arrays = byte_products()
    triple = "linux-aarch64" if check is on_arm else "wasm32"
    (cpu,) = targets.variants(triple, list(options.values()))
    text = compile_program(hlo.Program(computation), cpu, 1, assemble=machine.assembly).object_code
    assert instruction in text
    check(tmp_path, {"products": (computation, arrays), "layers": quantised_layers()}, **options)


@elsewhere
def test_mathematical_functions_need_no_library(check, tmp_path):
    check(tmp_path, {dtype: mathematics(dtype) for dtype in ("float32", "float64")})


@pytest.mark.parametrize(
    ("check", "target"), [(on_arm, "linux-aarch64"), (in_webassembly, "wasm32")]
)
def test_a_winograd_convolution_is_right(check, target, tmp_path):
    computation, arrays = convolution()
    (cpu,) = targets.variants(target)
    timed = compile_program(hlo.Program(computation), cpu, 1, is_timed=True, assemble=lambda _: b"")
    assert any(" mix(" in op for site in timed.kernels for op in site.ops)
    check(tmp_path, {"layer": (computation, arrays)})


def test_threads_work_on_arm(tmp_path):
    on_arm(tmp_path, {"layer": convolution()}, threads=3)


@pytest.mark.slow
def test_webassembly_takes_its_batch_size_at_run_time(tmp_path):
    if not shutil.which("wasm-ld"):
        pytest.skip("wasm-ld is not installed")
    build = ingot.build(DIGITS, tmp_path / "digits", target="wasm32", kind="shared")
    call = Call(
        "digits_run", [np.load(DIGITS / "images.npy")], [np.arange(10), *noise((10, 10))], 10
    )
    ((digits, _),) = called_from_javascript([build], [call])
    assert list(digits) == list(range(10))


@on_x86
@pytest.mark.parametrize("model", ["qemu64", "Nehalem", "Haswell", "Haswell,-xsave"])
def test_a_default_build_runs_on_older_processors(model, tmp_path):
    builds, calls = built(tmp_path, {"product": product()})
    emulator = "qemu-x86_64", "-cpu", model
    assert_as_expected(calls, called_from_c(builds, calls, emulator=emulator))


@on_x86
def test_the_variants_of_a_default_build_share_their_weights(tmp_path):
    x, row, first, second = noise((20, 256), (1, 512), (256, 512), (512, 384))
    both = with_weights(lambda x, row, a, b: (x @ a, row @ b), [x, row], [first, second])
    builds, calls = built(tmp_path, {"layers": (both, [x, row])})
    assert builds[0].weight_bytes < 1.01 * (first.nbytes + second.nbytes)
    for emulator in [(), ("qemu-x86_64", "-cpu", "Haswell"), ("qemu-x86_64", "-cpu", "qemu64")]:
        assert_as_expected(calls, called_from_c(builds, calls, emulator=emulator))


def product():
    x, weights = noise((5, 70), (70, 40))
    return with_weights(lambda x, w: hlo.tanh(x @ w), [x], [weights]), [x]


@on_x86
@pytest.mark.parametrize(("model", "outcome"), [("Nehalem", "-2"), ("Haswell", "0")])
def test_a_processor_that_lacks_every_variant_gets_a_status(model, outcome, tmp_path):
    build = ingot.build(traced(lambda x: x * x, *noise((8,))), tmp_path / "m", cpu="haswell")
    (tmp_path / "main.c").write_text("""
        #include "m.h"
        float x[8], y[8]; char space[M_WORKSPACE_BYTES];
        int main(void) { printf("%d", m_run(x, y, space, NULL)); }""")
    run("gcc", tmp_path / "main.c", build.library, "-o", tmp_path / "main")
    assert run("qemu-x86_64", "-cpu", model, tmp_path / "main").decode() == outcome


@on_x86
def test_a_default_build_uses_the_best_variant_that_this_machine_has(tmp_path):
    """Fused and unfused products round differently, and so do sums over vectors of other widths."""
    (x,) = noise((20, 3000))
    case = {"m": (traced(lambda x: hlo.reduce_sum(hlo.exp(x), 1), x), [x])}
    runnable = [x.cpu for x in targets.variants(None) if x.features <= host_target().features]
    default, best, *others = (
        called_from_c(*built(tmp_path, case, cpu=cpu))[0][0].tobytes() for cpu in [(), *runnable]
    )
    assert default == best and default not in others


def test_every_extension_of_a_named_processor_is_asked_about():
    known = set().union(*dispatch._BITS.values(), PROCESSORS["x86_64"][BASELINES["x86_64"]])
    assert set().union(*PROCESSORS["x86_64"].values()) <= known


@pytest.mark.parametrize(
    ("target", "format", "prefix", "allowed"),
    [
        ("macos-arm64", "Mach-O arm64", "_", {"_bzero"}),
        ("macos-x86_64", "Mach-O 64-bit x86-64", "_", {"___bzero"}),
        ("windows-x86_64", "COFF-x86-64", "", {"__chkstk", "_fltused"}),
        ("windows-arm64", "COFF-ARM64", "", {"__chkstk"}),
        ("x86_64-none-windows", "COFF-x86-64", "", {"__chkstk", "_fltused"}),
        ("x86_64-none-darwin", "Mach-O 64-bit x86-64", "_", {"___bzero"}),
        ("arm64-none-ios", "Mach-O arm64", "_", {"_bzero"}),
        ("aarch64-none-android", "elf64-littleaarch64", "", set()),
        ("x86_64-w64-mingw32", "COFF-x86-64", "", {"___chkstk_ms"}),
        ("aarch64-linux-android21", "elf64-littleaarch64", "", set()),
    ],
)
def test_other_systems_get_their_own_format_and_symbols(target, format, prefix, allowed, tmp_path):
    library = ingot.build(product()[0], tmp_path / "m", target=target, kind="static").library
    assert f"Format: {format}\n" in run("llvm-readobj", library).decode()
    if format.startswith("COFF"):
        assert "RuntimeFunction" in run("llvm-readobj", "--unwind", library).decode()
    words = "run", "error_text", "workspace_bytes", "describe", "call", "call_sizes"
    exports = {f"{prefix}m_{word}" for word in words}
    defined = symbols(library, "--defined-only", "--extern-only")
    # COFF merges equal constants by these names.
    assert {x for x in defined if not x.startswith(("__real@", "__xmm@", "__ymm@", "__zmm@"))} == (
        exports
    )
    assert symbols(library, "-u") <= allowed | {prefix + name for name in MEMORY_FUNCTIONS}
    index = run("llvm-nm", "--print-armap", library).decode()
    assert all(f"{symbol} in model.o" in index for symbol in exports)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "riscv64-linux-gnu"}, "cannot compile for 'riscv64-linux-gnu'.*linux-aarch64"),
        ({"target": "x86_64-linux-gnux32"}, "cannot compile for"),
        ({"target": "aarch64-ibm-aix"}, "cannot compile for"),
        ({"target": "linux-aarch64", "cpu": "haswell"}, "not a known aarch64 CPU"),
        ({"target": "linux-aarch64", "cpu": ["generic", "apple-m1"]}, "name only one"),
        ({"target": "wasm32", "threads": 2}, "cannot use threads"),
        ({"target": "wasm32", "cpu": "native"}, "cannot be 'native'"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_an_impossible_target_is_refused(options, message, tmp_path):
    with pytest.raises(ingot.Error, match=message):
        ingot.build(product()[0], tmp_path / "m", **options)


def test_features_bring_and_take_those_that_go_with_them():
    (more,) = targets.variants("linux-x86_64", features="+avx2,+unheard-of")
    (fewer,) = targets.variants("linux-x86_64", ["znver4"], "-avx512f")
    assert {"avx", "avx2", "sse4.2"} <= more.features and "unheard-of" not in more.features
    assert "avx2" in fewer.features and not any("avx512" in x for x in fewer.features)
