import mmap
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ingot.runtime import cache as caching
from ingot.runtime import cache_files
from ingot.runtime.cache import Cache
from ingot.runtime.memory import is_aligned


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


def test_arrays_come_back_aligned_and_writable(cache):
    cache.put("key", ["text", np.arange(3, dtype=np.int8), np.eye(5), np.zeros(0)])
    text, *arrays = cache.get("key")
    assert text == "text" and cache.get("other") is None
    np.testing.assert_array_equal(arrays[1], np.eye(5))
    assert all(is_aligned(array) and array.flags.writeable for array in arrays[:2])


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_writable_array_takes_no_memory_until_it_is_read(tmp_path):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    cache, array = Cache(tmp_path), np.arange(4 << 20)
    cache.put("key", array)
    before, found = resident_bytes(), cache.get("key")
    assert resident_bytes() - before < array.nbytes / 2
    np.testing.assert_array_equal(found, array)


def test_a_large_value_is_private_and_outlives_its_entry(cache):
    cache.put("key", np.arange(1_000_000))
    first, second = cache.get("key"), cache.get("key")
    first[-1] = -1
    assert is_aligned(first) and cache.get("key")[-1] == 999_999
    cache.put("key", np.zeros(1_000_000))
    cache.clear()
    np.testing.assert_array_equal(second, np.arange(1_000_000))


def test_an_entry_with_any_byte_changed_or_cut_off_is_missing(cache):
    cache.put("key", np.arange(4))
    ((path, _),) = cache.entries()
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            assert cache.get("key") is None


def test_a_change_to_ingot_itself_misses(cache, monkeypatch):
    cache.put("key", 1)
    monkeypatch.setattr(caching, "code_digest", lambda _: "another version")
    assert cache.get("key") is None


def test_the_least_recently_used_entries_make_room(tmp_path):
    cache = Cache(tmp_path, most_bytes=35_000)
    for key in "abc":
        cache.put(key, bytes(10_000))
    for path, status in cache.entries():
        os.utime(path, (0, status.st_mtime - 60))
    cache.get("a")
    cache.put("d", bytes(10_000))
    cache.put("too large", bytes(40_000))
    assert len(cache.entries()) == 3 and cache.get("a") and cache.get("d")
    cache.clear()
    assert cache.entries() == []


def test_readers_see_whole_entries_while_others_write(cache):
    def write_and_read(number):
        cache.put("key", np.full(50_000, number))
        return len(set(cache.get("key").tolist()))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {1}


def test_what_a_killed_writer_left_is_swept_up(tmp_path):
    cache = Cache(tmp_path, most_bytes=400)
    cache.put("key", 1)
    ((path, _),) = cache.entries()
    left = path.rename(path.with_suffix(".unfinished"))
    os.utime(left, (0, 0))
    assert cache.get("key") is None
    cache.put("key", 2)
    assert cache.get("key") == 2 and not left.exists()


@pytest.mark.filterwarnings("ignore:the cache")
def test_a_write_that_runs_out_of_room_leaves_nothing(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        cache.put("key", bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.entries() == []


def test_a_folder_that_cannot_be_made_turns_the_cache_off(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file" / "cache")
    with pytest.warns(match="cannot be written: Not a directory"):
        cache.put("key", 1)
    assert cache.get("key") is None


def test_a_folder_that_others_can_reach_is_not_used(cache):
    cache.put("key", 1)
    assert cache.folder.stat().st_mode & 0o777 == 0o700
    cache.folder.chmod(0o777)
    with pytest.warns(match="is not used") as said:
        assert cache.get("key") is None and not cache.put("key", 2)
    assert len(said) == 1


def stored_bytes(cache):
    return sum(status.st_size for _, status in cache.entries())


def read_only(array):
    array.flags.writeable = False
    return array


def test_a_large_array_is_stored_once_and_shared_only_if_it_is_read_only(cache):
    array, other = np.arange(50_000), np.ones(50_000)
    cache.put("variables", [array, array.copy()])
    for key in "ab":
        cache.put(key, [read_only(array.copy()), read_only(other.copy()), key])
    assert stored_bytes(cache) < 2.1 * array.nbytes
    (first, second), a, b = map(cache.get, ["variables", "a", "b"])
    first += 1
    np.testing.assert_equal([second, *a[:2], *b[:2]], [array, array, other, array, other])
    assert np.shares_memory(a[0], b[0])


def test_arrays_with_one_checksum_are_told_apart(cache, monkeypatch):
    monkeypatch.setattr(cache_files, "checksum_of", lambda *_: 7)
    values = {"a": [np.zeros(50_000), np.ones(50_000)], "b": [np.full(50_000, 2.0)]}
    for key, value in values.items():
        cache.put(key, value)
    np.testing.assert_equal({key: cache.get(key) for key in values}, values)


@pytest.mark.parametrize("damage", [lambda x: x[:-100], lambda x: x[::-1], lambda x: b""])
def test_a_damaged_array_is_missing_until_it_is_put_again(cache, damage):
    cache.put("key", np.arange(50_000))
    (pack,) = cache.folder.glob("*-arrays")
    pack.write_bytes(damage(pack.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", np.arange(50_000))
    np.testing.assert_array_equal(cache.get("key"), np.arange(50_000))


def test_an_entry_never_takes_the_room_of_the_one_that_it_goes_with(tmp_path):
    cache = Cache(tmp_path, most_bytes=1_000_000)
    cache.put("model", np.arange(50_000))
    cache.put("other", np.ones(50_000))
    assert not cache.put("too large", np.zeros(80_000), beside="model") and cache.get("other").all()
    assert not cache.put("orphan", 1, beside="absent")
    assert cache.put("weights", np.zeros(60_000), beside="model")
    assert [cache.get(key) is None for key in ("model", "weights", "other")] == [0, 0, 1]
