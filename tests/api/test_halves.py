"""Code may rely on a variable's values fitting in 16 bits only for as long as they do."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from toolchains import Call, called_from_c

import ingot
from ingot.runtime.native.records import Retired

SIZE = 400
COARSE = np.random.default_rng(0).integers(-100, 100, (SIZE, SIZE)).astype(np.float32)
STEP = np.float32(2**-14)
FINE = COARSE + STEP
PICK = np.eye(SIZE, dtype=np.float32)[:1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    module = tf.Module()
    module.a, module.b = tf.Variable(COARSE, name="a"), tf.Variable(COARSE, name="b")

    def read(x):
        return {"a": x @ module.a, "b": x @ module.b}

    def train(x):
        module.a.assign_add(tf.fill(module.a.shape, STEP))
        return {"x": x}

    def read_then_train(x):
        before = x @ module.a
        text = tf.strings.as_string(tf.reduce_sum(before))  # It ends a stage.
        with tf.control_dependencies([text]):
            module.a.assign_add(tf.fill(module.a.shape, STEP))
        return {"a": before, "text": text}

    rows = [tf.TensorSpec([None, SIZE], name="x")]
    signatures = {
        function.__name__: tf.function(function, input_signature=rows, autograph=False)
        for function in (read, train, read_then_train)
    }
    folder = tmp_path_factory.mktemp("halves")
    tf.saved_model.save(module, str(folder), signatures=signatures)
    return folder


def assert_reads(model, a, b=COARSE):
    np.testing.assert_equal(model.signatures["read"](PICK), {"a": a[:1], "b": b[:1]})


def test_only_the_first_assignment_compiles_again(folder, compilations):
    model = ingot.load(folder, cache_dir="")
    assert_reads(model, COARSE)
    model.variables["a"] = FINE
    assert_reads(model, FINE)
    model.variables["b"] = -FINE
    assert_reads(model, FINE, -FINE)
    assert [len(program.halves) for program in compilations] == [2, 0]


@pytest.mark.parametrize("copied", [lambda x: x.clone(), lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_and_its_original_part_ways(folder, copied):
    model = ingot.load(folder, cache_dir="")
    assert_reads(model, COARSE)
    copy = copied(model)
    assert_reads(copy, COARSE)
    copy.variables["a"] = FINE
    assert_reads(copy, FINE)
    assert_reads(copied(copy), FINE)
    assert_reads(model, COARSE)


def test_stored_code_is_not_used_with_other_values(folder, tmp_path, compilations):
    assert_reads(ingot.load(folder, cache_dir=tmp_path), COARSE)
    for is_called_first in False, True:
        model = ingot.load(folder, cache_dir=tmp_path)
        if is_called_first:
            assert_reads(model, COARSE)
        model.variables["a"] = FINE
        assert_reads(model, FINE)
    assert_reads(ingot.load(folder, cache_dir=tmp_path), COARSE)
    assert [len(program.halves) for program in compilations] == [2, 0, 0]


@pytest.mark.parametrize("writer", ["train", "read_then_train"])
def test_what_a_signature_writes_is_read_whole(folder, tmp_path, writer):
    for _ in "cold", "warm":
        model = ingot.load(folder, cache_dir=tmp_path)
        for steps in range(3):
            assert_reads(model, COARSE + steps * STEP)
            result = model.signatures[writer](PICK)
            if "a" in result:
                np.testing.assert_array_equal(result["a"], COARSE[:1] + steps * STEP)


def test_a_call_that_waited_for_an_assignment_does_not_run_the_old_code(folder):
    model = ingot.load(folder, cache_dir="")
    assert_reads(model, COARSE)
    (found,) = model.session.store.executables
    model.variables["a"] = FINE
    with pytest.raises(Retired):
        found(PICK)


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_built_model_narrows_only_what_nothing_writes(folder, tmp_path, is_trained):
    signatures = ["read", "train"] if is_trained else ["read"]
    build = ingot.build(
        folder, tmp_path / "m", signatures=signatures, shapes={"x": PICK.shape}, cpu="native"
    )
    calls = [Call(name, [PICK], [PICK] * (1 if "train" in name else 2)) for name in build.functions]
    results = called_from_c([build], calls[::-1])[-1]
    np.testing.assert_equal(list(results), [COARSE[:1] + is_trained * STEP, COARSE[:1]])
    assert build.library.stat().st_size < (1.3 + 0.5 * is_trained) * COARSE.nbytes
