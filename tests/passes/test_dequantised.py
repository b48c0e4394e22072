import numpy as np
import pytest
from byte_products import extremes
from rewritten import noise, traced

from ingot import hlo
from ingot.hlo import ops
from ingot.passes.simplify import simplify

ROWS, IMAGE = extremes(np.uint8, 5, 12), extremes(np.int8, 2, 5, 5, 3)
MATRIX, KERNEL = extremes(np.int8, 12, 12), extremes(np.int8, 2, 2, 3, 12)
(SCALES,) = noise((12,))


def scaled(levels, scales, axis):
    return levels.astype("f32") * hlo.broadcast(scales, levels.shape, [axis])


@pytest.mark.parametrize(
    ("function", "arrays", "types"),
    [
        (lambda x, w, s: (x.astype("f32") * 0.1) @ scaled(w, s, 1), (ROWS, MATRIX), "u8 s8"),
        (lambda x, w, s: hlo.dot(scaled(w, s, 0), x, ([1], [1])), (ROWS / 3, MATRIX), None),
        (
            lambda x, w, s: hlo.convolution(x.astype("f32"), scaled(w, s, 3)),
            (IMAGE, KERNEL),
            "s8 s8",
        ),
        (lambda x, w, s: x.astype("f32") @ scaled(w, s, 0), (ROWS, MATRIX), "f32 f32"),
    ],
    ids=["both", "weights alone", "convolution", "a scale along the sum"],
)
def test_a_product_takes_the_bytes_that_were_dequantised(function, arrays, types):
    arrays = [x.astype("f") if x.dtype == float else x for x in (*arrays, SCALES)]
    before = traced(function, *arrays)
    after = simplify(before)
    (product,) = (op for op in after.ops if isinstance(op, ops.Dot | ops.Convolution))
    if types is None:
        assert isinstance(product.lhs, ops.Convert)
    else:
        assert " ".join(str(x.dtype) for x in product.operands) == types
    got, wanted = (hlo.interpret(x, *arrays) for x in (after, before))
    np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())
