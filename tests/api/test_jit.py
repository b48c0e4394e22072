import collections
import copy
import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import ingot

Pair = collections.namedtuple("Pair", "left right")
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def leave_no_cache_or_seed(monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_DIR", "")
    yield
    tf.random.set_seed(None)


def assert_close(actual, expected):
    tf.nest.assert_same_structure(actual, expected, expand_composites=True)
    flat = (tf.nest.flatten(x, expand_composites=True) for x in (actual, expected))
    for ours, theirs in zip(*flat):
        if theirs is None:
            assert ours is None
        else:
            assert tf.is_tensor(ours) and ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6, strict=True)


def dense_model(library=keras):
    library.utils.set_random_seed(0)
    layers = library.layers
    hidden = [layers.Dense(5), layers.BatchNormalization(), layers.Dense(1)]
    return library.Sequential([library.Input((3,)), *hidden])


def test_nested_arguments_and_results_keep_their_structure():
    def function(batch, pair, *, scale=1.0):
        total = (batch["z"] - batch["a"][0]) * scale
        return {"pair": Pair(total, [pair.left + pair.right]), "nothing": None}

    call = {"z": X, "a": [tf.constant(X * 3)]}, Pair(np.int32(2), tf.constant([5]))
    assert_close(ingot.jit(function)(*call, scale=2.0), tf.function(function)(*call, scale=2.0))


def test_it_is_a_decorator_with_or_without_options():
    @ingot.jit(threads=1)
    def steps(n):
        """Counts the halvings."""
        count = 0
        while n > 1:
            n, count = n // 2, count + 1
        return count

    assert steps(tf.constant(1024)) == 10
    assert (steps.__name__, steps.__doc__) == ("steps", "Counts the halvings.")


def test_new_shapes_types_and_python_values_are_traced_and_old_ones_are_not(compilations):
    fast = ingot.jit(lambda x, factor: x * factor * x.shape[0])
    calls = [(X, 2), (X[:2], 2), (X, 3), (X.astype(np.float64), 2)]
    for x, factor in calls * 2:
        assert_close(fast(x, factor), tf.constant(x * factor * len(x)))
    assert len(compilations) == len(calls)


def test_values_for_declared_tensors_are_converted_and_cause_no_new_trace(compilations):
    specs = [tf.TensorSpec([None]), tf.TensorSpec([])]
    function = tf.function(lambda x, factor: x * factor, input_signature=specs)
    for target in function, function.get_concrete_function():
        fast = ingot.jit(target)
        assert_close(fast([1.0, 2.0], 3.0), tf.constant([3.0, 6.0]))
        assert_close(fast(np.ones(2), 5), tf.constant([5.0, 5.0]))
    assert len(compilations) == 2
    assert_close(fast(factor=2.0, x=[4.0]), tf.constant([8.0]))


def test_an_input_signature_gives_one_trace_and_converts_arguments():
    traced = []

    @ingot.jit(input_signature=[{"b": tf.TensorSpec([None, 3]), "a": tf.TensorSpec([None])}])
    def total(batch, scale=1):
        traced.append((batch["a"].shape.as_list(), batch["b"].shape.as_list()))
        return scale * tf.reduce_sum(batch["b"]) + tf.reduce_sum(batch["a"])

    assert total({"b": np.ones((2, 3)), "a": [1, 2]}) == 9
    assert total({"b": np.ones((1, 3)), "a": [1, 2, 3]}) == 9
    assert traced == [([None], [None, 3])]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones((2, 4)), r"'batch\[0\]' must be float32\[\?, 3\], not float32\[2, 4\]"),
        (tf.ones((2, 3), tf.int32), r"'batch\[0\]' must be float32\[\?, 3\], not int32\[2, 3\]"),
        ("text", r"'batch\[0\]' cannot be made float32"),
    ],
)
def test_an_argument_that_does_not_fit_the_signature_is_named(value, message):
    fast = ingot.jit(lambda batch: batch[0], input_signature=[[tf.TensorSpec([None, 3])]])
    with pytest.raises(ingot.Error, match=message):
        fast([value])


