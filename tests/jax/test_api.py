"""Walks JAX's public functions, and compares each with JAX's own result.

A function gets the first list of arguments in `GUESSES` that it accepts, so what JAX adds is
covered too. `CALLS` has those that need arguments of their own.
"""

import functools
import importlib
import inspect
import itertools
import os
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_results import assert_same

import ingot.jax

pytestmark = pytest.mark.slow

random = np.random.default_rng(0)
ROOT = random.uniform(0.1, 0.9, (4, 4))
INPUTS = {
    "m": (ROOT @ ROOT.T / 8 + np.eye(4) / 2).astype("float32"),  # Positive definite, in (0, 1).
    "n": random.uniform(0.1, 0.9, (4, 4)).astype("float32"),
    "v": np.array([0.2, 0.7, 0.4, 0.6], "float32"),
    "w": np.array([0.3, 0.5, 0.8, 0.9], "float32"),
    "s": np.float32(0.6),
    "i": np.array([3, 0, 2, 1], "int32"),
    "j": np.array([1, 3, 3, 2], "int32"),
    "b": np.array([True, False, True, True]),
    "t": random.standard_normal((2, 3, 4, 4)).astype("float32"),
    "k": jax.random.key(7),
}
GUESSES = [
    *("m", "mn", "v", "vw", "i", "ij", "mv", "mi", "m2", "m1", "mnm", "vwv", "bvw", "vws", "s"),
    *("2", "2v", "iv", "L", "L0", "t", "mmmm", "vvvv", "mP", "m01", "vw2", "22v", "m10"),
]
RANDOM_GUESSES = ["kS", "kv", "kvw", "kvwv", "k", "k2", "k2S", "kS02", "kvm"]
"""Each letter is an input, `L` a list of arrays, `P` a permutation, and `S` a shape."""

WINDOW = (1, 1, 2, 2), (1, 1, 1, 2), "SAME"
CALLS = {
    "bitcast": lambda m, **_: lax.bitcast_convert_type(m, "uint8"),
    "conv": lambda t, **_: lax.conv_general_dilated(t, t, (1, 2), [(1, 2), (0, 1)], (2, 1)),
    "conv_transpose": lambda t, **_: lax.conv_transpose(t, t[:, :, :, :2], (2, 2), "VALID"),
    "reduce_window": lambda t, **_: lax.reduce_window(t, -np.inf, lax.max, *WINDOW),
    "pool_gradient": lambda t, **_: jax.grad(
        lambda t: lax.reduce_window(t, -np.inf, lax.max, *WINDOW).sum()
    )(t),
    "pool_tangent": lambda t, **_: jax.jvp(
        lambda t: lax.reduce_window(t, -np.inf, lax.max, *WINDOW), (t,), (t * 2,)
    ),
    "approx_max_k": lambda n, **_: lax.approx_max_k(n, 2),
    "approx_min_k": lambda n, **_: lax.approx_min_k(n, 2, reduction_dimension=0),
    "associative_scan": lambda t, **_: lax.associative_scan(jnp.matmul, t, axis=1),
    "switch": lambda i, v, **_: lax.switch(i[2], [jnp.sin, jnp.cos, jnp.exp], v),
    "map": lambda t, **_: lax.map(jnp.linalg.inv, t[0] + 3 * jnp.eye(4), batch_size=2),
    "scatter": lambda m, j, v, **_: [getattr(m.at[j], x)(v) for x in ("add", "mul", "min", "max")],
    "out_of_bounds": lambda m, j, **_: (m.at[j + 1].get(mode="fill"), m.at[j + 1, 0].set(1)),
    "pad": lambda m, **_: [jnp.pad(m, 2, mode) for mode in ("reflect", "wrap", "edge", "median")],
    "einsum": lambda t, m, **_: jnp.einsum("abii,ij->jba", t, m),
    "ragged_dot": lambda m, t, j, **_: lax.ragged_dot(m, t[0, :2], j[:2]),
    "dot_algorithm": lambda m, **_: jnp.dot(m, m, precision="F32_F32_F32"),
    "reduce_precision": lambda m, **_: lax.reduce_precision(m, 5, 4),
    "unique": lambda j, **_: jnp.unique(j, size=4, return_counts=True, return_inverse=True),
    "nonzero": lambda b, j, **_: (jnp.nonzero(b, size=4), jnp.bincount(j, length=5)),
    "searchsorted": lambda w, m, **_: [
        jnp.searchsorted(w, m, method=method) for method in ("scan", "sort", "compare_all")
    ],
    "rng_bit_generator": lambda **_: jax.random.normal(jax.random.key(3, impl="rbg"), (9,)),
    "checkpoint": lambda v, **_: jax.grad(jax.checkpoint(lambda v: jnp.sin(v * v).sum()))(v),
    "attention": lambda t, **_: jax.nn.dot_product_attention(t, t, t, is_causal=True),
    "cg": lambda m, v, **_: jax.scipy.sparse.linalg.cg(m, v)[0],
    "gmres": lambda m, v, **_: jax.scipy.sparse.linalg.gmres(m, v)[0],
    "map_coordinates": lambda m, v, w, **_: jax.scipy.ndimage.map_coordinates(m, [v, w * 3], 1),
    "halves": lambda m, **_: [jnp.exp2(m.astype(x)) * 2 for x in ("float16", "bfloat16")],
    "complex": lambda m, n, **_: [
        f(m + 1j * n) for f in (jnp.exp2, jnp.log2, jnp.arcsin, jnp.tanh, jnp.sqrt, jnp.sort)
    ],
    "gamma_at_edges": lambda s, **_: [
        f(jnp.array([0.0, -0.0, 1, 2, -1, -2.5, 1e-30, 1e30, np.inf, np.nan]) * (s > 0))
        for f in (lax.lgamma, lax.digamma)
    ],
    "total_order": lambda v, **_: jnp.sort(jnp.append(v, jnp.array([np.nan, -np.inf, -0.0]))),
}
MODULES = [
    *("numpy", "numpy.fft", "numpy.linalg", "lax", "lax.linalg", "nn", "random"),
    *("scipy.fft", "scipy.linalg", "scipy.signal", "scipy.special", "scipy.stats"),
]
LEFT_OUT = re.compile(
    "save.*|load|.*printoptions|rng_uniform"  # These do more than compute arrays.
    "|p(sum|max|min|send|recv|broadcast).*|all_.*|axis_index"  # These need a named axis.
    "|scaled_dot"  # Its scales are 8-bit floats, which stay with XLA.
)
STRIDE = int(os.environ.get("API_STRIDE", "6"))
"""Only every so many functions are tried, unless this is 1. The whole walk takes a minute."""
FUNCTIONS_IN_A_PROGRAM = 40


