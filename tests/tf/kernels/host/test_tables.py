import pickle

import numpy as np
import pytest
import tensorflow as tf
from exporting import Exported, strings

import ingot
from ingot import hlo
from ingot.api.programs import to_program
from ingot.tf.formats import schema

WORDS = strings([["one", "", "deux é"], ["unseen", "one", "3"]])
NUMBERS = np.array([[0, -5, 2**40], [7, 8, 1]])
Index = tf.lookup.TextFileIndex


def exported(table, folder):
    spec = tf.TensorSpec([None, 3], table.key_dtype)
    return Exported.from_function(
        lambda keys: (table.lookup(keys), table.size()), [spec], folder / "model", table=table
    )


def from_file(path, text, *columns, **options):
    path.write_bytes(text.encode())
    initializer = tf.lookup.TextFileInitializer(str(path), *columns, **options)
    return tf.lookup.StaticHashTable(initializer, -1)


@pytest.mark.parametrize("keys", [WORDS, NUMBERS], ids=["strings", "integers"])
@pytest.mark.parametrize(("values", "default"), [([1.5, 2, 3], -1.0), (["a", "", "é"], "?")])
def test_a_table_gives_its_values_and_its_default(tmp_path, keys, values, default):
    initializer = tf.lookup.KeyValueTensorInitializer(keys[0], values)
    model = exported(tf.lookup.StaticHashTable(initializer, default), tmp_path)
    model.assert_matches(keys)
    model.assert_matches(keys[:0])


def test_integer_tables_and_hashes_are_one_native_program(tmp_path):
    initializer = tf.lookup.KeyValueTensorInitializer(NUMBERS[0], np.arange(3))
    model = exported(tf.lookup.StaticVocabularyTable(initializer, 100), tmp_path)
    model.assert_matches(NUMBERS)
    whole = to_program(model.signature, [hlo.ArrayType.of(NUMBERS)])
    found, _ = hlo.interpret(whole.program.computation, NUMBERS)
    np.testing.assert_array_equal(found, model.signature(NUMBERS)["output_0"])


def test_a_mutable_table_comes_from_the_checkpoint(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(WORDS[0], NUMBERS[0])
    exported(table, tmp_path).assert_matches(WORDS)


def test_a_vocabulary_file_gives_lines_or_columns(tmp_path):
    by_line = tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER
    table = from_file(tmp_path / "a", "one\r\ndeux é\r\n3", *by_line, 2, value_index_offset=5)
    exported(table, tmp_path / "lines").assert_matches(WORDS)
    by_column = tf.string, 1, tf.int64, 0
    table = from_file(
        tmp_path / "b", "9,one\n-4,3\n", *by_column, delimiter=",", value_index_offset=5
    )
    exported(table, tmp_path / "columns").assert_matches(WORDS)
    narrow = tf.string, 1, tf.int32, 0
    table = from_file(tmp_path / "c", "9\tone\n", *narrow, value_index_offset=5)
    exported(table, tmp_path / "narrow").assert_matches(WORDS)


def test_a_vocabulary_outside_the_model_is_refused(tmp_path):
    by_line = tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER
    exported(from_file(tmp_path / "words", "one\n", *by_line), tmp_path)
    path = tmp_path / "model" / "saved_model.pb"
    proto = schema.SavedModel.FromString(path.read_bytes())
    proto.meta_graphs[0].asset_file_def[0].filename = "../../words"
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(ingot.Error, match="outside"):
        ingot.load(path)


def test_a_frozen_graph_fills_its_table_when_asked_to():
    with tf.Graph().as_default() as graph:
        keys = tf.compat.v1.placeholder(tf.string, name="keys")
        initializer = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
        handle = tf.compat.v1.lookup.StaticHashTable(initializer, 0)
        found = handle.lookup(keys)
        fill = tf.compat.v1.tables_initializer()
    data = graph.as_graph_def().SerializeToString()
    with pytest.raises(ingot.Error, match="among the targets"):
        ingot.load_graph(data, ["keys"], [found.name])(["b"])
    function = ingot.load_graph(data, ["keys"], [found.name], [fill.name])
    assert [function([key])[0].tolist() for key in "bca"] == [[2], [0], [1]]


def test_the_words_of_a_large_batch_are_found_like_any_others(tmp_path):
    generator = np.random.default_rng(0)
    letters = np.array(["a", "b", "\0", "é", "!", "\x1f"], object)
    words = {"".join(generator.choice(letters, size)) for size in generator.integers(1, 20, 400)}
    words = sorted(words | {"a" * size for size in range(1, 20)} | {"a\0", "a\0\0"})
    known = [*words[::2], "", "a a", "b "]
    initializer = tf.lookup.KeyValueTensorInitializer(strings(known), np.arange(len(known)))
    table = tf.lookup.StaticHashTable(initializer, -1)

    def find(texts):
        split = tf.strings.split(texts)
        return table.lookup(split.values), split.values == "aa", split.values, split.row_splits

    spec = tf.TensorSpec([None], tf.string)
    model = Exported.from_function(find, [spec], tmp_path, table=table)
    gaps = [" ", "\t\n", "\v", "\f\r "]
    texts = [gaps[row % 4].join(words[row::50]) + " " * (row % 2) for row in range(50)]
    model.assert_matches(strings(["", *texts, " ", *texts]))


def counter(table, folder):
    """Counts words, forgets the word "one" afterwards, and fails on a batch of three."""

    def count(words):
        before = table.lookup(words)
        table.insert(words, before + 1)
        after = table.lookup(words)
        table.remove(tf.constant(["one"]))
        with tf.control_dependencies([tf.debugging.assert_none_equal(tf.size(words), 3)]):
            return before, after, table.size() + 0

    return Exported.from_function(count, [tf.TensorSpec([None], tf.string)], folder, table=table)


@pytest.mark.slow
@pytest.mark.parametrize("default", [0, [0, 10]], ids=["scalars", "vectors"])
@pytest.mark.parametrize("is_dense", [False, True])
def test_a_mutable_table_keeps_what_calls_insert(tmp_path, default, is_dense):
    kinds, default = tf.lookup.experimental, np.int64(default)
    arguments = tf.string, tf.int64, default
    table = (
        kinds.DenseHashTable(*arguments, "?", "!")
        if is_dense
        else kinds.MutableHashTable(*arguments)
    )
    table.insert(["old"], [default + 5])
    model = counter(table, tmp_path)
    for words in (["old", "one"], ["new", "one"], ["new"], ["old", "new"]):
        model.assert_matches(strings(words))


def test_inserts_reach_neither_clones_nor_the_table_after_a_failure(tmp_path):
    count = counter(
        tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0), tmp_path
    ).signature
    count(["a"])
    twins = count.clone(), pickle.loads(pickle.dumps(count))
    with pytest.raises(ingot.Error, match="assertion failed"):
        count(["a", "b", "c"])
    assert [each(["a"])["output_0"].tolist() for each in (count, *twins)] == [[1]] * 3
