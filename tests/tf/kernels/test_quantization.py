import itertools

import numpy as np
import pytest
import tensorflow as tf
from op_tables import assert_all_match, call, raw_op
from oracle import Pair, assert_matches, assert_op_matches
from typed_samples import first_is_quick, sample


@pytest.mark.parametrize(
    ("bits", "narrow"), [(8, False), pytest.param(3, True, marks=pytest.mark.slow)]
)
def test_fake_quantisation_and_its_gradients(bits, narrow):
    x, gradient = sample("float32", (9, 4)), sample("float32", (9, 4), seed=1)
    lows, highs = np.float32([-1.1, 0.3, -2.9, 0]), np.float32([2.3, 1.7, -0.4, 0])
    low, high = lows[0, ...], highs[0, ...]
    forms = [("Args", -1.1, 2.3), ("Vars", low, high), ("VarsPerChannel", lows, highs)]
    rows = []
    for form, *ends in forms:
        rows.append(call(f"FakeQuantWithMinMax{form}", x, *ends, bits, narrow))
        rows.append(call(f"FakeQuantWithMinMax{form}Gradient", gradient, x, *ends, bits, narrow))
    assert_all_match(rows)


@pytest.mark.parametrize("dtype", first_is_quick(["float32", "float64"]))
def test_quantise_and_dequantise(dtype):
    x, rows = sample(dtype, (3, 11)), []
    lows, highs = np.array([-1.1, -2.5, 0], dtype), np.array([2.3, 0.7, 1], dtype)
    for signed, given in itertools.product((False, True), repeat=2):
        ends = lows[0, ...], highs[0, ...]
        rows += [
            call("QuantizeAndDequantizeV2", x, *ends, signed, 4, given, "HALF_UP"),
            call("QuantizeAndDequantizeV3", x, *ends, 5, signed, given, narrow_range=True),
            call("QuantizeAndDequantizeV3", x, lows, highs, 8, signed, given, axis=0),
        ]
    assert_all_match([*rows, call("QuantizeAndDequantizeV4", x * 0, *ends)])


@pytest.mark.parametrize(
    "dtype", first_is_quick(["qint8", "quint8", "qint16", "quint16", "qint32"])
)
def test_dequantise_in_every_mode(dtype):
    def modes(levels, lows, highs):
        levels = tf.bitcast(levels, dtype)
        return [
            raw_op("Dequantize", levels, lows[0], highs[0], "MIN_COMBINED"),
            raw_op("Dequantize", levels, lows[0], highs[0], "MIN_FIRST"),
            raw_op("Dequantize", levels, lows, highs, "MIN_COMBINED", axis=1),
            raw_op("Dequantize", levels, lows, highs, "SCALED", narrow_range=True, axis=1),
        ]

    limits = np.iinfo(dtype[1:])
    levels = sample(dtype[1:], (9, 2), limits.min, limits.max)
    assert_matches(modes, levels, np.float32([-3.1, 0.4]), np.float32([1.2, 5]))


@pytest.mark.parametrize(
    ("op", "ends", "attributes", "message"),
    [
        ("FakeQuantWithMinMaxVars", (0, 1), {"num_bits": 1}, "num_bits is 1"),
        ("FakeQuantWithMinMaxVarsPerChannel", ([0], [1]), {}, r"the shape \[3\]"),
        ("QuantizeAndDequantizeV2", (2, 1), {"range_given": True}, "from 2.0 to 1.0 is empty"),
        ("QuantizeAndDequantizeV2", ([0], [1]), {"axis": 2}, "axis 2"),
    ],
)
def test_a_bad_range_is_explained(op, ends, attributes, message):
    inputs = [np.array(x, np.float32) for x in (np.zeros((2, 3)), *ends)]
    call(op, *inputs, **attributes).assert_fails(message)


def test_a_value_within_a_rounding_error_of_a_tie_goes_to_tensorflows_level():
    x = np.float32([0.29019588, 0.72941166, 0.572549, 1.043137])
    assert_op_matches("FakeQuantWithMinMaxArgs", inputs=x, min=-2.0, max=2.0)


@pytest.mark.parametrize(
    "dtype",
    [
        tf.quint8,
        pytest.param(tf.qint8, marks=pytest.mark.slow),
        pytest.param(tf.qint16, marks=pytest.mark.slow),
    ],
)
def test_quantizing_gives_tensorflows_levels_and_ranges(dtype):
    def quantize(x, low, high):
        styles = [{"mode": mode} for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")]
        styles.append({"mode": "SCALED", "round_mode": "HALF_TO_EVEN", "narrow_range": True})
        results = [raw_op("QuantizeV2", x, low[0], high[0], dtype, **style) for style in styles]
        results += [
            raw_op("QuantizeV2", x, low, high, dtype, **styles[at], axis=1) for at in (0, 2)
        ]
        return [(tf.bitcast(levels, dtype.name[1:]), *ends) for levels, *ends in results]

    x = np.arange(-300, 300, dtype=np.float32).reshape(-1, 3) / 2
    pair = Pair(quantize, x, x[0], x[0])
    for low, high in [([-127, 2, -5], [127, 90, -1]), ([3, 0, 0], [3, 0, 255])]:
        pair.assert_matches(x, np.float32(low), np.float32(high), tolerance=1e-6)
