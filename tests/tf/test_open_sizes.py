"""Each family of ops serves every size that a signature leaves open, from the same code."""

import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair
from programs import floats

import ingot

v1, raw = tf.compat.v1, tf.raw_ops
FILTER, WEIGHTS = floats(3, 3, 2, 2, seed=1), floats(4, 4, seed=2)
PICTURES = [(2, 9, 12, 2), (3, 10, 7, 2), (1, 23, 18, 2), (2, 8, 41, 2)]
ROWS = [(9, 4), (12, 4), (5, 4), (70, 4)]


def with_gradient(function):
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch([x, filters := tf.constant(FILTER)])
            y = function(x, filters)
            loss = tf.reduce_sum(y * y)
        return y, tape.gradient(loss, [x, filters])

    return both


def count(x):
    return tf.shape(x)[0]


def area(x):
    return tf.shape(x)[1:3]


def ids(x):
    return tf.cast(tf.abs(x[:, 0]) * 5, tf.int32)


def boxes(x):
    return tf.concat([x[..., :2], x[..., :2] + tf.abs(x[..., 2:]) + 1], -1)


def crops(x, _):
    corners = tf.tile([[0.1, 0.2, 0.8, 0.7]], [count(x), 1])
    return tf.image.crop_and_resize(x, corners, tf.range(count(x)), [3, 4])


