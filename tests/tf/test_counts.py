"""Ops give TensorFlow's answer on arrays whose size depends on data, from a single program."""

import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair, assert_same
from programs import floats

import ingot
from ingot import hlo
from ingot.hlo.sizes import Guards
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.translation import translate

WEIGHTS = floats(4, 3, seed=1)
ROWS = floats(6, 4, seed=2)
MASKS = [[1, 0, 1, 1, 0, 1], [0, 0, 1, 0, 0, 0], [0] * 6, [1] * 6, [0, 1, 0, 0, 1, 0]]


def count(x):
    return tf.shape(x)[0]


def ids(x):
    return tf.cast(tf.abs(x[:, 0]) * 2, tf.int32) % 4 + 1


def suppressed(x):
    boxes = tf.concat([x[:, :2], x[:, :2] + tf.abs(x[:, 2:]) + 1], 1)
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, x[:, 0], 3, 0.2))


def attention(x):
    scores = tf.matmul(x, x, transpose_b=True)
    causal = tf.linalg.band_part(tf.ones_like(scores), -1, 0)
    return tf.nn.softmax(scores - 1e9 * (1 - causal)) @ x


def crops(x):
    image = tf.reshape(tf.range(50.0), [1, 5, 5, 2])
    patches = tf.image.crop_and_resize(image, tf.sigmoid(x), tf.zeros([count(x)], tf.int32), [4, 4])
    return tf.nn.conv2d(patches, floats(2, 2, 2, 2), 1, "SAME")


def gradient(x):
    with tf.GradientTape() as tape:
        tape.watch(weights := tf.constant(WEIGHTS))
        loss = tf.reduce_sum(tf.tanh(x @ weights * x[:, :1]))
    return tape.gradient(loss, weights)


CASES = {
    "elementwise": lambda x: tf.where(x > 0, tf.exp(x), x * ROWS[0]) + tf.reduce_sum(x, 1, True),
    "integer division": lambda x: 100 // ids(x),
    "check numerics": lambda x: tf.debugging.check_numerics(x, "x"),
    "outer": lambda x: x[:, None, 0] - x[None, :, 1],
    "reductions": lambda x: [f(x, 0) for f in (tf.reduce_sum, tf.reduce_max, tf.reduce_prod)],
    "means": lambda x: (tf.reduce_mean(x), tf.reduce_mean(x, 1), tf.reduce_all(x > -1)),
    "scans": lambda x: (tf.cumsum(x, reverse=True), tf.math.cumprod(x, exclusive=True)),
    "softmax": lambda x: (tf.nn.softmax(tf.transpose(x)), tf.nn.log_softmax(x)),
    "products": lambda x: (tf.nn.bias_add(x @ WEIGHTS, WEIGHTS[0]), tf.einsum("ij,ik->jk", x, x)),
    "attention": attention,
    "gradient": gradient,
    "measures": lambda x: (tf.shape(x, tf.int64), tf.size(x), tf.rank(x)),
    "reshapes": lambda x: (tf.reshape(x, [-1]), tf.reshape(x, [count(x), 2, 2])),
    "regrouping": lambda x: (tf.reshape(tf.transpose(x), [-1, 2]), tf.reshape(x, [2, -1, 2])),
    "axes": lambda x: (
        tf.squeeze(x[:, :1], 1),
        tf.expand_dims(x, 0),
        tf.ensure_shape(x, [None, 4]),
    ),
    "joins": lambda x: (tf.concat([x, ROWS, x], 0), tf.concat([x, x], 1), tf.stack([x, -x], 1)),
    "parts": lambda x: (tf.unstack(x, axis=1), tf.split(x, [1, 3], 1)),
    "subscripts": lambda x: (x[1:], x[:-1], x[::-1], x[-2:, 1], x[:3, None], x[::2], x[3:0:-2]),
    "slices": lambda x: (tf.slice(x, [0, 1], [-1, 2]), tf.slice(ROWS, [0, 0], [count(x), 2])),
    "pad and reverse": lambda x: (tf.pad(x, [[1, 2], [0, 1]]), tf.reverse(x, [0, 1])),
    "made from a size": lambda x: (tf.range(count(x)), tf.fill([2, count(x) + 1], 3.0)),
    "repeats": lambda x: (tf.tile(ROWS[:2], [count(x), 1]), tf.broadcast_to(1.0, tf.shape(x))),
    "gathers": lambda x: (tf.gather(ROWS, ids(x)), tf.gather_nd(x, tf.where(x > 0))),
    "one hot": lambda x: tf.one_hot(ids(x), 5),
    "scatters": lambda x: (
        tf.scatter_nd(ids(x)[:, None], x, [6, 4]),
        tf.tensor_scatter_nd_update(ROWS, tf.range(count(x))[:, None], x),
    ),
    "segments": lambda x: tf.math.unsorted_segment_sum(x, ids(x), 5),
    "unique": lambda x: tf.unique(ids(x)),
    "top k": lambda x: tf.math.top_k(x[:, 0], tf.minimum(count(x), 2)),
    "masked again": lambda x: tf.boolean_mask(x, x[:, 0] > 0),
    "losses": lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(ids(x) - 1, x),
    "suppression": suppressed,
    "crops": crops,
    "pooling": lambda x: tf.nn.max_pool1d(tf.pad(x, [[0, 3], [0, 0]])[None], 3, 2, "VALID"),
    "convolution": lambda x: [
        tf.nn.conv1d(tf.pad(x, [[3, 0], [0, 0]])[None], floats(3, 4, 2), 1, padding)
        for padding in ("SAME", "VALID")
    ],
    "map": lambda x: tf.map_fn(tf.reduce_sum, x),
    "scan": lambda x: tf.scan(tf.add, x, tf.zeros([4])),
}


