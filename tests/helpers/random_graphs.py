"""Seeded random TensorFlow functions that index with what they are fed, in range or far out."""

import numpy as np
import tensorflow as tf

SIZES = [1, 2, 3, 5, 8, 9, 16, 17, 33, 70]


class RandomGraph:
    """Each step maps a matrix to a matrix of the same shape, using one fed vector of indices."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.shape = int(rng.choice(SIZES)), int(rng.choice(SIZES))
        self.index_type = rng.choice([np.int32, np.int64])
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        self.steps = list(rng.choice(steps, rng.integers(1, 4)))
        self.counts = rng.choice(SIZES, len(self.steps))
        self.variable = tf.Variable(self.matrix())

    def matrix(self):
        return self.rng.integers(-4, 5, self.shape).astype(np.float32)

    def arguments(self, are_valid):
        """A matrix, and each step's indices. Unless they `are_valid`, one index is odd."""
        indices = [self.rng.integers(min(self.shape), size=count) for count in self.counts]
        if not are_valid:
            limits = np.iinfo(self.index_type)
            odd = [-1, -2, *self.shape, -self.shape[0], limits.min, limits.max, 1 << 30, 1 << 29]
            odd += [1 << 31, 1 << 32, (1 << 32) + 1, 1 << 62] * (limits.bits == 64)
            spoilt = indices[self.rng.integers(len(indices))]
            spoilt[self.rng.choice([0, -1, len(spoilt) // 2])] = odd[self.rng.integers(len(odd))]
        return [self.matrix(), *(x.astype(self.index_type) for x in indices)]

    def __call__(self, x, *indices):
        for step, given in zip(self.steps, indices):
            x = tf.ensure_shape(step(x, given), self.shape)
        return x

    def rows_for(self, x, indices):
        return tf.ones([indices.shape[0], 1]) * x[0]

    def pairs(self, indices):
        return tf.stack([indices, indices[::-1]], 1)

    def step_gather_rows(self, x, indices):
        return x + tf.reduce_sum(tf.gather(x, indices), 0)

    def step_gather_columns(self, x, indices):
        return x + tf.reduce_max(tf.gather(x, indices, axis=1), 1, keepdims=True)

    def step_gather_in_each_row(self, x, indices):
        picks = tf.tile(indices[None], [self.shape[0], 1])
        return x + tf.reduce_sum(tf.gather(x, picks, batch_dims=1), 1, keepdims=True)

    def step_gather_elements(self, x, indices):
        return x + tf.reduce_max(tf.gather_nd(x, self.pairs(indices)))

    def step_gather_wrapped(self, x, indices):
        return x + tf.reduce_sum(tf.gather(x, (indices * 3) % self.shape[0]), 0)

    def step_gather_clipped(self, x, indices):
        return x + tf.reduce_sum(tf.gather(x, tf.minimum(tf.abs(indices), self.shape[0] - 1)), 0)

    def step_scatter_elements(self, x, indices):
        return tf.tensor_scatter_nd_add(x, self.pairs(indices), tf.ones(indices.shape))

    def step_scatter_rows(self, x, indices):
        shape = tf.constant(self.shape, indices.dtype)
        return x + tf.scatter_nd(indices[:, None], self.rows_for(x, indices), shape)

    def step_sum_segments(self, x, indices):
        return x + tf.math.unsorted_segment_sum(self.rows_for(x, indices), indices, self.shape[0])

    def step_bag(self, x, indices):
        return x + tf.sparse.segment_sum(x, indices, tf.zeros(indices.shape, tf.int32))

    def step_one_hot(self, x, indices):
        return x + tf.reduce_sum(tf.one_hot(indices, self.shape[1]), 0)

    def step_labels(self, x, indices):
        _, gradient = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(
            features=self.rows_for(x, indices) / 100, labels=indices
        )
        return x + tf.reduce_mean(gradient, 0)

    def step_slice(self, x, indices):
        return x + tf.slice(x, [indices[0], indices[-1]], [1, 1])

    def step_subscript(self, x, indices):
        return x + x[indices[0]] + x[:, indices[-1], None]

    def step_roll(self, x, indices):
        return tf.roll(x, tf.cast(indices[0], tf.int32), 1)

    def step_reverse_sequences(self, x, indices):
        return tf.reverse_sequence(x, tf.fill(self.shape[:1], indices[0]), 1, 0)

    def step_band(self, x, indices):
        counts = tf.cast(indices, tf.int32)  # As for a roll, TensorFlow drops the upper bits.
        return tf.linalg.band_part(x, counts[0], counts[-1])

    def step_divide(self, x, indices):
        return x + tf.cast(tf.reduce_sum(1000 // (indices + 1)), tf.float32)

    def step_mask(self, x, indices):
        return x + tf.reduce_sum(tf.gather(x, tf.boolean_mask(indices, indices % 3 < 2)), 0)

    def step_unique(self, x, indices):
        return x + tf.reduce_sum(tf.gather(x, tf.unique(indices).y), 0)

    def step_partition(self, x, indices):
        parts = tf.dynamic_partition(self.rows_for(x, indices), tf.cast(indices, tf.int32), 70)
        return x + tf.reduce_sum(parts[0], 0)

    def step_list(self, x, indices):
        items = tf.TensorArray(tf.float32, self.shape[0], clear_after_read=False).unstack(x)

        def add_item(at, total):
            return at + 1, total + items.read(tf.cast(indices[at], tf.int32))

        return tf.while_loop(lambda at, _: at < indices.shape[0], add_item, (0, x))[1]

    def step_branch(self, x, indices):
        branches = [lambda: -x, lambda: x + x[indices[-1]], lambda: x]
        return tf.switch_case(tf.cast(indices[0], tf.int32), branches)

    def step_update_variable(self, x, indices):
        self.variable.scatter_add(tf.IndexedSlices(self.rows_for(x, indices), indices))
        return x + self.variable

    def step_read_variable(self, x, indices):
        self.variable.assign_add(tf.ones(self.shape))
        return x + tf.reduce_sum(self.variable.sparse_read(indices), 0)
