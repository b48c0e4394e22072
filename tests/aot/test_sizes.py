"""Open sizes are arguments of a built model, which gives the right answer or a status for each."""

import ctypes
import json

import numpy as np
import pytest
import tensorflow as tf
from programs import load
from rewritten import noise
from symbolic_programs import SymbolicProgram
from toolchains import Call, assert_as_expected, called_from_c, program_output

import ingot
from ingot import hlo
from ingot.aot import binding


def built(folder, function, dtype=tf.float32, **shapes):
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(dtype, x, name) for name, x in shapes.items()]
        results = tf.nest.flatten(function(*inputs))
    return ingot.build(load(graph, inputs, results, cache_dir=""), folder / "m", cpu="native")


def call_of(function, sizes, *inputs):
    wanted = [np.asarray(x) for x in tf.nest.flatten(function(*map(tf.constant, inputs)))]
    return Call("m_run", list(inputs), wanted, sizes)


def assert_right(build, function, *cases):
    """Each case is the size arguments, and then the shape of each input."""
    calls = [call_of(function, sizes, *noise(*shapes)) for sizes, *shapes in cases]
    assert_as_expected(calls, called_from_c([build], calls))


def rows_of(x):
    return tf.shape(x)[0]


WHOLE_BATCH = {
    "mean": lambda x: tf.nn.softmax(x - tf.reduce_mean(x, 0)) @ tf.transpose(x),
    "size as a value": lambda x: x / tf.cast(rows_of(x), tf.float32),
    "odd sizes": lambda x: tf.where(tf.equal(rows_of(x), 37) | tf.equal(rows_of(x) % 5, 0), x, -x),
    "first rows": lambda x: (
        tf.nn.softmax(x[:100] @ np.ones((3, 300), "f")) @ np.ones((300, 2), "f")
    ),
    "squeezed": lambda x: (tf.squeeze(x[:, :1]), tf.constant([4, 5])),
}


@pytest.mark.parametrize("case", WHOLE_BATCH)
def test_a_model_sees_its_true_batch(case, tmp_path):
    function = WHOLE_BATCH[case]
    build = built(tmp_path, function, x=[None, 3])
    assert_right(build, function, *((n, (n, 3)) for n in (1, 2, 5, 37, 64, 100, 101, 150)))


def test_inputs_share_just_the_sizes_that_the_model_ties(tmp_path):
    def function(mask, new, past):
        return tf.concat([past, new], 1) * mask

    build = built(tmp_path, function, mask=[None, None], new=[None, None], past=[None, None])
    assert "f32[rows, new_1+past_1]" in build.header.read_text()
    cases = [(1, 1, 0), (1, 5, 0), (1, 1, 7), (3, 2, 1), (2, 40, 19), (0, 2, 2)]
    assert_right(build, function, *(((b, n, p), (b, n + p), (b, n), (b, p)) for b, n, p in cases))


def test_two_counts_of_rows_stay_apart_where_the_model_mixes_them(tmp_path):
    def function(keys, queries):
        return tf.nn.softmax(queries @ tf.transpose(keys)) @ keys

    build = built(tmp_path, function, keys=[None, 4], queries=[None, 4])
    assert build.workspace_bytes is None
    cases = [(1, 1), (7, 1), (1, 7), (24, 24), (33, 70)]
    assert_right(build, function, *(((k, q), (k, 4), (q, 4)) for k, q in cases))


