import platform

import numpy as np
import pytest
from random_programs import assert_matches_interpreter
from rewritten import compiled_for, noise, traced, with_weights

import ingot
from ingot import hlo
from ingot.cpu.lowering.winograd.guard import inspect_windows

CPUS = [None, "haswell"] if platform.machine() == "x86_64" else [None]
SAME = [(1, 1), (1, 1)]
IMAGE, KERNEL = noise((2, 32, 32, 32), (3, 3, 32, 32))


def layer(x, kernel):
    padding = [(taps // 2, taps // 2) for taps in kernel.shape[:-2]]
    return hlo.maximum(hlo.convolution(x, kernel, padding=padding), -1)


def uses_winograd(computation):
    sites = compiled_for(computation, cpu=None).kernels
    return any(" mix(" in op for site in sites for op in site.ops)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("image", "kernel"),
    [
        ((1, 29, 31, 40), (3, 3, 40, 56)),
        ((3, 7, 7, 128), (3, 3, 128, 96)),
        ((1, 30, 30, 64), (5, 5, 64, 64)),
        ((2, 901, 128), (3, 128, 128)),
    ],
)
def test_winograd_is_as_close_as_the_direct_form_is_held_to(image, kernel, cpu):
    computation = with_weights(layer, noise(image), noise(kernel))
    assert uses_winograd(computation)
    assert_matches_interpreter(computation, noise(image), cpu=cpu)


def test_winograd_takes_a_dilated_window_by_phases():
    def dilated(x, kernel):
        return hlo.convolution(x, kernel, padding=[(2, 2), (0, 3)], rhs_dilation=[2, 3])

    computation = with_weights(dilated, noise((1, 41, 50, 48)), noise((3, 3, 48, 48)))
    assert uses_winograd(computation)
    assert_matches_interpreter(computation, noise((1, 41, 50, 48)))


def test_winograd_transforms_its_weights_ahead_of_the_call():
    computation = with_weights(layer, noise((1, 28, 28, 128)), noise((3, 3, 128, 128)))
    kept = compiled_for(computation).prepare.root.type.elements
    assert max(array.size for array in kept) == 36 * 128 * 128


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e37])
def test_winograd_keeps_an_odd_value_to_the_outputs_that_see_it(odd):
    x, kernel = noise((1, 24, 24, 32), (3, 3, 32, 32))
    x[0, 9, 14, 5] = odd
    computation = with_weights(layer, [x], [kernel])
    assert uses_winograd(computation)
    (got,) = ingot.compile(computation)(x)
    np.testing.assert_allclose(got, hlo.interpret(computation, x), rtol=1e-4, atol=1e-4)


def changed(array, where, value):
    result = array.copy()
    result[where] = value
    return result


def passes_the_guard(image, kernel):
    def guard(x, w):
        return inspect_windows(x, w, hlo.Window.of([3, 3], pad=SAME))[0]

    return hlo.interpret(traced(guard, image, kernel), image, kernel)


RECTIFIED = np.maximum(IMAGE, 0)
ORDINARY = {
    "rectified": (RECTIFIED, KERNEL),
    "a blank region": (changed(IMAGE, np.s_[:, 7:22, 5:19], 0), KERNEL),
    "images of unlike scale": (IMAGE * np.float32([1e-6, 1e6]).reshape(2, 1, 1, 1), KERNEL),
    "outputs of unlike scale": (IMAGE, KERNEL * np.logspace(-6, 6, 32, dtype="f")),
    "a dead input": (RECTIFIED, changed(KERNEL, np.s_[:, :, 3], 0)),
    "a dead output": (RECTIFIED, changed(KERNEL, np.s_[..., 3], 0)),
    "weights stored as halves": (RECTIFIED, KERNEL.astype(hlo.bf16.numpy).astype("f")),
    "integer pixels": (np.round(IMAGE * 50), KERNEL),
}
HARD = {
    "an outlier": (changed(IMAGE, np.s_[0, 13, 13, 2], 1e5), KERNEL),
    "a faint region": (changed(IMAGE, np.s_[1, 7:22, 5:19], 1e-6), KERNEL),
    "a blank channel, read alone": (
        changed(IMAGE, np.s_[:, 7:22, 5:19, 0], 0),
        changed(KERNEL, np.s_[:, :, 1:, 0], 0),
    ),
    "nearly the identity": (RECTIFIED, changed(KERNEL * 1e-7, np.s_[1, 1], np.eye(32))),
    "masked taps": (IMAGE, changed(changed(KERNEL, np.s_[2], 0), np.s_[1, 1:], 0)),
    "isolated inputs": (IMAGE * (IMAGE > 3), changed(KERNEL, np.abs(KERNEL) < 0.1, 0)),
    "a large channel with small weights": (
        changed(changed(IMAGE, np.s_[:, 7:22, 5:19], 0), np.s_[..., 0], 1e6),
        changed(KERNEL, np.s_[:, :, 0], 0),
    ),
    "a huge dead channel": (
        changed(IMAGE, np.s_[..., 0], 3e38),
        changed(KERNEL, np.s_[:, :, 0], 0),
    ),
    "tiny pixels beside tinier": (changed(IMAGE * 1e-24, np.s_[:, 7:22], 1e-32), KERNEL),
    "integers": (np.round(IMAGE * 50), np.round(KERNEL * 500)),
}


@pytest.fixture(scope="module")
def convolution():
    computation = traced(lambda x, w: hlo.convolution(x, w, padding=SAME), IMAGE, KERNEL)
    assert uses_winograd(computation)
    return ingot.compile(computation)


@pytest.mark.parametrize("case", ORDINARY | HARD)
def test_each_output_is_accurate_against_its_own_terms(case, convolution):
    arrays = (ORDINARY | HARD)[case]
    assert passes_the_guard(*arrays) == (case in ORDINARY)
    wide = [x.astype(np.float64) for x in arrays]
    reference = traced(lambda x, w: hlo.convolution(x, w, padding=SAME), *wide)
    error = np.abs(convolution(*arrays)[0] - hlo.interpret(reference, *wide))
    allowed = 0 if case == "integers" else 1e-5
    assert (error <= allowed * hlo.interpret(reference, *map(np.abs, wide))).all()
