import ctypes
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from jax_results import assert_matches_jax

import ingot.jax

X = np.random.default_rng(0).standard_normal((2, 5, 5)).astype("float32")


def test_callbacks_run_in_order_through_loops_and_branches():
    seen = []

    def note(label, x):
        io_callback(lambda x: seen.append((label, int(x))), None, x, ordered=True)

    def step(count, x):
        note("step", count)
        jax.lax.cond(count % 2, lambda: note("odd", x), lambda: None)
        return jax.pure_callback(lambda x: np.asarray(x) * 3, x, x)

    @ingot.jax.jit
    def function(x):
        note("start", x)
        note("end", jax.lax.fori_loop(0, 3, step, x))

    function(jnp.int32(1))
    jax.effects_barrier()
    assert seen == [("start", 1), ("step", 0), ("step", 1), ("odd", 3), ("step", 2), ("end", 27)]


def test_a_callbacks_exception_ends_the_call_and_reaches_the_caller():
    seen = []

    def refuse_two(count):
        seen.append(int(count))
        if count == 2:
            raise ValueError("two is too many")

    def step(count, _):
        jax.debug.callback(refuse_two, count)

    function = ingot.jax.jit(lambda stop: jax.lax.fori_loop(0, stop, step, None) or stop + 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="two is too many"):
        function(5).block_until_ready()
    assert seen == [0, 1, 2]
    assert function(2) == 3


def test_a_callback_may_call_a_compiled_function():
    inner = ingot.jax.jit(lambda x: jnp.sort(x, 0) * 2)
    assert_matches_jax(lambda x: jax.pure_callback(inner, x, jnp.sort(x, 1)) + jnp.sort(x), X)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_lapack_gives_the_results_of_jax(dtype):
    def factorisations(a):
        lax = jax.lax.linalg
        pivoted = jax.scipy.linalg.qr(a[0], pivoting=True)
        return jnp.linalg.eig(a), lax.schur(a), lax.hessenberg(a), jnp.linalg.svd(a), pivoted

    assert_matches_jax(factorisations, (X + 1j * X[::-1] if dtype[0] == "c" else X).astype(dtype))


def test_a_call_with_no_handler_is_refused_as_jax_refuses_it():
    missing = ingot.jax.jit(lambda x: jax.ffi.ffi_call("missing", x)(x))
    with (
        pytest.warns(ingot.jax.FallbackWarning, match="no handler is registered"),
        pytest.raises(jax.errors.JaxRuntimeError, match="missing"),
    ):
        missing(X)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_librarys_handlers_get_attributes_layouts_aliases_and_futures(tmp_path):
    source, path = Path(__file__).with_name("handlers.cc"), tmp_path / "handlers.so"
    flags = ["-w", "-std=c++17", "-shared", "-fPIC", "-I", jax.ffi.include_dir()]
    subprocess.run(["g++", *flags, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    for name in ("Ramp", "Later"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)))

    def calls(x):
        layouts = {"input_layouts": [(2, 0, 1)], "output_layouts": (2, 0, 1)}
        ramp = jax.ffi.ffi_call("Ramp", x, input_output_aliases={0: 0}, **layouts)
        steps, range = np.array([1, 5], "int32"), {"low": np.int64(3), "high": np.int64(7)}
        ramped = ramp(x, scale=np.float32(0.5), steps=steps, name="four", range=range, on=True)
        return jax.ffi.ffi_call("Later", x)(ramped) + x

    assert_matches_jax(calls, X)
    with pytest.raises(ValueError, match="too large"):
        ingot.jax.jit(calls)(X + 1000).block_until_ready()
