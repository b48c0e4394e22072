"""A block that a graph repeats is one loop where that is safe, and gives TensorFlow's answer."""

import re

import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair, assert_same
from programs import floats, ints, load, ops_named, v1_graph, whole_program

import ingot

v1 = tf.compat.v1

LANES = 5
X = floats(9, 8)
INPUTS = [X, floats(9, 8, seed=1), X - 10, X + 10, np.where(np.arange(8) % 2, X, np.nan)]
INPUTS = [x.astype(np.float32) for x in INPUTS]


def lanes(block, count=LANES):
    return [block(lane) for lane in range(count)]


def above(x, threshold=0.0):
    return tf.boolean_mask(x, x > threshold)


def rows(x, lane):
    return tf.boolean_mask(x, x[:, lane] > 0)


def joined(block):
    return lambda x: tf.concat(lanes(lambda lane: block(x, lane)), 0)


def suppressed(x, lane, most=3):
    boxes = tf.concat([x[:, :2], x[:, :2] + 2], 1)
    likely = tf.reshape(tf.where(x[:, lane + 2] > -0.5), [-1])
    boxes, scores = tf.gather(boxes, likely), tf.gather(x[:, lane + 2], likely)
    best = tf.image.non_max_suppression(boxes, scores, most, 0.3)
    return tf.gather(boxes, best), tf.gather(scores, best)


def detections(x):
    boxes, scores = zip(*lanes(lambda lane: suppressed(x, lane)))
    labels = [tf.zeros_like(each) + lane for lane, each in enumerate(scores)]
    boxes, scores, labels = (tf.concat(parts, 0) for parts in (boxes, scores, labels))
    return tf.concat([boxes, scores[:, None], labels[:, None]], 1)


def padded_detections(x):
    """Each class is padded to a fixed size, and a running total counts the real ones."""
    boxes, total, kept, labels = tf.concat([x[:, :2], x[:, :2] + 2], 1), 0, [], []
    for lane in range(LANES):
        scores = tf.reshape(tf.slice(x, [0, lane], [9, 1]), [-1])
        best = tf.image.non_max_suppression(boxes, scores, 4, 0.3, 0.0)
        count = tf.shape(best)[0]
        best = tf.concat([best, tf.zeros(4 - count, tf.int32)], 0)
        kept.append(tf.where(tf.range(4) < count, tf.gather(scores, best), -1.0))
        labels.append(tf.zeros_like(kept[-1]) + lane)
        total += count
    return tf.concat(kept, 0), tf.concat(labels, 0), tf.range(total)


def shapes_that_stay_constant(x):
    found = lanes(lambda lane: tf.reduce_sum(above(x[:, lane]))[None] + x[0, :2])
    return tf.concat(found, 0), tf.zeros(tf.concat([tf.shape(each) for each in found], 0))


def used_again(x):
    parts = lanes(lambda lane: above(x[:, lane]))
    return tf.concat(parts, 0), parts[0], parts[3] * 2


def along_two_axes(x):
    parts = lanes(lambda lane: tf.reduce_sum(rows(x, lane), 0, keepdims=True))
    return tf.concat(parts, 0), tf.concat(parts, 1)


def in_a_loop(x):
    def step(at, total):
        return at + 1, total + tf.reduce_sum(tf.concat(lanes(lambda n: above(x[:, n], total)), 0))

    return tf.while_loop(lambda at, _: at < 3, step, (0, -1.0))[1]


@tf.function
def called(column):
    return above(column) + 1


def halved(y, step=lambda y, z: y / 2 - z / 8):
    """A loop, for which TensorFlow traces new functions each time."""
    return tf.while_loop(lambda y: tf.reduce_sum(y) > 1, lambda y: [step(y, tf.abs(y))], [y])[0]


def odd_loop(step):
    return joined(lambda x, lane: halved(x[:, lane], step) if lane == 2 else halved(x[:, lane]))


def chosen(x, lane):
    y = above(x[:, lane])
    return tf.cond(tf.size(y) > 3, lambda: y[:3], lambda: -y)


def nested(inner):
    """Each lane has a branch in which a block of its own repeats."""

    def lane(x, n):
        def repeated():
            return tf.concat(lanes(lambda k: above(x[k] + shift), inner), 0)

        shift = x[0, n]
        return tf.cond(shift > 0, repeated, lambda: above(x[0]))

    return joined(lane)


