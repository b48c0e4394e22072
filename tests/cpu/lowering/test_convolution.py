import platform

import pytest
from random_programs import assert_matches_interpreter
from rewritten import compiled_for, noise, traced, with_weights

from ingot import hlo

CPUS = [None, "haswell"] if platform.machine() == "x86_64" else [None]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "options"),
    [
        (32, 4, 4, {"padding": [(1, 1), (1, 1)]}),
        (19, 3, 2, {"strides": [2, 1], "padding": [(0, 1), (2, 0)]}),
        (16, 2, 3, {"lhs_dilation": [2, 2], "padding": [(2, 1), (1, 2)]}),
    ],
)
def test_narrow_groups_are_right(groups, inputs, outputs, options, cpu):
    def convolve(image, kernel):
        return hlo.convolution(image, kernel, feature_groups=groups, **options)

    image, kernel = noise((2, 7, 9, groups * inputs), (3, 3, inputs, groups * outputs))
    assert_matches_interpreter(with_weights(convolve, [image], [kernel]), [image], cpu=cpu)


@pytest.mark.parametrize(("groups", "width", "lanes"), [(32, 4, 32), (2, 64, 64)])
def test_lanes_run_along_the_groups_only_if_those_are_narrow(groups, width, lanes):
    image, kernel = noise((1, 9, 9, 128), (3, 3, width, 128))
    program = traced(lambda x, w: hlo.convolution(x, w, feature_groups=groups), image, kernel)
    site = max(compiled_for(program, "znver5").kernels, key=lambda site: site.flops)
    assert any(loop.startswith(f"{lanes}/") and loop.endswith("v") for loop in site.loops.split())
