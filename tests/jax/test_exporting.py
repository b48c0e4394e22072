import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from running import normal

import ingot
import ingot.jax
from ingot.jax.exporting import computation_of

TABLE, X = normal((300, 3)), normal((3, 3), seed=1)


@ingot.jax.jit(static_argnums=2)
def fit(inputs, unused, steps):
    def step(_, x):
        return jnp.linalg.solve(TABLE.T @ TABLE, x) + inputs["shift"]

    return jax.lax.fori_loop(0, steps, step, inputs["x"])


def test_every_array_is_a_parameter_and_closed_over_arrays_are_constants():
    arguments = {"shift": X[0], "x": X}, X[1], 20
    compiled = ingot.compile(computation_of(fit, arguments))
    np.testing.assert_allclose(compiled(X[0], X, X[1])[0], fit(*arguments), rtol=1e-5)


def test_a_callback_is_refused(tmp_path):
    printing = ingot.jax.jit(lambda x: jax.debug.print("{}", x))
    with pytest.raises(ingot.UnsupportedError, match="cannot call Python"):
        ingot.build(printing, tmp_path / "printing", arguments=[X])


def test_a_function_needs_examples_of_its_arguments(tmp_path):
    with pytest.raises(ingot.Error, match="arguments="):
        ingot.build(fit, tmp_path / "fit")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_calls_a_built_function(tmp_path):
    shape = jax.ShapeDtypeStruct((3,), "float32")
    ingot.build(ingot.jax.jit(jnp.cumsum), tmp_path / "sums", arguments=[shape])
    (tmp_path / "main.c").write_text("""
        #include "sums.h"
        int main(void) {
          static char workspace[SUMS_WORKSPACE_BYTES];
          float in[3] = {1, 2, 4}, out[3];
          return sums_run(in, out, workspace, 0) ? 0 : (int)out[2];
        }""")
    subprocess.run(["cc", "main.c", "sums.o"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 7