@pytest.mark.slow
def test_a_transformer_takes_any_batch_and_length(tmp_path):
    table, places, mix, dense = noise((50, 32), (64, 32), (32, 96), (32, 32))

    def function(ids, mask):
        batch, length = tf.unstack(tf.shape(ids))
        x, weights = tf.gather(table, ids) + tf.constant(places)[:length], tf.cast(mask, tf.float32)
        heads = tf.reshape(x @ mix / 6, [batch, length, 3, 4, 8])
        q, k, v = tf.unstack(tf.transpose(heads, [2, 0, 3, 1, 4]))
        scores = tf.matmul(q, k, transpose_b=True) - 1e4 * (1 - weights[:, None, None])
        x += tf.reshape(tf.transpose(tf.nn.softmax(scores) @ v, [0, 2, 1, 3]), [batch, length, 32])
        x = tf.nn.gelu(tf.nn.l2_normalize(x, -1) @ dense)
        return tf.reduce_sum(x * weights[..., None], 1) / tf.reduce_sum(weights, 1, keepdims=True)

    build = built(tmp_path, function, tf.int32, ids=[None, None], mask=[None, None])
    random = np.random.default_rng(0)
    calls = []
    for shape in [(1, 1), (1, 2), (1, 17), (1, 64), (3, 1), (2, 7), (5, 33)]:
        ids = random.integers(50, size=shape, dtype=np.int32)
        calls.append(call_of(function, shape, ids, np.int32((ids > 9) | (np.arange(shape[1]) < 1))))
    assert_as_expected(calls, called_from_c([build], calls))


@pytest.mark.slow
def test_pictures_may_have_any_size_that_the_layers_agree_on(tmp_path):
    (kernel,) = noise((3, 3, 2, 2))

    def function(x):
        small = tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, 1, "SAME"), 3, 3, "VALID")
        return x + tf.repeat(tf.repeat(small, 3, 1), 3, 2)

    build = built(tmp_path, function, x=[1, None, None, 2])
    assert_right(build, function, *((x, (1, *x, 2)) for x in [(3, 3), (6, 3), (30, 51)]))
    source = """
        #include "m.h"
        int main(void) { m_sizes sizes; printf("%d", m_measure(30, 50, &sizes)); }"""
    assert program_output(tmp_path, source, build.library) == "-3"


def test_the_class_grows_its_workspace_and_refuses_sizes_that_break_the_model(tmp_path):
    def function(x):
        return tf.reduce_max(tf.cumsum(tf.reshape(x, [-1, 2])))

    build = built(tmp_path, function, x=[None])
    assert "WORKSPACE_BYTES" not in build.header.read_text()
    source = """
        #include <vector>
        #include "m.h"
        int main() {
          m_model model;
          std::vector<float> x(5000, 1);
          x[4000] = 7;
          for (int64_t count : {4LL, 5000LL, 2LL, 7LL, -2LL, 1LL << 40}) {
            float y = 0;
            const int outcome = model.run(count, x.data(), &y);
            printf("%g ", outcome == INGOT_WRONG_SIZES ? -1 : y);
          }
          puts(model.message().c_str());
        }"""
    printed = program_output(tmp_path, source, build.library, language="cc")
    assert printed == "2 2506 1 -1 -1 -1 the model does not take inputs of these sizes\n"


def test_an_output_whose_size_depends_on_the_data_reports_it(tmp_path):
    build = built(tmp_path, lambda x: tf.identity(tf.where(x > 0), "at"), x=[None, 2])
    assert "s64[?, 2]" in build.header.read_text()
    source = """
        #include <stdlib.h>
        #include "m.h"
        int main(void) {
          const float x[] = {0, 1, 0, 0, 1, 0};
          int64_t at[12];
          m_sizes sizes;
          for (int rows = 1; rows < 4; ++rows) {
            m_measure(rows, &sizes);
            printf("%d ", (int)sizes.out_at.count);
            m_run(rows, x, at, &sizes, malloc((size_t)sizes.workspace_bytes), NULL);
            printf("%dx%d, ", (int)sizes.out_at.shape[0], (int)sizes.out_at.shape[1]);
          }
          printf("%d %d %d %d", (int)at[0], (int)at[1], (int)at[2], (int)at[3]);
        }"""
    assert program_output(tmp_path, source, build.library) == "4 1x2, 8 1x2, 12 2x2, 0 1 2 0"


def test_a_model_that_takes_just_one_size_must_be_given_it(tmp_path):
    with pytest.raises(ingot.Error, match=r"(?s)Reshape.*--shape x:0=N,3"):
        built(tmp_path, lambda x: tf.reshape(x, [3]), x=[None, 3])
    assert not list(tmp_path.iterdir())


