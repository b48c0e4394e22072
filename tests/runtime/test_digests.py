import os
import shutil
from pathlib import Path

import pytest

from ingot.runtime import digests
from ingot.runtime.digests import sources_digest


@pytest.fixture
def package(tmp_path):
    (tmp_path / "package" / "inner").mkdir(parents=True)
    (tmp_path / "package" / "inner" / "module.py").write_text("x = 1")
    return tmp_path / "package"


@pytest.fixture
def note(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NANOSECONDS", -(10**12))
    return tmp_path / "note"


def test_unchanged_sources_are_not_read_again(package, note, monkeypatch):
    first, read, read_bytes = sources_digest(package, note), [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or read_bytes(path))
    assert sources_digest(package, note) == first and read == [note]


def test_a_change_that_keeps_the_size_and_the_date_is_seen(package, note):
    module = package / "inner" / "module.py"
    first, before = sources_digest(package, note), module.stat()
    module.write_text("x = 2")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    while module.stat().st_ctime_ns == before.st_ctime_ns:  # The clock has not ticked yet.
        os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sources_digest(package, note) != first


def test_another_installation_of_the_same_sources_shares_the_cache(package, note, tmp_path):
    copy = shutil.copytree(package, tmp_path / "copy")
    assert sources_digest(package, note) == sources_digest(copy, note)


def test_a_note_that_is_cut_short_is_ignored(package, note):
    first, whole = sources_digest(package, note), note.read_bytes()
    for size in range(len(whole)):
        note.write_bytes(whole[:size])
        assert sources_digest(package, note) == first


def test_sources_that_have_only_just_changed_get_no_note(package, note, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NANOSECONDS", 10**12)
    assert sources_digest(package, note) and not note.exists()
