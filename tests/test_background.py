import threading

import pytest

from ingot.background import Background


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_results_come_in_order_and_no_thread_is_left(threads):
    before = threading.active_count()
    with Background(lambda n: n * n, threads) as squares:
        squares.add(range(3))
        squares.add([7])
        assert squares.results() == [0, 1, 4, 49]
    assert threading.active_count() == before


def test_work_starts_before_its_results_are_asked_for():
    done = threading.Event()
    with Background(threading.Event.set) as work:
        work.add([done])
        assert done.wait(60)


def test_the_first_failure_is_raised():
    with Background(int, 2) as numbers, pytest.raises(ValueError, match="'a'"):
        numbers.add(["1", "a", "b"])
        numbers.results()


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with Background(abs) as sizes:
        sizes.add([-1])
        assert sizes.results() == [1]
