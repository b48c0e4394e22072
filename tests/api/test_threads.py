"""Every kind of call against every other, from threads."""

import itertools
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from forking import in_child

import ingot
from ingot.runtime import locks
from ingot.runtime.variable import in_turn

pytestmark = pytest.mark.filterwarnings("ignore:this function has been compiled")

X = np.zeros(6, np.float32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each writer adds one to both `count` and `twin`. Each call gives 0 if it saw them agree."""
    root = tf.Module()
    count = root.count = tf.Variable(0, name="count")
    twin = root.twin = tf.Variable(tf.zeros(500, tf.int32), name="twin")
    root.scale = tf.Variable(tf.ones((6, 6)), name="scale")
    root.seed = tf.Variable(0, name="seed")
    root.log = tf.Variable([0], shape=[None], name="log")

    root.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)

    def gap(n, others):
        return tf.reduce_max(tf.abs(others - n))

    def through_a_stage(n, x):
        """`n` again, by way of a shape that depends on it and of the host."""
        rows = tf.shape(tf.reshape(x, [n % 2 + 1, -1]))[0]
        return tf.strings.to_number(tf.strings.as_string(n + rows), tf.int32) - rows

    def write(n):
        return gap(count.assign(n + 1), twin.assign_add(tf.ones_like(twin)))

    def infer(x):
        root.seed.assign_add(1)
        product = x[None] @ root.scale + root.scale[0]
        return gap(count, twin) + tf.cast(tf.reduce_max(product - root.scale), tf.int32)

    def write_unseen(x):
        count.assign_add(1)
        twin.assign_add(tf.ones_like(twin))
        return tf.constant(0)

    def resize(x):
        root.log.assign(tf.concat([root.log[:1], tf.zeros([root.log[0] % 2 + 1], tf.int32)], 0))
        return write(count)

    def write_log(x):
        root.log.assign(root.log + 1)
        return write(count)

    def write_table(x):
        root.table.insert("calls", root.table.lookup(tf.constant("calls")) + 1)
        return tf.constant(0)

    def host_loop(x):
        """Each iteration reads a variable and draws a number, and the last shape varies."""

        def step(at, worst):
            noise = tf.random.uniform([count % 3], maxval=1, dtype=tf.int32)
            seen = through_a_stage(count, x) + tf.reduce_sum(noise)
            return at + 1, worst + gap(seen, twin)

        return tf.while_loop(lambda at, _: at < 2, step, (0, 0))[1]

    functions = {
        "host_loop": host_loop,
        "write_table": write_table,
        "read_table": lambda x: root.table.lookup(tf.constant("calls")),
        "read": lambda x: gap(count, twin),
        "infer": infer,
        "staged_read": lambda x: gap(through_a_stage(count, x), twin),
        "write": lambda x: write(count),
        "write_unseen": write_unseen,
        "staged_write": lambda x: write(through_a_stage(count, x)),
        "write_log": write_log,
        "resize": resize,
    }
    spec, folder = [tf.TensorSpec([6], name="x")], tmp_path_factory.mktemp("model")
    signatures = {key: tf.function(f, spec, autograph=False) for key, f in functions.items()}
    tf.saved_model.save(root, str(folder), signatures)
    return folder


@pytest.fixture(scope="module")
def model(saved):
    return ingot.load(saved, cache_dir="")


def gap_in(model):
    return np.ptp([model.variables["count"], *model.variables["twin"]])


def assign(model):
    model.variables["scale"] = np.full((6, 6), model.variables["count"] % 7)
    return 0


OTHERS = {
    "assign": assign,
    "clone": lambda model: gap_in(model.clone()),
    "pickle": lambda model: gap_in(pickle.loads(pickle.dumps(model))),
}
WRITERS = "write", "write_unseen", "staged_write", "write_log", "resize"
KINDS = "read", "infer", "staged_read", "host_loop", "write_table", *WRITERS, *OTHERS


def call(model, kind):
    return OTHERS[kind](model) if kind in OTHERS else model.signatures[kind](x=X)["output_0"]


def totals(model):
    variables = [model.variables[name].flat[0] for name in ("count", "seed", "log")]
    return np.array([*variables, call(model, "read_table")])


def race(model, kinds, calls):
    """Make calls of each kind from a thread, and check that none was lost or saw a part of one."""
    before = totals(model)
    start, interval = threading.Barrier(len(kinds)), sys.getswitchinterval()

    def work(kind):
        start.wait(60)
        return any(call(model, kind) for _ in range(calls))

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(kinds)) as threads:
            assert not any(threads.map(work, kinds))
    finally:
        sys.setswitchinterval(interval)
    writers = sum(kind in WRITERS for kind in kinds)
    counts = [writers, *map(kinds.count, ("infer", "write_log", "write_table"))]
    assert (totals(model) - before).tolist() == [calls * n for n in counts] and not gap_in(model)


def test_a_staged_call_and_a_plain_one_lose_no_update(model):
    race(model, ["write", "staged_write", "staged_read"] * 2, 300)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds", [*itertools.combinations_with_replacement(KINDS, 2)], ids="-".join
)
def test_any_two_kinds_of_call_keep_the_state_whole(model, kinds):
    race(model, kinds, 4 if "resize" in kinds else 100)


@pytest.mark.slow
def test_so_do_all_kinds_at_once_from_a_cold_start(saved):
    race(ingot.load(saved, cache_dir="").clone(), KINDS * 2, 5)


def test_staged_calls_that_only_read_do_not_wait_for_readers(model):
    call(model, "staged_read")
    variables = list(model.session.store.variables.values())
    with ThreadPoolExecutor(1) as threads:
        assert not in_turn(variables, lambda: threads.submit(call, model, "staged_read").result(60))


def test_warm_calls_do_not_wait_for_a_compile(model):
    kinds = ["read", "staged_read", "staged_write", "write_table", "assign"] * 4
    for kind in kinds:
        call(model, kind)
    with ThreadPoolExecutor(1) as threads, locks.compiling:
        assert not any(threads.map(lambda kind: call(model, kind), kinds, timeout=60))


def test_a_child_that_is_forked_while_llvm_is_in_use_can_compile():
    from llvmlite.binding import ffi

    is_inside = threading.Event()

    def use_llvm():
        with ffi.lib._lock:
            is_inside.set()
            threading.Event().wait(0.1)

    threading.Thread(target=use_llvm).start()
    is_inside.wait()
    builder = ingot.Builder("negate")
    negate = builder.build(-builder.parameter("s32"))
    assert in_child(lambda: ingot.compile(negate, cache_dir="")(3) == (-3,))