def test_an_input_signature_must_list_specs():
    for signature in tf.TensorSpec([3]), [(None, 3)]:
        with pytest.raises(ingot.Error, match=r"input_signature must be a list of tf\.TensorSpec"):
            ingot.jit(tf.square, input_signature=signature)


def test_a_second_shape_makes_code_for_all_that_follow(compilations):
    fast = ingot.jit(lambda x: tf.nn.softmax(x) / x.shape[-1] + len(x.shape))
    for rows in (3, 5, 1, 40, 3):
        x = tf.random.normal([rows, 4])
        np.testing.assert_allclose(fast(x), tf.nn.softmax(x) / 4 + 2, rtol=1e-5)
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.shape[0] or 1,
        lambda x: x.get_shape().as_list()[0] or 1,
        lambda x: 5 if x.shape[:1] == [5] else 3,
    ],
)
def test_python_that_reads_a_size_sees_the_true_one(read):
    function = tf.function(lambda x: x * read(x))
    fast = ingot.jit(function)
    for rows in (3, 5):
        assert fast(tf.ones([rows, 2]))[0, 0] == rows
    assert function(tf.ones([3, 2]))[0, 0] == 3
    assert function.experimental_get_tracing_count() == 2


def test_reduce_retracing_opens_the_sizes_that_have_changed():
    traced = []
    fast = ingot.jit(lambda x: traced.append(x.shape.as_list()) or x + 1, reduce_retracing=True)
    for rows in 4, 3, 2, 4:
        assert_close(fast(X[:rows]), tf.constant(X[:rows] + 1))
    assert traced == [[4, 3], [None, 3]]


def test_an_object_that_converts_to_an_array_is_read_on_each_call():
    class Frame:
        def __array__(self, dtype=None, copy=None):
            return self.values

    frame, double = Frame(), ingot.jit(lambda x: x * 2)
    for frame.values in X, X + 1:
        assert_close(double(frame), tf.constant(frame.values * 2))


def test_an_unsupported_op_gets_advice_that_suits_a_function():
    with pytest.raises(ingot.UnsupportedError, match=r"(?s)EagerPyFunc.*outside") as raised:
        ingot.jit(lambda x: tf.py_function(tf.square, [x], tf.float32) + 1)(X)
    assert "feed" not in str(raised.value)


def test_ragged_and_sparse_tensors_pass_through():
    def function(ragged, sparse):
        return ragged * 2, tf.sparse.to_dense(sparse)

    call = tf.ragged.constant([[1.0], [], [2.0, 3.0]]), tf.sparse.from_dense(X.round())
    assert_close(ingot.jit(function)(*call), function(*call))