ROLLED = {
    "loops": joined(lambda x, lane: halved(x[:, lane])),
    "branches": joined(chosen),
    "sorts": joined(lambda x, lane: tf.math.top_k(tf.where(x > -99, x, 0)[:, lane], 3).values),
    "blocks within blocks": nested(4),
    "even steps": joined(lambda x, lane: above(x[:, lane])),
    "falling steps": joined(lambda x, lane: above(x[:, 7 - lane])),
    "negative indices": joined(lambda x, lane: above(x[:, -1 - lane])),
    "uneven steps": joined(lambda x, lane: above(x[:, [3, 0, 7, 1, 1][lane]])),
    "windows": joined(lambda x, lane: above(x[lane : lane + 3, 0])),
    "thresholds": joined(lambda x, lane: above(x[:, 0], lane / 3 - 1)),
    "signed zeros": joined(lambda x, lane: 1 / (tf.abs(above(x[:, lane])) * [0.0, -0.0][lane % 2])),
    "vectors": joined(lambda x, lane: rows(x, lane) * floats(8, seed=lane)),
    "limits": joined(lambda x, lane: suppressed(x, lane, [1, 4, 2, 0, 9][lane])[1]),
    "calls": joined(lambda x, lane: called(x[:, lane])),
    "unstacked": lambda x: tf.concat([above(column) for column in tf.unstack(x, axis=1)], 0),
    "last axis": lambda x: tf.concat(lanes(lambda lane: tf.transpose(rows(x, lane))), -1),
    "among others": lambda x: tf.concat([x[0], *lanes(lambda n: above(x[:, n])), x[1]], 0),
    "stacked": lambda x: tf.stack(lanes(lambda lane: tf.reduce_sum(rows(x, lane), 0)), 1),
    "added": lambda x: tf.add_n(lanes(lambda lane: tf.reduce_sum(above(x[:, lane])))),
    "returned": lambda x: lanes(lambda lane: rows(x, lane)),
    "reversed": lambda x: tf.concat(lanes(lambda lane: above(x[:, lane]))[::-1], 0),
    "distinct": joined(lambda x, lane: tf.unique(tf.cast(x[:, lane] > 0, tf.int32))[0]),
    "after a filter": lambda x: joined(lambda y, lane: above(y[:, lane]))(rows(x, 7)),
    "detections": detections,
    "padded detections": padded_detections,
    "constant shapes": shapes_that_stay_constant,
    "used again": used_again,
    "along two axes": along_two_axes,
    "in a loop": in_a_loop,
}


def chained(x):
    parts = [x[:, 0]]
    for lane in range(LANES):
        parts.append(above(parts[-1], lane / 4 - 1))
    return tf.concat(parts[1:], 0)


def running_threshold(x):
    parts = [above(x[:, 7])]
    for lane in range(LANES):
        parts.append(above(x[:, lane], tf.reduce_sum(parts[-1]) / 9))
    return tf.concat(parts[1:], 0)


def in_turn(x):
    parts = []
    for lane in range(LANES):
        with tf.control_dependencies(parts[-1:]):
            parts.append(above(x[:, lane]))
    return tf.concat(parts, 0)


def asserted(x, lane):
    with tf.control_dependencies([tf.raw_ops.Assert(condition=x[0, lane] != 99, data=[lane])]):
        return above(x[:, lane])


def other_attribute(x, lane):
    return above(tf.cumsum(x[:, lane], exclusive=lane == 3))


def with_one_mask(x):
    mask = x[:, 7] > 0
    return tf.stack(lanes(lambda lane: tf.boolean_mask(x[:, lane], mask)))


def constant_masks(x):
    kept = joined(lambda x, lane: tf.boolean_mask(x[0], np.arange(8) % (lane + 1) == 0))(x)
    return tf.signal.rfft(kept)


