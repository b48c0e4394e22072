"""A built wheel gives what `ingot.load` gives, with only NumPy beside it."""

import importlib
import os
import pickle
import re
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from rewritten import noise, traced
from toolchains import ROOT, run

import ingot

DIGITS = ROOT / "examples" / "digits"


@pytest.fixture
def imported(tmp_path, monkeypatch, request):
    """Builds a wheel, and imports it from where it is unpacked."""

    def build(model, **options):
        name = request.node.name
        wheel = ingot.build(model, tmp_path / name, kind="python", cpu="native", **options).library
        zipfile.ZipFile(wheel).extractall(tmp_path / "site")
        monkeypatch.syspath_prepend(tmp_path / "site")
        return importlib.import_module(name)

    return build


def spec(name, *shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, name)


def assert_alike(module, ours, theirs, *positional, **named):
    try:
        wanted = theirs(*positional, **named)
    except ingot.Error as error:
        with pytest.raises(module.Error) as failure:
            ours(*positional, **named)
        assert str(failure.value) == str(error)
    else:
        results = ours(*positional, **named)
        assert list(results) == list(wanted)
        for name, array in wanted.items():
            np.testing.assert_allclose(results[name], array, 1e-5, 1e-6, strict=True)


def test_calls_and_their_errors_are_those_of_a_loaded_model(imported, save):
    def pick(values, at):
        return {"picked": tf.squeeze(tf.gather(values, at)), "places": tf.where(values > 0)}

    signatures = {
        "pick": (pick, spec("values", None), spec("at", None, dtype=tf.int32)),
        "scale": (lambda x, by: {"y": x * by}, spec("x", None, 2), spec("by", None, 2)),
    }
    folder = save(signatures)
    module = imported(folder)
    pair = [x.signatures for x in (module.load(), ingot.load(folder, cache_dir=""))]
    picks, scales = ([x[key] for x in pair] for key in signatures)
    for values, at in [([1, -2, 3], [2, 0]), ([5], [0]), ([-1, -1], [1] * 70), ([1, 2], [2])]:
        assert_alike(module, *picks, values=values, at=at)
    for wrong in [{"at": [0.5]}, {"at": [[0]]}, {}, {"at": [0], "other": 1}]:
        assert_alike(module, *picks, values=[1.0], **wrong)
    assert_alike(module, *picks, [1.0], [0])
    for rows, others in [(3, 3), (1, 1), (4, 1), (1, 4), (0, 0)]:
        assert_alike(module, *scales, x=noise((rows, 2))[0], by=noise((others, 2))[0])
    with pytest.raises(module.Error, match=r"(?s)these sizes.*'x' is \[3, 2\], for \[rows, 2\]"):
        scales[0](x=np.ones((3, 2)), by=np.ones((2, 2)))
    with pytest.raises(KeyError, match="there are 'pick', 'scale'"):
        pair[0]["other"]


def test_variables_belong_to_each_model_and_calls_take_turns(imported, save):
    total, step, frozen = (tf.Variable(1.0, name=name) for name in ("total", "step", "frozen"))

    def add():
        return {"total": total.assign_add(step * frozen), "noise": tf.random.normal([4])}

    module = imported(save({"add": (add,)}, a=total, b=step, c=frozen), feed_variables=["step"])
    model = module.load()
    model.variables["step"] = 2
    twin, pickled = model.clone(), pickle.dumps(model.signatures["add"])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: model.signatures["add"](), range(200)))
    assert dict(model.variables) == {"step": 2, "total": 401}
    own, fresh = (x.signatures["add"]() for x in (twin, module.load()))
    assert (own["total"], fresh["total"]) == (3, 2) and (own["noise"] != fresh["noise"]).all()
    assert pickle.loads(pickled)()["total"] == 3
    with pytest.raises(module.Error, match="--feed-variable"):
        model.variables["frozen"] = 3


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="it counts threads as on Linux")
def test_a_call_uses_as_many_threads_as_it_is_given(imported):
    (x,) = noise((400, 400))
    module = imported(traced(lambda x: x @ x, x))
    wanted = x @ x  # After a fork, this starts the threads of NumPy's BLAS again.
    before = set(os.listdir("/proc/self/task"))
    for threads in (1, 3):
        (y,) = module.load(threads=threads).signatures["serving_default"](x)
        np.testing.assert_allclose(y, wanted, atol=1e-3)
        assert len(set(os.listdir("/proc/self/task")) - before) == threads - 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("json", {}, "cannot be named 'json'"),
        ("m", {"target": "wasm32"}, "a wheel is for Linux"),
        ("m", {"version": "1/2"}, "numbers with dots"),
    ],
)
def test_an_impossible_wheel_is_refused(name, options, message, tmp_path):
    with pytest.raises(ingot.Error, match=message):
        ingot.build(DIGITS, tmp_path / name, kind="python", **options)


_USER = """
import importlib.util, os, sys
import numpy as np
import digits

assert importlib.util.find_spec("ingot") is None
classify = digits.load(threads=2).signatures["serving_default"]
images = np.tile(np.load(sys.argv[1]), (300, 1, 1))
first = classify(images=images)["digit"]
if os.fork() == 0:
    os._exit(int((classify(images=images)["digit"] != first).any()))
assert os.wait()[1] == 0
print(*first[:10])
"""


@pytest.mark.slow
def test_an_installed_wheel_needs_only_numpy(command, tmp_path):
    command("build", DIGITS, "-o", tmp_path / "digits", "--kind", "python")
    (wheel,) = tmp_path.glob("digits-*.whl")
    run(Path(sys.executable), "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / part.name).symlink_to(part)
    run("uv", "pip", "install", "--offline", "--no-deps", "--python", python, wheel)
    (metadata,) = packages.glob("digits-*/METADATA")
    assert re.findall(r"Requires-Dist: (\w+)", metadata.read_text()) == ["numpy"]
    (tmp_path / "user.py").write_text(_USER)
    printed = run(python, "-I", tmp_path / "user.py", DIGITS / "images.npy")
    assert printed == b"0 1 2 3 4 5 6 7 8 9\n"

    (tmp_path / "typed.py").write_text(
        "from digits import load\n"
        "reveal_type(load().signatures['serving_default'](images=[])['digit'])"
    )
    checker = Path(sys.executable), "-m", "mypy", "--python-executable", python, "typed.py"
    assert b"numpy.signedinteger" in run(*checker, folder=tmp_path)
