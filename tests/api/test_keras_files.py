import importlib.util
import subprocess
import sys

import keras
import numpy as np
import pytest
from click.testing import CliRunner

import ingot
from ingot.cli import main

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))


def save(path, *layers):
    model = keras.Sequential([keras.Input((3,), name="x"), *(layers or [keras.layers.Dense(2)])])
    model.save(path)
    return model


def predict(path):
    return ingot.load(path).signatures["serving_default"](x=X)["output_0"]


@pytest.mark.parametrize("name", ["m.keras", pytest.param("m.h5", marks=pytest.mark.slow)])
def test_a_file_gives_kerass_answer_also_after_it_is_saved_again(name, tmp_path):
    for _ in range(2):
        model = save(tmp_path / name)
        np.testing.assert_allclose(predict(tmp_path / name), model(X), atol=1e-6)


@pytest.mark.slow
def test_hdf5_under_the_other_suffix_is_read(tmp_path):
    model = save(tmp_path / "m.h5")
    path = (tmp_path / "m.h5").rename(tmp_path / "m.keras")
    np.testing.assert_allclose(predict(path), model(X), atol=1e-6)


@pytest.mark.slow
def test_a_vocabulary_outlives_the_temporary_export(tmp_path):
    (tmp_path / "words.txt").write_text("red\ngreen\n")
    word = keras.Input((), dtype="string", name="word")
    lookup = keras.layers.StringLookup(vocabulary=str(tmp_path / "words.txt"))
    keras.Model(word, {"id": lookup(word)}).save(tmp_path / "m.keras")
    (tmp_path / "words.txt").unlink()
    for _ in range(2):
        serve = ingot.load(tmp_path / "m.keras").signatures["serving_default"]
        assert serve(word=["green", "blue"])["id"].tolist() == [2, 0]


@pytest.mark.slow
def test_every_command_takes_one_and_later_starts_do_not_import_keras(tmp_path):
    path = str(tmp_path / "m.keras")
    save(path)
    commands = [["run", path, "[[1, 2, 3]]"], ["inspect", path]]
    timed = [[name, path, "--seconds", "0"] for name in ("bench", "profile")]
    for words in *commands, *timed, ["check", path], ["build", path, "-o", f"{tmp_path}/built"]:
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    for words in commands:
        program = "import sys; sys.modules['keras'] = None; from ingot.cli import main; main()"
        subprocess.run([sys.executable, "-c", program, *words], check=True, capture_output=True)


@pytest.mark.slow
def test_a_registered_layer_is_never_taken_from_the_cache(tmp_path):
    class Scale(keras.layers.Layer):
        def call(self, x):
            return x * factor

    factor = 1
    save(tmp_path / "m.keras", Scale())
    with pytest.raises(ingot.Error, match=r"(?s)Scale.*model\.export"):
        predict(tmp_path / "m.keras")
    with keras.saving.custom_object_scope({"Scale": Scale}):
        for factor in 2, 3:
            np.testing.assert_allclose(predict(tmp_path / "m.keras"), X * factor)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_code_in_a_file_is_refused(name, tmp_path):
    save(tmp_path / name, keras.layers.Lambda(lambda x: x + 1))
    with pytest.raises(ingot.Error, match=r"safe mode.*`Lambda`"):
        ingot.load(tmp_path / name)


def test_files_that_hold_no_model_are_told_apart(tmp_path):
    save(tmp_path / "m.keras").save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ingot.Error, match="only weights"):
        ingot.load(tmp_path / "m.weights.h5")
    (tmp_path / "m.keras").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ingot.Error, match="Git LFS"):
        ingot.load(tmp_path / "m.keras")


def test_the_error_says_what_to_install(tmp_path, monkeypatch):
    save(tmp_path / "m.keras")
    monkeypatch.setattr(keras, "__version__", "3.9.2")
    with pytest.raises(ingot.Error, match=r"3\.9\.2.*pip install"):
        ingot.load(tmp_path / "m.keras")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ingot.Error, match=r"needs Keras.*pip install"):
        ingot.load(tmp_path / "m.keras")
