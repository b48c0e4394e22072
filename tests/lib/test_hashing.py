import numpy as np
import pytest
import siphash24

from ingot import hlo
from ingot.lib import hashing
from ingot.tf.host.fingerprint import fingerprint64


def integers(dtype):
    """Both ends of every length of text, with either sign, and some of each length between."""
    limits, generator = np.iinfo(dtype), np.random.default_rng(0)
    edges = [10**power + step for power in range(20) for step in (-1, 0)]
    between = [int(10**power) for power in generator.uniform(0, 19.2, 300)]
    chosen = [sign * number for number in edges + between for sign in (1, -1)]
    fitting = [number for number in chosen if limits.min <= number <= limits.max]
    return np.array([*fitting, limits.min, limits.max], dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_integers_hash_as_their_text_does(dtype):
    numbers = integers(dtype)
    texts = [b"%d" % number for number in numbers]
    fingerprints = hlo.evaluate(hashing.decimal_fingerprint(hlo.constant(numbers)))
    assert fingerprints.tolist() == [fingerprint64(text) for text in texts]

    key = (7, 2**63 + 5)
    keyed = hlo.evaluate(hashing.decimal_siphash(hlo.constant(numbers), key))
    packed = np.array(key, "<u8").tobytes()
    digests = b"".join(siphash24.siphash24(text, key=packed).digest() for text in texts)
    np.testing.assert_array_equal(keyed, np.frombuffer(digests, "<u8"))


def test_fingerprints_in_python_are_tensorflows():
    import tensorflow as tf

    rng = np.random.default_rng(0)
    texts = [text for length in range(260) for text in (rng.bytes(length), b"\xff" * length)]
    expected = tf.fingerprint(texts).numpy().view("<u8").ravel()
    assert [fingerprint64(text) for text in texts] == expected.tolist()
