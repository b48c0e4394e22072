import functools
import gc
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_results import assert_matches_jax, assert_same

import ingot.jax
from ingot.jax import programs

X = np.linspace(-1, 2, 12, dtype="float32").reshape(3, 4)


@pytest.mark.slow
def test_trees_keywords_static_arguments_keys_and_weak_types_work_as_in_jax():
    def function(tree, unused, key, *, power, scale):
        return {"y": tree["x"] ** power * scale, "keys": jax.random.split(key), "weak": scale + 1}

    arguments, named = ({"x": X}, X, jax.random.key(1)), {"power": 3, "scale": 2.0}
    ours, theirs = (jit(function, static_argnames="power") for jit in (ingot.jax.jit, jax.jit))
    assert_same(ours(*arguments, **named), theirs(*arguments, **named))
    assert ours.__name__ == "function"


def test_it_decorates_methods_and_takes_options_first():
    class Model:
        @ingot.jax.jit(static_argnums=0)
        def double(self, x):
            return 2 * x

    np.testing.assert_array_equal(Model().double(X), 2 * X)
    assert ingot.jax.decisions()[-1].name == "jit_double"


def test_64_bit_mode_is_honoured():
    with jax.enable_x64():
        assert_matches_jax(lambda x: (x / 3, jnp.arange(3) << 40), np.ones(2), tolerance=1e-15)


@pytest.mark.slow
def test_transformations_of_it_give_the_same_answers():
    def loss(x):
        return jnp.sum(jnp.sin(x) * x)

    for transform in (jax.jit, jax.grad, jax.vmap):
        assert_same(transform(ingot.jax.jit(loss))(X), transform(loss)(X))


def test_wrapping_a_function_again_compiles_nothing():
    def function(x):
        return x + 1

    ingot.jax.jit(function)(X)
    latest = ingot.jax.decisions()[-1]
    ingot.jax.jit(function)(X)
    assert ingot.jax.decisions()[-1] is latest

    @functools.wraps(function)
    def wrapper(x):
        return function(x) * 2

    np.testing.assert_array_equal(ingot.jax.jit(wrapper)(X), (X + 1) * 2)


def test_donated_arrays_are_updated_in_place():
    def step(small, large, other):
        return other[::-1] + large, small + 1, large * 2

    small, large, other = jnp.ones(3), jnp.arange(2000.0), jnp.arange(2000.0) * 3
    expected, places = (
        step(small, large, other),
        {x.unsafe_buffer_pointer() for x in (large, other)},
    )
    results = ingot.jax.jit(step, donate_argnums=(0, 1, 2))(small, large, other)
    assert small.is_deleted() and large.is_deleted() and other.is_deleted()
    assert {x.unsafe_buffer_pointer() for x in results[::2]} == places
    assert_same(results, expected)


def test_large_constants_of_every_type_keep_their_values():
    types = [bool, "int8", "uint16", "int32", "uint64", "float16", jnp.bfloat16, float, complex]
    tables = [(np.arange(-20, 20).reshape(5, 8).T * 3).astype(dtype) for dtype in types]
    with jax.enable_x64():
        assert_matches_jax(lambda row: [jnp.asarray(x)[row] for x in tables], 3, tolerance=0)


def test_a_program_with_no_arrays_runs():
    assert_matches_jax(lambda x: (x * 2, jnp.zeros((0, 2))), np.zeros(0, "float32"))


def test_sharding_annotations_and_collectives_on_one_device_change_nothing():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("rows",))

    @jax.shard_map(mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    def exchange(x):
        moved = jax.lax.ppermute(x, "rows", [(0, 0)]) + jax.lax.axis_index("rows")
        return jax.lax.psum(x, "rows") + jax.lax.all_gather(moved, "rows", tiled=True)

    rows = jax.NamedSharding(mesh, jax.P("rows"))
    assert_matches_jax(
        lambda x: exchange(jax.lax.with_sharding_constraint(x + 1, rows)), X, in_shardings=rows
    )


def test_what_ingot_lacks_runs_on_xla_with_a_warning():
    narrow = ingot.jax.jit(lambda x: x.astype(jnp.float8_e4m3fn).astype("float32"))
    with pytest.warns(ingot.jax.FallbackWarning, match="f8e4m3fn is not supported"):
        assert narrow(np.float32(1.3)) == 1.25


@pytest.mark.slow
def test_threads_call_one_function_at_once():
    function = ingot.jax.jit(lambda x: jnp.sort(x * 2) + jnp.cumsum(x))
    inputs = [jnp.asarray(np.random.default_rng(n).integers(0, 99, 9000)) for n in range(4)] * 20
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(function, inputs)):
            np.testing.assert_array_equal(result, np.sort(x) * 2 + np.cumsum(x))


def test_code_is_freed_with_its_function(monkeypatch):
    made, make = [], programs._Code.__init__
    monkeypatch.setattr(
        programs._Code,
        "__init__",
        lambda *given: made.append(weakref.ref(given[0])) or make(*given),
    )
    function = ingot.jax.jit(lambda x: x - 5)
    function(X).block_until_ready()
    gc.collect()
    assert made[0]() is not None
    del function
    gc.collect()
    jax.jit(lambda x: x)(X).block_until_ready()  # JAX drops Python's objects at its next call.
    assert made[0]() is None


def test_the_disk_cache_serves_a_second_compile(monkeypatch, tmp_path):
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path))
    ingot.jax.jit(lambda x: x * 7)(X)
    monkeypatch.delattr("ingot.cpu.compiler.compile_program")
    np.testing.assert_array_equal(ingot.jax.jit(lambda x: x * 7)(X), X * 7)


@pytest.mark.slow
def test_ctrl_c_stops_a_loop_that_never_ends():
    count = ingot.jax.jit(lambda x: jax.lax.while_loop(lambda x: x >= 0, lambda x: x + 1, x))
    count(-1.0).block_until_ready()
    threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        count(0.0).block_until_ready()


@pytest.mark.slow
def test_a_narrow_precision_changes_products_unless_they_ask_for_the_highest():
    x, weights = np.random.default_rng(0).normal(size=(2, 96, 96)).astype("float32")

    def layers(x):
        return x @ weights, jnp.dot(x, weights, precision="highest")

    def errors(precision):
        results = ingot.jax.jit(layers, precision=precision)(x)
        return [np.linalg.norm(y - x @ weights) / np.linalg.norm(y) for y in results]

    narrow, precise = errors("int8")
    assert 0.003 < narrow < 0.02 and max(precise, *errors("float32")) < 1e-5
    assert ingot.jax.decisions()[-2].name == "jit_layers"

    def train(weights, x):
        return weights - 0.1 * jax.grad(lambda w: jnp.tanh(x @ w).sum())(weights)

    with pytest.raises(ingot.Error, match="is for inference"):
        ingot.jax.jit(train, precision="int8")(weights, x)
