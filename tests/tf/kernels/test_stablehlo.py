import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from exporting import Exported
from jax.experimental import jax2tf
from oracle import Pair
from running import normal

import ingot
from ingot.tf.host.declaring import optional_module
from ingot.tf.kernels import stablehlo

WEIGHTS = normal((4, 300))
KERAS_EXPORT = """
import sys, keras
from keras import layers
stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Flatten(), layers.Dense(3)]
keras.Sequential([keras.Input((6, 6, 2)), *stack]).export(sys.argv[1], verbose=False)
"""


def program(x):
    scores = jax.nn.softmax(x @ WEIGHTS)
    return scores.reshape(-1) / x.shape[0], scores.argmax(1)


def converted(**options):
    function = jax2tf.convert(program, polymorphic_shapes=["b, 4"], with_gradient=False, **options)
    return Pair(function, tf.TensorSpec([None, 4]))


@pytest.mark.parametrize("platforms", [["cpu"], ["cuda", "cpu"]])
def test_a_symbolic_batch_is_resolved_for_each_call(platforms):
    pair = converted(native_serialization_platforms=platforms)
    pair.assert_matches(normal((3, 4)))
    pair.assert_matches(normal((1, 4)))
    with pytest.raises(ingot.Error, match="Expected value >= 1"):
        pair.compiled(normal((0, 4)))


def attention(x):
    mask = jnp.tril(jnp.ones((x.shape[0],) * 2, bool))
    heads = x.reshape(x.shape[0], 2, 2)
    scores = jnp.where(mask, jnp.einsum("qhd,khd->hqk", heads, heads), -1e9)
    return jax.nn.gelu(jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), heads), False)


def windows(x):
    image = jax.lax.conv(x.T[None], WEIGHTS[:, :6].reshape(2, 4, 3), [2], "SAME")
    return jax.lax.reduce_window(image, -np.inf, jax.lax.max, [1, 1, 2], [1, 1, 2], "SAME")


def control(x):
    last, history = jax.lax.scan(lambda a, b: (jnp.tanh(a + b),) * 2, x[0], x)
    return jax.lax.cond(last[0] > 0, lambda: history, lambda: jnp.cumsum(x, 0))


def indexing(x):
    order = jnp.argsort(x[:, 0])
    changed = jnp.asarray(x)[order].at[order[:1]].add(1)
    return jnp.pad(changed[1:], 1), jax.lax.top_k(x, 2), jnp.concatenate([x, x[::-1]]).mean(0)


@pytest.mark.parametrize(
    "function",
    [
        program,
        *(pytest.param(x, marks=pytest.mark.slow) for x in (attention, windows, control, indexing)),
    ],
)
def test_one_program_serves_every_size_of_a_polymorphic_module(function, compilations):
    polymorphic = jax2tf.convert(function, polymorphic_shapes=["b, 4"], with_gradient=False)
    pair = Pair(polymorphic, tf.TensorSpec([None, 4]))
    pair.compiled.compile_for([None, 4])
    for rows in (3, 8, 37):
        x = normal((rows, 4))
        for actual, expected in zip(pair.compiled(x), jax.tree.leaves(function(x)), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert len(compilations) == 1


def test_an_op_that_needs_fixed_sizes_gets_them():
    def factor(x):
        return jnp.linalg.cholesky(x[:, :, None] * x[:, None] + np.eye(4, dtype=np.float32))

    polymorphic = jax2tf.convert(factor, polymorphic_shapes=["b, 4"], with_gradient=False)
    compiled = Pair(polymorphic, tf.TensorSpec([None, 4])).compiled
    for x in (normal((2, 4)), normal((3, 4))):
        np.testing.assert_allclose(compiled(x)[0], factor(x), rtol=1e-4, atol=1e-5)


def test_a_module_for_another_platform_says_so():
    with pytest.raises(ingot.UnsupportedError, match="exported for CUDA"):
        converted(native_serialization_platforms=["cuda"]).compiled(normal((1, 4)))


def test_without_jaxlib_the_error_says_what_to_install(monkeypatch):
    pair = converted()
    optional_module.cache_clear()
    stablehlo._jaxlib.cache_clear()
    monkeypatch.setitem(sys.modules, "jaxlib.mlir.ir", None)
    with pytest.raises(ingot.UnsupportedError, match=r"pip install 'ingot\[jax\]'"):
        pair.compiled(np.zeros((1, 4)))


@pytest.mark.slow
def test_keras_on_jax_matches_tensorflow(tmp_path):
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", KERAS_EXPORT, tmp_path], env=environment, check=True)
    Exported(tmp_path).assert_matches(normal((2, 6, 6, 2)))


def test_a_disabled_platform_check_lets_another_platforms_module_run():
    pair = converted(
        native_serialization_platforms=["cuda"],
        native_serialization_disabled_checks=[jax2tf.DisabledSafetyCheck.platform()],
    )
    pair.assert_matches(normal((2, 4)))


def test_the_platform_index_has_64_bits_in_64_bit_mode():
    with jax.enable_x64():
        converted(native_serialization_platforms=["cuda", "cpu"]).assert_matches(normal((2, 4)))


def test_sharding_annotations_are_ignored():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("rows",))
    rows = jax.NamedSharding(mesh, jax.P("rows"))
    sharded = jax.jit(
        lambda x: jax.lax.with_sharding_constraint(x + 1, rows) * 2, in_shardings=rows
    )
    pair = Pair(jax2tf.convert(sharded, with_gradient=False), tf.TensorSpec([2, 4]))
    x = normal((2, 4))
    np.testing.assert_allclose(pair.compiled(x)[0], (x + 1) * 2)
