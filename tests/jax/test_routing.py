import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ingot.jax
from ingot.jax import internals, routing


@jax.jit
def halve_often(x):
    return jax.lax.fori_loop(0, 1000, lambda _, x: x / 2 + 1, x)


def latest():
    return ingot.jax.decisions()[-1]


def test_enable_takes_even_what_jax_had_compiled_and_disable_gives_it_back():
    halve_often(0.0)
    ingot.jax.enable()
    assert halve_often(0.0).item() == 2
    assert (latest().name, latest().compiler) == ("jit_halve_often", "ingot")
    assert "ingot.run" in halve_often.lower(0.0).compile().as_text()
    ingot.jax.disable()
    assert "ingot.run" not in halve_often.lower(0.0).compile().as_text()


def test_a_slight_program_stays_with_xla_and_says_so():
    ingot.jax.enable()
    assert jax.jit(jnp.negative)(1).item() == -1
    assert str(latest()) == "jit_negative stays with XLA: it is too slight to repay a compile"


def test_an_unsupported_program_stays_with_xla_and_says_why():
    ingot.jax.enable()
    assert jax.jit(lambda x: halve_often(x).astype(jnp.int4).astype(int))(0.0).item() == 2
    assert latest().compiler == "xla" and "s4 is not supported" in latest().reason


def test_a_fault_in_ingot_costs_only_a_warning(monkeypatch):
    monkeypatch.setattr(routing, "load", lambda *_: 1 / 0)
    ingot.jax.enable()
    with pytest.warns(ingot.jax.FallbackWarning, match="ZeroDivisionError"):
        assert halve_often(np.float32(0)).item() == 2


def test_an_unknown_version_of_jax_is_refused_by_number(monkeypatch):
    monkeypatch.setattr("jax._src.compiler.compile_or_get_cached", lambda changed: None)
    with pytest.raises(ingot.UnsupportedError, match=f"does not know JAX {jax.__version__}"):
        internals.intercept(print)