def test_independent_rows_need_only_a_fixed_workspace(tmp_path):
    def function(x):
        return tf.sort(tf.gather([1.0, 2.0], x), 1)

    build = built(tmp_path, function, tf.int32, x=[None, 3])
    source = """
        #include "m.h"
        static_assert(M_RUN_IN_X_COUNT == 3 && M_WORKSPACE_BYTES < 9000, "");
        int32_t x[9000][3];
        float y[9000][3];
        int main() {
          m_model model;
          x[8998][0] = 1;
          x[8999][2] = 7;
          printf("%d ", model.run(-1, x[0], y[0]) == INGOT_WRONG_ROWS);
          printf("%d %d ", model.run(0, x[0], y[0]), model.run(8999, x[0], y[0]));
          printf("%g %g ", y[8998][0], y[8998][2]);
          model.run(9000, x[0], y[0]);
          puts(model.message().c_str());
        }"""
    printed = program_output(tmp_path, source, build.library, language="cc")
    assert printed.startswith("1 0 0 1 2 ")
    assert printed.endswith("indices[39, 2] = 7 is not in [0, 2) (counting from row 8960)\n")


def test_the_class_serves_a_fixed_signature_beside_an_open_one(save, tmp_path):
    def function(x):
        return {"y": tf.reduce_max(tf.cumsum(x))}

    signatures = {
        key: (function, tf.TensorSpec([n], name="x")) for key, n in [("a", 3), ("b", None)]
    }
    build = ingot.build(save(signatures), tmp_path / "m", signatures=signatures, cpu="native")
    source = """
        #include "m.h"
        int main() {
          m_model model;
          float x[] = {1, 2, 3, 4}, y[2];
          model.run_a(x, y);
          model.run_b(4, x, y + 1);
          printf("%g %g", y[0], y[1]);
        }"""
    assert build.workspace_bytes is None
    assert program_output(tmp_path, source, build.library, language="cc") == "6 10"


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 50), marks=pytest.mark.slow)], ids=str
)
def test_random_programs_agree_with_the_interpreter_at_any_size(seeds, tmp_path):
    compared = 0
    for seed in seeds:
        if (random := SymbolicProgram(seed)).program.guards:
            continue
        build = ingot.build(random.computation, tmp_path / f"m{seed}", kind="shared", cpu="native")
        model = binding.Model(binding.Library(str(build.library), f"m{seed}"), 1)
        for sizes in [(0, 3), (1, 1), (2, 0), (7, 17), (33, 2)]:
            if (arrays := random.inputs(*sizes)) is not None:
                results = model.signatures["serving_default"](*arrays)
                wanted = list(hlo.interpret(random.computation, *arrays))
                assert [x.shape for x in results] == [x.shape for x in wanted], (seed, sizes)
                assert_as_expected([Call(f"seed {seed}", arrays, wanted)], [results], 1e-3)
                compared += 1
    assert compared > len(seeds)


def test_a_library_with_symbols_is_called_from_its_own_description(tmp_path):
    b, n = hlo.Builder(), hlo.symbol("n", least=0, most=9)
    x = b.parameter("f32", (n, 2))
    build = ingot.build(b.build([hlo.concatenate([x, -x], 0)]), tmp_path / "m", kind="shared")
    library = ctypes.CDLL(str(build.library))
    library.m_describe.restype = ctypes.c_char_p
    (signature,) = json.loads(library.m_describe())["signatures"]
    assert signature["inputs"] == [{"name": "0", "dtype": "float32", "shape": ["n", 2]}]
    assert signature["outputs"][0]["shape"] == ["2*n", 2]

    def table(*numbers):
        return (ctypes.c_int64 * len(numbers))(*numbers)

    sizes, (x,) = table(*[0] * 5), noise((3, 2))
    for number, shape in [(0, (10, 2)), (0, (3, 3)), (1, (3, 2))]:
        assert library.m_call_sizes(number, table(*shape), sizes) == -3
    assert library.m_call_sizes(0, table(3, 2), sizes) == 0 and sizes[1:] == [12, 2, 6, 2]
    y, workspace = np.empty((6, 2), np.float32), ctypes.create_string_buffer(sizes[0])
    arrays = table(x.ctypes.data), table(y.ctypes.data)
    assert library.m_call(0, table(3, 2), *arrays, None, None, workspace, None, None) == 0
    np.testing.assert_array_equal(y, np.concatenate([x, -x]))