def through_a_list(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(tf.scan(lambda a, b: tf.tanh(a + b), x, tf.zeros([4])))
    return tape.gradient(total, x)


def through_an_array(x):
    handle, flow = raw.TensorArrayV3(size=count(x), dtype=tf.float32)
    places = tf.range(count(x))
    flow = raw.TensorArrayScatterV3(handle=handle, indices=places, value=x, flow_in=flow)
    return raw.TensorArrayGatherV3(handle=handle, indices=places[::-1], flow_in=flow, dtype=x.dtype)


def block_lstm(x):
    state, peephole = tf.zeros([1, 1]), tf.zeros([1])
    given = {"cs_prev": state, "h_prev": state, "wci": peephole, "wcf": peephole, "wco": peephole}
    steps = tf.cast(count(x), tf.int64)
    return raw.BlockLSTM(seq_len_max=steps, x=x[:, None, :3], w=WEIGHTS, b=WEIGHTS[0], **given).h


def sparse(x):
    entries = tf.sparse.from_dense(tf.nn.relu(x))
    return tf.sparse.sparse_dense_matmul(entries, WEIGHTS), tf.sparse.reduce_sum(entries, 1)


def resizing(method, **options):
    return lambda x: [tf.image.resize(x, to, method, **options) for to in (area(x) * 2 - 3, [9, 8])]


ON_PICTURES = {
    "convolution": with_gradient(lambda x, f: tf.nn.conv2d(x, f, 2, "SAME")),
    "depthwise": with_gradient(lambda x, f: tf.nn.depthwise_conv2d(x, f, [1] * 4, "VALID")),
    "dilated": lambda x: tf.nn.atrous_conv2d(x, FILTER, 2, "SAME"),
    "max pool": with_gradient(lambda x, _: tf.nn.max_pool2d(x, 3, 2, "SAME")),
    "average pool": with_gradient(lambda x, _: tf.nn.avg_pool2d(x, 3, 2, "SAME")),
    "pool with argmax": lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "SAME"),
    "patches": lambda x: tf.image.extract_patches(x, [1, 2, 3, 1], [1] * 4, [1] * 4, "SAME"),
    "bilinear": with_gradient(lambda x, _: tf.image.resize(x, area(x) * 2 - 3)),
    "corners": lambda x: v1.image.resize_bilinear(x, [9, 8], align_corners=True),
    "nearest": with_gradient(lambda x, _: tf.image.resize(x, area(x) * 2, "nearest")),
    "bicubic": resizing("bicubic"),
    "area": resizing("area"),
    "antialiased": resizing("bilinear", antialias=True),
    "crops": with_gradient(crops),
    "batch norm": lambda x: v1.nn.fused_batch_norm(x, WEIGHTS[0, :2], WEIGHTS[1, :2]),
    "local response": lambda x: tf.nn.lrn(x, 1),
}
ON_ROWS = {
    "losses": lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(ids(x) % 4, x),
    "uniform": lambda x: tf.random.stateless_uniform(tf.shape(x), [1, 2]),
    "normal": lambda x: tf.random.stateless_truncated_normal([count(x), 3], [1, 2]),
    "categorical": lambda x: tf.random.stateless_categorical(tf.transpose(x)[:1], 3, [1, 2]),
    "segments": lambda x: tf.math.unsorted_segment_mean(x, ids(x) % count(x), count(x)),
    "counts": lambda x: raw.Bincount(arr=ids(x), size=count(x), weights=x[:, 1]),
    "unique": lambda x: tf.unique_with_counts(ids(x)),
    "difference": lambda x: raw.ListDiff(x=ids(x), y=ids(x[:, 1:]) * 2),
    "sorting": lambda x: (tf.sort(x, 0), tf.searchsorted(tf.sort(x[:, 0]), x[:, 1])),
    "scatter": lambda x: tf.scatter_nd(ids(x)[:, None] % count(x), x, tf.shape(x)),
    "diagonals": lambda x: (tf.eye(count(x)), tf.linalg.diag_part(x @ tf.transpose(x))),
    "ranges": lambda x: (tf.range(tf.cast(count(x), tf.float32)), tf.linspace(0.0, 1, count(x))),
    "rounding up": lambda x: [
        tf.ones([size])
        for size in (
            -(-count(x) // 4) + -count(x) % 3,
            tf.cast(tf.math.ceil(tf.cast(count(x), tf.float32) / 7), tf.int32),
            tf.cast(tf.cast(tf.shape(x), tf.float32)[0] * 0.75, tf.int32),
        )
    ],
    "frames": lambda x: tf.abs(tf.signal.stft(tf.reshape(x, [-1]), 8, 3, pad_end=True)),
    "spectrogram": lambda x: raw.AudioSpectrogram(input=x, window_size=4, stride=2),
    "list": through_a_list,
    "tensor array": through_an_array,
    "fused recurrence": block_lstm,
    "suppression": lambda x: tf.image.non_max_suppression(boxes(x), x[:, 0], 6, 0.3),
    "combined suppression": lambda x: tf.image.combined_non_max_suppression(
        boxes(x)[None, :, None], x[None], 3, 5
    ),
    "sparse": sparse,
}
QUICK = ("average pool", "bilinear", "unique", "rounding up", "tensor array")


@pytest.mark.parametrize(
    "name",
    [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in ON_PICTURES | ON_ROWS],
)
def test_one_program_serves_every_size(name, compilations):
    function, shapes = (ON_ROWS[name], ROWS) if name in ON_ROWS else (ON_PICTURES[name], PICTURES)
    open_shape = [*[None] * (len(shapes[0]) - 1), shapes[0][-1]]
    pair = Pair(function, tf.TensorSpec(open_shape))
    pair.compiled.compile_for(open_shape)
    for shape in shapes:
        pair.assert_matches(floats(*shape))
    assert len(compilations) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.math.segment_mean(x, tf.sort(ids(x)) + count(x)),
        pytest.param(
            lambda x: tf.range(0.0, tf.cast(count(x), "float") / 3, 0.3), marks=pytest.mark.slow
        ),
    ],
)
def test_a_size_with_no_bound_stops_compiling_once_it_has_varied(function, compilations):
    pair = Pair(function, tf.TensorSpec([None, 4]))
    for rows in (9, 12, 15):
        pair.assert_matches(floats(rows, 4))
    settled = len(compilations)
    for rows in (5, 70, 33):
        pair.assert_matches(floats(rows, 4))
    assert len(compilations) == settled


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.reshape(x, [3, -1]), "the input has 20 elements"),
        (lambda x: tf.nn.conv1d(x[None], floats(8, 4, 1), 1, "VALID"), "dimension of 5"),
        (lambda x: tf.math.unsorted_segment_sum(x[0], [0, 1, 2, 5], count(x)), r"\[0, 5\)"),
        (lambda x: tf.linalg.band_part(x, 7, 0), "at most 5, but is 7"),
    ],
)
def test_a_size_that_breaks_the_model_is_shown_in_the_error(function, message):
    pair = Pair(function, tf.TensorSpec([None, 4]))
    for rows in (9, 12):
        pair.assert_matches(floats(rows, 4))
    with pytest.raises(ingot.Error, match=message):
        pair.compiled(floats(5, 4))


def test_a_range_that_starts_at_an_index_is_not_taken_for_the_whole_list():
    def gathered(x, at):
        items = tf.TensorArray(tf.float32, count(x)).unstack(x)
        start = tf.clip_by_value(at, 0, 1)
        return items.gather(tf.range(start, start + count(x)))

    pair = Pair(gathered, tf.TensorSpec([None, 4]), tf.TensorSpec([], tf.int32))
    pair.compiled.compile_for([None, 4], [])
    pair.assert_matches(floats(5, 4), np.int32(0))
    with pytest.raises(ingot.Error, match=r"index 5 is not in \[0, 5\)"):
        pair.compiled(floats(5, 4), np.int32(1))
