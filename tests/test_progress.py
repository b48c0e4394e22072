import io
import types

import pytest

from ingot import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, seconds):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(progress, "is_shown", True)
    monkeypatch.setattr("sys.stderr", stream)
    with progress.phase("outer"), progress.phase("inner"):
        clock.now += seconds
    return stream.getvalue()


def test_a_long_compile_is_shown_on_a_terminal_and_then_wiped(monkeypatch):
    lines = [line for line in shown(monkeypatch, Terminal(), 2).split("\r") if line]
    assert lines[0] == "ingot: inner, 2 s"
    assert lines[-1] == " " * len(lines[-2])


@pytest.mark.parametrize(("stream", "seconds"), [(Terminal, 0.9), (io.StringIO, 9)])
def test_nothing_is_shown_of_a_short_one_or_in_a_log(monkeypatch, stream, seconds):
    assert shown(monkeypatch, stream(), seconds) == ""


def test_time_counts_for_the_innermost_phase_alone(monkeypatch):
    before = progress.seconds_by_phase()
    shown(monkeypatch, io.StringIO(), 3)
    after = progress.seconds_by_phase()
    spent = [after[name] - before.get(name, 0) for name in ("outer", "inner")]
    assert spent == pytest.approx([0, 3])