def poisoned(mask):
    """What is masked out must never be read, so make it harmful."""
    return np.where(np.array(mask, bool)[:, None], floats(6, 4), np.float32(np.nan))


def masked_pair(function):
    return Pair(lambda x, m: function(tf.boolean_mask(x, m)), floats(6, 4), np.ones(6, bool))


@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_every_count(name):
    pair = masked_pair(CASES[name])
    entry, types = (
        pair.compiled.entry,
        [hlo.ArrayType(hlo.f32, (6, 4)), hlo.ArrayType(hlo.pred, (6,))],
    )
    session = entry.session
    translation = translate(
        session.graph, entry.body, types, session.store, Guards({}), Assumptions()
    )
    for mask in MASKS:
        slots = [poisoned(mask), np.array(mask, bool)]
        expected = pair.expected(*slots)
        slots += hlo.interpret(translation.stage.program.computation, *slots)
        for output, wanted in zip(translation.outputs, expected, strict=True):
            assert_same(slots[output], wanted)


@pytest.mark.parametrize("name", ["means", "suppression"])
def test_masking_and_then_reducing_or_gathering_compiles_once(name, compilations):
    pair = masked_pair(CASES[name])
    for mask in MASKS:
        pair.assert_matches(poisoned(mask), np.array(mask, bool))
    assert len(compilations) == 1


def test_run_time_sizes_must_match_or_broadcast():
    specs = floats(4), np.ones(4, bool), np.ones(4, bool)
    pair = Pair(lambda x, a, b: tf.boolean_mask(x, a) + tf.boolean_mask(x, b), *specs)
    x, one, two, three = floats(4), *(np.arange(4) >= 4 - n for n in (1, 2, 3))
    for left, right in [(two, two), (one, three), (two, one)]:
        pair.assert_matches(x, left, right)
    with pytest.raises(ingot.Error, match=r"add\(f32\[2\], f32\[3\]\): the shapes do not"):
        pair.compiled(x, two, three)


def test_a_run_time_size_may_equal_a_static_size_of_one():
    pair = masked_pair(lambda x: tf.add_n([x, tf.constant(ROWS[:1])]))
    pair.assert_matches(poisoned(MASKS[1]), np.array(MASKS[1], bool))


@pytest.mark.parametrize("pick", [lambda x: x[2], lambda x: tf.gather(x, [0, 2])])
def test_an_index_past_the_count_is_an_error(pick):
    with pytest.raises(ingot.Error, match=r"(index|=) 2 is.* 2\)?$"):
        masked_pair(pick).compiled(floats(6, 4), np.array(MASKS[4], bool))


def test_a_loose_bound_is_tightened_before_much_work_is_done_on_it(compilations):
    def distances(x):
        kept = tf.boolean_mask(x, x > 3.5)
        return tf.reduce_sum(tf.abs(kept[:, None] - kept[None]))

    x = floats(100_000)
    Pair(distances, x).assert_matches(x)
    # The last program is given the true count, so no memory is set aside for its bound.
    assert compilations[-1].computation.free_symbols
    assert not any(op.defines for op in compilations[-1].computation.ops)


def after_a_count(x):
    y = tf.exp(x)
    return tf.concat([tf.boolean_mask(x, y[:, 0] > 1), y], 0)


def beside_a_count(x):
    y = tf.exp(x)
    return tf.concat([y, tf.transpose(tf.boolean_mask(x, tf.reduce_sum(y, 1) > 60))], 1)


@pytest.mark.parametrize("function", [after_a_count, beside_a_count])
def test_a_part_of_fixed_size_may_lie_where_a_later_count_says(function):
    x = floats(40, 40)
    Pair(function, x).assert_matches(x)
