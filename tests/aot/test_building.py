"""`ingot build`, as a program in C or C++ sees it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from rewritten import noise, traced
from toolchains import (
    ROOT,
    Call,
    assert_as_expected,
    called_from_c,
    program_output,
    published,
    run,
    symbols,
)

import ingot
from ingot import hlo

DIGITS = ROOT / "examples" / "digits"
NATIVE = {"cpu": "native"}


def spec(name, *shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, name)


def doubling():
    return traced(lambda x: x * 2, *noise((4,)))


@pytest.mark.parametrize(
    "name",
    [
        "acpo_inliner",
        pytest.param("dtln", marks=pytest.mark.slow),
        pytest.param("basic_pitch", marks=pytest.mark.slow),
    ],
)
def test_a_published_model_gives_tensorflows_answers(name, tmp_path):
    folder = published(name)
    build = ingot.build(folder / "model", tmp_path / name, **NATIVE)
    arrays, calls = np.load(folder / "arrays.npz"), []
    for number, call in enumerate(json.loads((folder / "calls.json").read_text())):
        inputs, outputs = (
            [arrays[f"{number} {side} {key}"] for key in sorted(call[side])]
            for side in ("inputs", "outputs")
        )
        rows = len(inputs[0]) if "int64_t rows" in build.header.read_text() else ()
        calls.append(Call(f"{name}_run", inputs, outputs, rows))
    assert build.workspace_bytes is not None
    assert_as_expected(calls, called_from_c([build], calls), 1e-3)
    assert symbols(build.library, "-u") <= {"memcpy", "memmove", "memset"}


@pytest.mark.parametrize("threads", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_one_object_serves_every_batch_size(threads, tmp_path):
    build = ingot.build(DIGITS, tmp_path / "digits", threads=threads, **NATIVE)
    images = np.resize(np.load(DIGITS / "images.npy"), (150, 8, 8)) + noise((150, 8, 8))[0]
    wanted = ingot.load(DIGITS, cache_dir="").signatures["serving_default"](images=images)
    calls = [
        Call("digits_run", [images[:rows]], [x[:rows] for x in wanted.values()], rows)
        for rows in [*range(19), 49, 63, 64, 65, 113, 150]
    ]
    assert_as_expected(calls, called_from_c([build], calls))


def test_a_training_step_updates_variables_that_another_signature_reads(save, tmp_path):
    x, y, start = noise((6, 3), (6, 2), (3, 2))
    weights, rate = tf.Variable(start, name="dense/kernel"), tf.Variable(0.1, name="rate")
    steps = tf.Variable(0, dtype=tf.int64, name="steps")

    def train(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ weights - y))
        weights.assign_sub(rate * tape.gradient(loss, weights))
        return {"loss": loss, "steps": steps.assign_add(1)}

    signatures = {
        "train": (train, spec("x", 6, 3), spec("y", 6, 2)),
        "predict": (lambda x: {"y": x @ weights}, spec("x", None, 3)),
    }
    folder = save(signatures, weights=weights, rate=rate, steps=steps)
    build = ingot.build(folder, tmp_path / "m", signatures=signatures, **NATIVE)
    calls = [
        Call("m_run_train", [x, y], [np.asarray(value.numpy()) for value in train(x, y).values()])
        for _ in range(3)
    ]
    calls.append(Call("m_run_predict", [x[:5]], [x[:5] @ weights.numpy()], 5))
    assert_as_expected(calls, called_from_c([build], calls))
    assert "var_rate" not in build.header.read_text()


def test_the_class_owns_fed_variables_and_reports_a_failed_assert(save, tmp_path):
    total, scale = tf.Variable(1.0, name="total"), tf.Variable([2.0], name="scale")

    def add(x):
        total.assign_add(x * scale[0])
        with tf.control_dependencies([tf.debugging.Assert(x > 0, ["100% wrong:", x])]):
            return {"total": total.read_value()}

    folder = save({"serving_default": (add, spec("x"))}, total=total, scale=scale)
    build = ingot.build(folder, tmp_path / "m", feed_variables=["scale"], threads=2, kind="static")
    source = """
        #include "m.h"
        static_assert(sizeof(m_variables) == 128, "");
        int main() {
          m_model model;
          float x = 3, total = 0;
          model.run(&x, &total);
          printf("%g ", total);
          model.variables().var_scale[0] = 10;
          model.run(&x, &total);
          x = -1.5f;
          const bool failed = model.run(&x, &total) > 0;
          printf("%d %g ", failed, model.variables().var_total[0]);
          const std::string message = model.message();
          model.reset();
          printf("%g %s", model.variables().var_total[0], message.c_str());
        }"""
    with pytest.raises(ingot.Error) as failure:
        ingot.load(folder, cache_dir="").signatures["serving_default"](x=np.float32(-1.5))
    assert "100% wrong" in str(failure.value) and "-1.5" in str(failure.value)
    printed = program_output(tmp_path, source, build.library, "-pthread", language="cc")
    assert printed == f"7 1 37 1 {failure.value}"


def test_a_message_shows_every_type_of_value_and_fits_its_buffer(tmp_path):
    builder = hlo.Builder()
    x = builder.parameter(hlo.ArrayType(hlo.f32))
    types = hlo.pred, hlo.s8, hlo.s64, hlo.f16, hlo.bf16, hlo.f64
    shown = [*(x.astype(dtype) for dtype in types), (x * -80).astype(hlo.u8)]
    builder.check(x > 0, "\0%s", *(piece for value in shown for piece in (" ", value)))
    build = ingot.build(builder.build([x]), tmp_path / "m")
    source = """
        #include "m.h"
        int main(void) {
          float x = -2.5f, y;
          char space[M_WORKSPACE_BYTES], whole[100], part[6];
          ingot_status status;
          m_run(&x, &y, space, &status);
          m_message(&status, whole, sizeof whole);
          const int length = (int)m_message(&status, part, sizeof part);
          printf("%s|%s|%d|%s", whole, part, length, m_error_text(99));
        }"""
    whole = r"\0%s True -2 -2 -2.5 -2.5 -2.5 200"
    printed = program_output(tmp_path, source, build.library)
    assert printed == f"{whole}|{whole[:5]}|{len(whole)}|this is not a status of this model"


def test_an_endless_loop_can_be_cancelled(tmp_path):
    def spin(x):
        return hlo.while_loop(lambda y: y > 0, lambda y: [y + 1], [x])

    build = ingot.build(traced(spin, np.ones((), np.float32)), tmp_path / "m")
    source = """
        #include <atomic>
        #include <thread>
        #include "m.h"
        int main() {
          m_model model;
          std::atomic<bool> is_over(false);
          std::thread other([&] { while (!is_over) model.cancel(); });
          float x = 1, y;
          const int outcome = model.run(&x, &y);
          is_over = true;
          other.join();
          printf("%d %s", outcome == INGOT_CANCELLED, model.message().c_str());
        }"""
    printed = program_output(tmp_path, source, build.library, "-pthread", language="cc")
    assert printed == "1 the call was cancelled"


def test_a_custom_call_is_linked_by_name_once_it_is_allowed(tmp_path):
    builder = hlo.Builder()
    x = builder.parameter(hlo.ArrayType(hlo.f32, (2,)))
    computation = builder.build([builder.custom_call("swap_pair", [x * 2], x.type) + 1])
    with pytest.raises(ingot.Error, match="--custom-call swap_pair"):
        ingot.build(computation, tmp_path / "m")
    build = ingot.build(computation, tmp_path / "m", custom_calls="swap_pair")
    source = """
        #include "m.h"
        void swap_pair(void *out, const void **data) {
          for (int at = 0; at < 2; ++at) ((float *)out)[at] = ((const float *)data[0])[1 - at];
        }
        int main(void) {
          float x[] = {1, 2}, y[2];
          char space[M_WORKSPACE_BYTES];
          m_run(x, y, space, NULL);
          printf("%g %g", y[0], y[1]);
        }"""
    assert program_output(tmp_path, source, build.library) == "5 3"


def test_an_object_and_both_kinds_of_library_link_into_one_program(tmp_path):
    (x,) = noise((4,))
    builds = [
        ingot.build(traced(lambda x, n=n: x * n, x), tmp_path / kind, kind=kind, threads=2)
        for n, kind in enumerate(["object", "static", "shared"])
    ]
    calls = [Call(build.functions[0], [x], [x * n]) for n, build in enumerate(builds)]
    compiler = "gcc", "-pthread", f"-Wl,-rpath,{tmp_path}"
    assert_as_expected(calls, called_from_c(builds, calls, compiler))


def test_hostile_names_stay_text_and_stay_distinct(save, tmp_path):
    keys = ["a/b", "a_b", "A_B", "*/ #error x\n", "??/", 'é"\\', "errno", "int", "a_b_2"]
    signatures = {
        key: (lambda x, n=n: {name: x + n + at for at, name in enumerate(keys)}, spec("x"))
        for n, key in enumerate(["a b", "a-b", "*/", "A B"])
    }
    build = ingot.build(save(signatures), tmp_path / "m", signatures=signatures, **NATIVE)
    calls = [
        Call(function, [np.float32(0)], [np.array(n + keys.index(x), "f") for x in sorted(keys)])
        for n, function in enumerate(build.functions)
    ]
    assert_as_expected(calls, called_from_c([build], calls))
    program_output(
        tmp_path, 'extern "C" {\n#include "m.h"\n}\nint main() { m_model(); }', language="cc"
    )
    assert build.header.read_text().isascii()


def test_a_seed_that_inference_only_advances_is_not_state(save, tmp_path):
    seed = tf.Variable([1, 2])

    def serve(x):
        seed.assign_add([0, 1])
        return {"y": x + 1}

    folder = save({"serving_default": (serve, spec("x", None))}, seed=seed)
    header = ingot.build(folder, tmp_path / "m", **NATIVE).header.read_text()
    assert "int64_t rows" in header and "m_variables" not in header


@pytest.mark.slow
def test_every_build_gives_the_same_bytes(save, tmp_path):
    kernel = tf.Variable(noise((3, 3, 4, 16))[0])

    def serve(x):
        return {"y": tf.nn.softmax(tf.nn.conv2d(x, kernel, 1, "SAME")) + tf.random.normal([16])}

    folder = save({"serving_default": (serve, spec("x", 2, 20, 20, 4))}, kernel=kernel)
    for seed in "12":
        arguments = [
            "build",
            folder,
            "-o",
            tmp_path / seed / "m",
            "--kind",
            "shared",
            "--threads=2",
        ]
        command = [sys.executable, "-c", "from ingot.cli import main; main()", *arguments]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed})
    for name in ("m.h", "m.so"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_equal_weights_are_held_once(save, tmp_path):
    table = tf.Variable(noise((1000, 64))[0])
    signatures = {
        key: (lambda i, n=n: {"y": tf.gather(table, i) * n}, spec("i", None, dtype=tf.int32))
        for n, key in enumerate("ab", 2)
    }
    build = ingot.build(save(signatures, table=table), tmp_path / "m", signatures=signatures)
    assert 256_000 < build.weight_bytes < 257_000


def test_open_dimensions_are_left_open_or_fixed_by_flags(save, command, tmp_path):
    folder = save({"serving_default": (lambda x: {"y": x * 2}, spec("x", None, None, 3))})
    arguments = "build", folder, "-o", tmp_path / "m", "--cpu", "native"
    command(*arguments)
    assert "f32[rows, x_1, 3]" in (tmp_path / "m.h").read_text()
    assert "not [1, 5, 4]" in command(*arguments, "--shape", "x=1,5,4", code=2)
    assert "no input 'z'" in command(*arguments, "--shape", "z=1", code=2)
    assert "m_run" in command(*arguments, "--shape", "x=?,5,3")
    assert "f32[rows, 5, 3]" in (tmp_path / "m.h").read_text()
    command(*arguments, "--shape", "x=?,5,3", "--batch", 7)
    assert "f32[7, 5, 3]" in (tmp_path / "m.h").read_text()


def test_a_graph_is_cut_before_a_result_that_holds_strings(command, tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.complex64, [3], "x")
        tf.as_string(tf.abs(tf.square(x, name="square")), name="text")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    arguments = "build", tmp_path / "graph.pb", "-o", tmp_path / "m", "--fetch"
    assert "cannot be one program" in command(*arguments, "text", code=3)
    command(*arguments, "square")
    source = """
        #include "m.h"
        int main(void) {
          float x[M_RUN_IN_X_COUNT] = {0, 0, 0, 0, 1, 2}, y[M_RUN_OUT_SQUARE_COUNT];
          char space[M_WORKSPACE_BYTES];
          m_run(x, y, space, NULL);
          printf("%g %g", y[4], y[5]);
        }"""
    assert program_output(tmp_path, source, tmp_path / "m.o") == "-3 4"


def test_a_failed_build_leaves_the_folder_as_it_was(tmp_path):
    def contents():
        return {path.name: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}

    ingot.build(doubling(), tmp_path / "m", kind="shared")
    (tmp_path / "n.h").mkdir()
    before = contents()
    with pytest.raises(ingot.Error, match="could not link"):
        ingot.build(doubling(), tmp_path / "m", kind="shared", name="other", linker="false")
    with pytest.raises(ingot.Error, match="--linker"):
        ingot.build(doubling(), tmp_path / "m", kind="shared", linker=str(tmp_path / "missing"))
    with pytest.raises(ingot.Error, match=r"cannot write .*n\.h"):
        ingot.build(doubling(), tmp_path / "n")
    assert contents() == before


@pytest.mark.slow
@pytest.mark.parametrize("emulator", [(), ("qemu-aarch64",)], ids=["native", "cross"])
def test_the_cmake_example_finds_ingot_and_follows_the_toolchain(emulator, command, tmp_path):
    package = tmp_path / "lib/python3/site-packages/ingot/aot/sdk/cmake"
    shutil.copytree(command("paths", "cmake").strip(), package)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ingot").symlink_to(Path(sys.executable).with_name("ingot"))
    flags = [f"-DIngot_DIR={package}"]
    if emulator:
        run("aarch64-linux-gnu-gcc", "--version")
        (tmp_path / "arm.cmake").write_text("""
            set(CMAKE_SYSTEM_NAME Linux)
            set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
            set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
            set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)""")
        flags.append(f"-DCMAKE_TOOLCHAIN_FILE={tmp_path / 'arm.cmake'}")
    run("cmake", "-S", ROOT / "examples" / "cmake", "-B", tmp_path / "build", *flags)
    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    assert f"INGOT_EXECUTABLE:FILEPATH={tmp_path}/bin/ingot" in cache
    run("cmake", "--build", tmp_path / "build")
    assert run(*emulator, tmp_path / "build/classify").startswith(b"7, ")