NOT_ROLLED = {
    "another attribute": joined(other_attribute),
    "another op": joined(lambda x, lane: above((tf.sin if lane == 4 else tf.cos)(x[:, lane]))),
    "another type": joined(
        lambda x, n: tf.cast(
            above(tf.cast(x[:, n], tf.float16 if n == 2 else tf.float64)), tf.float32
        )
    ),
    "another axis": joined(lambda x, lane: above(tf.reduce_sum(x[:8], lane % 2), lane / 9)),
    "another size": joined(lambda x, lane: above(x[: lane + 2, 0])),
    "uneven sizes": joined(lambda x, lane: above(x[: [2, 7, 3, 3, 5][lane], 0])),
    "constants of other shapes": joined(lambda x, n: above(tf.gather(x[0], np.arange(n + 1)))),
    "another constant in a loop": odd_loop(lambda y, z: y / 2 - z / 9),
    "another op in a loop": odd_loop(lambda y, z: y / 2 + z / 8),
    "other edges in a loop": odd_loop(lambda y, z: z / 2 - y / 8),
    "chained": chained,
    "running threshold": running_threshold,
    "control edges between lanes": in_turn,
    "assertions": joined(asserted),
    "one mask": with_one_mask,
    "constant masks": constant_masks,
    "products": joined(lambda x, lane: rows(x, lane) @ floats(8, 3, seed=lane)),
    "powers": joined(lambda x, lane: above(x[:, lane]) ** float(lane)),
    "divisors": joined(lambda x, lane: tf.cast(above(x[:, lane]) * 0 + 50, tf.int32) // (lane + 2)),
    "wide rows": joined(lambda x, lane: rows(tf.tile(x, [1, 40]), lane)),
    "fixed sizes": joined(lambda x, lane: tf.exp(x[:, lane]) * lane),
    "too few": lambda x: tf.concat(lanes(lambda lane: above(x[:, lane]), 3), 0),
}


def loops_over_lanes(program):
    return [op for op in ops_named(program.computation, "while") if op.body.name == "lanes"]


@pytest.mark.parametrize("name", [*ROLLED, *NOT_ROLLED])
def test_repeated_blocks_match_in_one_program_and_only_some_are_rolled(name, compilations):
    pair = Pair((ROLLED | NOT_ROLLED)[name], X)
    for x in INPUTS:
        pair.assert_matches(x)
    [program] = compilations
    assert len(loops_over_lanes(program)) == (name in ROLLED)


def test_the_program_does_not_grow_with_the_lanes():
    def size(count):
        pair = Pair(lambda x: tf.concat(lanes(lambda n: suppressed(x, n)[1], count), 0), wide)
        return len(whole_program(pair, wide).computation.ops)

    wide = floats(9, 50)
    assert size(40) == size(4)


@pytest.mark.parametrize("name", ["detections", "returned", "last axis", "unstacked"])
def test_general_code_is_rolled_too(name, compilations):
    pair = Pair(ROLLED[name], tf.TensorSpec([None, 8]))
    for count in 9, 4, 70, 2, 300:
        pair.assert_matches(floats(count, 8, seed=count))
    assert [len(loops_over_lanes(program)) for program in compilations] == [1, 1]


def test_a_lane_past_the_end_of_an_open_size_is_named():
    pair = Pair(ROLLED["even steps"], tf.TensorSpec([9, None]))
    for count in 8, 6, 5:
        pair.assert_matches(floats(9, count))
    with pytest.raises(ingot.Error, match=r"'strided_slice_4'.*index 4 is out of range"):
        pair.compiled(floats(9, 4))


@pytest.mark.parametrize(
    "names",
    [
        ["pick"] * LANES,
        ["cat", "dog", "dog", "hen/wing", "ox"],
        ["a007", "a0", "a10", "a12345678901234", "a8"],
        ["_".join([f"n{lane + 1}"] * 9) for lane in range(LANES)],
    ],
)
def test_a_failed_check_names_the_node_of_its_own_lane(names, compilations):
    def pick(x, at):
        parts = lanes(lambda n: tf.gather(above(x[:, n]), at[n], name=names[n]))
        nodes.extend(part.op.name for part in parts)
        return tf.concat(parts, 0)

    nodes, good = [], np.zeros((LANES, 2), np.int32)
    pair = Pair(pick, X, good)
    pair.assert_matches(X + 10, good)
    assert loops_over_lanes(compilations[0])
    for lane, node in enumerate(nodes):
        bad = good.copy()
        bad[lane:, 1] = 20 + lane
        message = f"node {node!r} (GatherV2): indices[1] = {20 + lane} is not in [0, 9)"
        with pytest.raises(ingot.Error, match=f"^{re.escape(message)}$"):
            pair.compiled(X + 10, bad)


def test_a_failed_check_in_a_branch_names_the_node_of_its_own_lane(compilations):
    def picked(x, at, lane):
        def pick():
            part = tf.gather(y, mine)
            nodes.append(part.op.name)
            return part

        y, mine = above(x[:, lane]), at[lane]
        return tf.cond(tf.size(y) > 0, pick, lambda: y)

    nodes, good = [], np.zeros((LANES, 2), np.int32)
    pair = Pair(lambda x, at: tf.concat(lanes(lambda n: picked(x, at, n)), 0), X, good)
    pair.assert_matches(X + 10, good)
    assert loops_over_lanes(compilations[0]) and len(set(nodes)) == LANES
    for lane, node in enumerate(nodes):
        bad = good.copy()
        bad[lane] = 9
        with pytest.raises(ingot.Error, match=f"^node {node!r}"):
            pair.compiled(X + 10, bad)


def test_of_two_nested_blocks_the_one_with_more_lanes_is_rolled(compilations):
    pair = Pair(nested(LANES + 2), X)
    for x in INPUTS:
        pair.assert_matches(x)
    assert len(loops_over_lanes(compilations[0])) == LANES


def test_version_one_loops_are_rolled(compilations):
    with v1_graph() as graph:
        x = v1.placeholder(tf.float32, X.shape)
        result = joined(lambda x, lane: halved(x[:, lane])[None] * 2)(x)
    function = load(graph, [x], [result])
    with v1.Session(graph=graph) as session:
        for array in INPUTS:
            assert_same(function(array)[0], session.run(result, {x: array}))
    assert len(loops_over_lanes(compilations[0])) == 1


def test_lanes_that_read_or_write_a_variable_see_it_in_order():
    total = tf.Variable(0.0)

    def reads(x, lane):
        part = above(x[:, lane], total.read_value())
        total.assign_add(0.25)
        return part

    @tf.function
    def writes(column):
        return above(column, total.assign_sub(0.25))

    for block in reads, lambda x, lane: writes(x[:, lane]):
        pair = Pair(joined(block), X)
        for _ in range(2):
            pair.assert_matches(X)


def test_each_lane_draws_its_own_random_numbers():
    def noisy(x, lane):
        return tf.random.uniform(tf.shape(above(x[:, lane])), seed=1)

    pair = Pair(joined(noisy), X)
    pair.assert_matches(X + 10)


def test_a_block_in_a_version_one_loop_is_rolled_unless_it_may_be_dead(compilations):
    with v1_graph() as graph:
        x, at = v1.placeholder(tf.float32, [2, 9, 8]), v1.placeholder(tf.int32, [])

        def picked(y):
            return tf.reduce_sum(joined(lambda y, n: tf.gather(above(y[:, n]), [at]))(y))

        def each(y):
            return picked(y + 20) + tf.cond(y[0, 0] > 5, lambda: picked(y), lambda: 0.0)

        result = tf.map_fn(each, x)
    function = load(graph, [x, at], [result])
    with v1.Session(graph=graph) as session:
        for arrays in [(np.stack([X + 10, X - 10]), ints(8)), (np.stack([X, X]), ints(0))]:
            assert_same(function(*arrays)[0], session.run(result, dict(zip([x, at], arrays))))
    assert len(loops_over_lanes(compilations[0])) == 1


@pytest.mark.parametrize("seed", range(12))
def test_random_blocks_with_one_odd_lane_or_none_match(seed):
    steps = [
        lambda y, n: above(y, n / 5 - 1),
        lambda y, n: y * float(n - 2),
        lambda y, n: tf.cumsum(y),
        lambda y, n: tf.cumsum(y, reverse=True),
        lambda y, n: tf.concat([y, [float(n)]], 0),
        lambda y, n: y[1:],
        lambda y, n: y[: n + 1],
        lambda y, n: tf.sort(y),
        lambda y, n: tf.boolean_mask(y, y < tf.reduce_max(y)),
    ]
    rng = np.random.default_rng(seed)
    chosen = np.tile([0, *rng.integers(len(steps), size=3)], (LANES, 1))
    if seed % 3 == 0:
        chosen[rng.integers(LANES), rng.integers(4)] = rng.integers(len(steps))
    leaked = rng.integers(4 * LANES)

    def function(x):
        seen = []
        for lane, y in enumerate(lanes(lambda lane: x[:, lane])):
            seen += [y := steps[step](y, lane) for step in chosen[lane]]
        return tf.concat(seen[3::4], 0), seen[leaked]

    pair = Pair(function, X)
    for x in INPUTS[:4]:
        pair.assert_matches(x)