WRITES = {
    "assign": lambda v: v.assign(X + 5),
    "add": lambda v: v.assign_add(X),
    "slice": lambda v: v[1].assign([7.0, 8.0, 9.0]),
    "scatter": lambda v: v.scatter_nd_add([[0, 1]], [4.0]),
    "gather_then_add": lambda v: (tf.gather(v, [0]), v.assign_add(X)),
    "optimiser": lambda v: tf.raw_ops.ResourceApplyGradientDescent(
        var=v.handle, alpha=1.0, delta=X
    ),
    "xla": lambda v: tf.function(lambda: v.assign(v * 3), jit_compile=True)(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_any_write_by_tensorflow_is_seen_with_no_recompile(write, compilations):
    variable = tf.Variable(X)
    fast = ingot.jit(lambda x: x @ tf.transpose(variable))
    for _ in range(3):
        assert_close(fast(X), tf.constant(X @ variable.numpy().T))
        write(variable)
    assert len(compilations) == 1


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_both_sides_may_write_a_variable_in_turn(write):
    variable, twin = tf.Variable(X), tf.Variable(X)
    bump, product = ingot.jit(lambda: variable.assign_add(X)), ingot.jit(lambda: X.T @ variable)
    for _ in range(2):
        for change in (
            (lambda: (bump(), twin.assign_add(X))),
            lambda: (write(variable), write(twin)),
        ):
            change()
            assert_close(product(), X.T @ twin)
            assert_close(variable.read_value(), twin.read_value())


def address_in_tensorflow(variable):
    return np.asarray(variable.read_value()).ctypes.data


def test_a_variable_is_written_where_it_lies_even_after_a_gather():
    variable = tf.Variable(X)
    tf.gather(variable, [0])
    fast = ingot.jit(lambda: variable.assign_add(X))
    addresses = {(fast(), address_in_tensorflow(variable))[1] for _ in range(4)}
    assert len(addresses) == 1
    np.testing.assert_allclose(variable, 5 * X, rtol=1e-6)


def test_a_write_reaches_neither_the_tensor_that_was_assigned_nor_a_variable_assigned_from_it():
    start = tf.constant(X)
    variable, snapshot = tf.Variable(start), tf.Variable(start)
    bump = ingot.jit(lambda: variable.assign_add(X))
    bump(), snapshot.assign(variable), bump(), bump()
    np.testing.assert_allclose([start, snapshot, variable], [X, 2 * X, 4 * X], rtol=1e-6)


@pytest.mark.parametrize("shape", [(), (2,), (0,)])
def test_a_bfloat16_variable_of_any_shape_is_written(shape):
    variable = tf.Variable(tf.ones(shape, tf.bfloat16))
    double = ingot.jit(lambda: variable.assign(variable * 2))
    double(), double()
    np.testing.assert_array_equal(tf.cast(variable, tf.float32), np.full(shape, 4))


def test_a_write_inside_a_loop_or_a_branch_reaches_tensorflow_and_no_earlier_tensor():
    in_loop, in_branch = tf.Variable(0), tf.Variable(0)

    @ingot.jit
    def count(n):
        for _ in tf.range(n):
            in_loop.assign_add(1)
        if n > 0:
            in_branch.assign_add(1)

    before = in_loop.read_value(), in_branch.read_value()
    count(tf.constant(3))
    assert [int(x) for x in (*before, in_loop, in_branch)] == [0, 0, 3, 1]


def test_variables_as_arguments_are_told_apart():
    first, second = tf.Variable(1.0), tf.Variable(10.0)
    double = ingot.jit(lambda variable: variable.assign(2 * variable))
    double(first), double(second), double(first)
    assert (first.numpy(), second.numpy()) == (4, 20)


def test_a_failed_check_leaves_tensorflows_variables_alone():
    count = tf.Variable(0)
    fast = ingot.jit(lambda at: (count.assign_add(1), tf.gather(X, at)))
    with pytest.raises(ingot.Error, match="9"):
        fast(tf.constant(9))
    assert count.numpy() == 0


def training_step(model, optimiser):
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - y))
        weights = model.trainable_weights
        optimiser.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    return step


@pytest.mark.parametrize("name", ["keras", pytest.param("tf_keras", marks=pytest.mark.slow)])
def test_neither_a_training_step_nor_a_later_fit_leaves_stale_weights(name, compilations):
    library = pytest.importorskip(name)
    model, twin, y = dense_model(library), dense_model(library), X[:, :1] ** 2
    step = ingot.jit(training_step(model, library.optimizers.SGD(0.05, momentum=0.9)))
    reference = training_step(twin, library.optimizers.SGD(0.05, momentum=0.9))
    predict = ingot.jit(model)
    for each in model, twin:
        each.compile("sgd", "mse", jit_compile=False)
    for _ in range(2):
        assert_close(step(X, y), reference(X, y))
        assert_close(model(X), twin(X))
        assert_close(predict(X), twin(X))
        for each in model, twin:
            each.fit(X, y, shuffle=False, verbose=0)
        assert_close(predict(X), twin(X))
    assert len(compilations) == 2