def arguments_for(guess, inputs):
    fixed = {"L": [inputs["m"], inputs["n"]], "P": (1, 0), "S": (5,)}
    return [int(x) if x.isdigit() else (inputs | fixed)[x] for x in guess]


def guessed_call(function, guesses):
    def call(guess, **inputs):
        results = jax.tree.leaves(function(*arguments_for(guess, inputs)))
        return [result for result in results if isinstance(result, jax.Array)]

    for guess in guesses:
        try:
            inspect.signature(function).bind(*guess)
            bound = jax.jit(functools.partial(call, guess))
            if bound.lower(**INPUTS).out_info:
                return bound
        except Exception:
            continue
    return None


def functions_in(module):
    for name in dir(module):
        member = getattr(module, name)
        if name[0] == "_" or LEFT_OUT.fullmatch(name) or inspect.isclass(member):
            continue
        if inspect.ismodule(member) and member.__name__.startswith("jax.scipy.stats."):
            yield from ((f"{name}.{inner}", x) for inner, x in functions_in(member))
        elif callable(member):
            yield name, member


def assert_all_match(calls):
    failures, remaining = [], iter(calls.items())
    while some := dict(itertools.islice(remaining, FUNCTIONS_IN_A_PROGRAM)):

        def program(inputs, some=some):
            return {name: call(**inputs) for name, call in some.items()}

        ours = ingot.jax.jit(program)(INPUTS)
        theirs = jax.jit(program, compiler_options={"xla_backend_optimization_level": 0})(INPUTS)
        for name in some:
            try:
                assert_same(ours[name], theirs[name], tolerance=2e-4)
            except AssertionError as error:
                failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_functions_give_the_results_of_jax(name):
    guesses = RANDOM_GUESSES if name == "random" else GUESSES
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        functions = dict([*functions_in(importlib.import_module(f"jax.{name}"))][::STRIDE])
        calls = {name: guessed_call(function, guesses) for name, function in functions.items()}
    found = {name: call for name, call in calls.items() if call}
    assert len(found) > len(functions) / 3
    assert_all_match(found)


def test_calls_with_arguments_of_their_own_give_the_results_of_jax():
    assert_all_match(CALLS)
