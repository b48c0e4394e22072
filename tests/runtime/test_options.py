import pickle

import pytest

from ingot import Error
from ingot.cpu.target import named_target
from ingot.runtime.options import Options


def test_a_keyword_overrides_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("INGOT_THREADS", "3")
    monkeypatch.setenv("INGOT_CPU", "generic")
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path))
    options = Options()
    assert (options.threads, options.target.cpu, options.cache_dir) == (3, "generic", tmp_path)
    options = Options(5, "", "")
    assert (options.threads, options.cpu, options.cache_dir) == (5, None, None)


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_is_an_error(monkeypatch, text):
    monkeypatch.setenv("INGOT_THREADS", text)
    with pytest.raises(Error, match=f"INGOT_THREADS must be a whole number .*, not {text}"):
        Options()


def test_unpickled_options_take_the_defaults_of_their_new_home(monkeypatch):
    pickled = pickle.dumps(Options(cpu="generic"))
    monkeypatch.setenv("INGOT_THREADS", "7")
    assert (pickle.loads(pickled).threads, pickle.loads(pickled).cpu) == (7, "generic")


def test_a_shared_cache_keeps_the_target_of_each_kind_of_cpu(monkeypatch, tmp_path):
    def key_on(signature, target, cpu=""):
        monkeypatch.setattr("ingot.runtime.options.cpu_signature", lambda: signature)
        monkeypatch.setattr("ingot.cpu.target.host_target", lambda: target)
        return Options(1, cpu, tmp_path).key

    old, new = (named_target("x86_64-unknown-linux-gnu", x) for x in ("x86-64", "x86-64-v3"))
    assert key_on("old", old) != key_on("new", new) != key_on("new", new, "x86-64")
    assert key_on("old", None) == key_on("new", None, "x86-64")
    assert key_on(None, old) != key_on(None, new)
    key_on("new", new, "x86-64-v2")
    with pytest.raises(Error, match="cannot run code"):
        key_on("old", old, "x86-64-v2")