def test_a_keras_model_needs_few_compiles_for_many_batch_sizes(compilations):
    model = dense_model()
    fast = ingot.jit(model)
    for rows in range(1, 13):
        x = np.resize(X, (rows, 3))
        assert_close(fast(x), model(x))
    assert len(compilations) <= 3


def test_static_tables_are_compiled_in_and_mutable_ones_refused():
    words = keras.layers.StringLookup(vocabulary=["a", "é"])
    numbers = keras.layers.IntegerLookup(vocabulary=[30, 10])
    fast = ingot.jit(lambda text, number: words(text) * 10 + numbers(number))
    assert fast(np.array(["é", "?"]), np.array([30, 10])).numpy().tolist() == [21, 2]

    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    with pytest.raises(ingot.UnsupportedError, match=r"^LookupTableFindV2 at .* mutable table"):
        ingot.jit(table.lookup)(np.array([1]))


def test_single_strings_keep_every_byte():
    suffix = tf.constant(b"z\0")
    assert ingot.jit(lambda text: text + suffix)(tf.constant(b"a\0")).numpy() == b"a\0z\0"


def test_a_tensor_that_was_read_earlier_never_changes():
    variable = tf.Variable(X)
    bump = ingot.jit(lambda: variable.assign_add(tf.ones_like(X)))
    seen = [(bump(), variable.read_value()) for _ in range(4)]
    for count, pair in enumerate(seen, 1):
        np.testing.assert_allclose(pair, [X + count] * 2, rtol=1e-6)


def test_no_update_is_lost_between_threads():
    count = tf.Variable(0)
    bump = ingot.jit(lambda: count.assign_add(1))
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: int(bump()), range(400)))
    assert (sorted(seen), count.numpy()) == (list(range(1, 401)), 400)


class Counter:
    def __init__(self):
        self.count = tf.Variable(0)

    @ingot.jit
    def add(self, amount):
        return self.count.assign_add(amount)


def test_a_method_is_traced_for_each_instance_and_does_not_keep_it_alive():
    first, one = Counter(), tf.constant(1)
    assert [first.add(one), first.add(one), Counter().add(one)] == [1, 2, 1]
    for twin in copy.deepcopy(first), pickle.loads(pickle.dumps(first)):
        assert twin.add(one) == 3
    assert first.count.numpy() == 2
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


def test_one_compiled_function_may_call_another(compilations, recwarn):
    inner = ingot.jit(lambda x: x + 1)
    assert_close(ingot.jit(lambda x: inner(x) * 2)(X), tf.constant((X + 1) * 2))
    assert len(compilations) == 1
    assert not [each for each in recwarn if "ingot.jit" in str(each.message)]


def test_a_tape_outside_gets_its_gradient_and_the_user_a_warning():
    variable = tf.Variable(3.0)
    with pytest.warns(UserWarning, match="TensorFlow runs it"), tf.GradientTape() as tape:
        square = ingot.jit(lambda: variable * variable)()
    assert tape.gradient(square, variable) == 6


def test_what_cannot_be_called_is_refused():
    with pytest.raises(ingot.Error, match=r"ingot\.load"):
        ingot.jit("saved_model")


@pytest.mark.slow
@pytest.mark.parametrize("first", ["ingot", "tensorflow"])
def test_either_may_be_imported_first(first):
    uses = {
        "ingot": "import ingot; b = ingot.Builder('f'); ingot.compile(b.build(b.parameter('f32')))",
        "tensorflow": "import tensorflow as tf; tf.function(tf.exp, jit_compile=True)(1.0)",
    }
    lines = [uses.pop(first), *uses.values(), "assert ingot.jit(tf.square)(tf.constant(3)) == 9"]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


def test_setting_the_seed_again_repeats_the_numbers():
    def draws(wrap):
        draw = wrap(lambda: tf.random.uniform([3]))
        for _ in range(2):
            tf.random.set_seed(5)
            yield from (draw().numpy().tolist() for _ in range(2))

    assert list(draws(ingot.jit)) == list(draws(tf.function))
