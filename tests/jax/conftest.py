import warnings

import pytest

import ingot.jax


@pytest.fixture(autouse=True)
def nothing_falls_back(monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_DIR", "")
    with warnings.catch_warnings():
        warnings.simplefilter("error", ingot.jax.FallbackWarning)
        yield
    ingot.jax.disable()
