import ctypes
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from forking import in_child
from runtime.programs import executable_of, ones

from ingot import Error, hlo
from ingot.hlo import ArrayType, s32
from ingot.runtime import memory
from ingot.runtime.custom_calls import register_custom_call
from ingot.runtime.variable import Variable


def calling(name, action):
    """A function of a builder that adds a call to a Python function."""
    register_custom_call(
        name, ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: action())
    )
    return lambda builder: builder.custom_call(name, [], ArrayType(s32), has_effect=True)


def test_weights_follow_an_assignment_and_an_update_by_another_program():
    kernel = Variable(ones(8, 40))
    product = executable_of(lambda b, x, w: [x @ (w * 2)], [ones(3, 8)], [kernel])
    step = executable_of(lambda b, w: [w + 1], [], [kernel], [kernel])
    assert product.image.prepared_from
    assert product(ones(3, 8))[0][0, 0] == 16
    kernel.assign(3 * ones(8, 40))
    assert product(ones(3, 8))[0][0, 0] == 48
    assert step() == ()
    assert product(ones(3, 8))[0][0, 0] == 64
    assert all(map(memory.is_aligned, product.weights.arrays))


def test_a_variable_shares_no_memory_with_its_user():
    given = ones(3)
    variable = Variable(given)
    given[0] = variable.read()[1] = 7
    assert variable.read().tolist() == [1, 1, 1]
    with pytest.raises(Error, match=r"new value must have the shape \[3\], not \[2\]"):
        variable.assign([1, 2])


def test_a_failed_check_shows_its_values_and_changes_no_variable():
    def add(builder, x, total, calls):
        builder.check(x > 0, "got ", x, " as ", x.astype(hlo.s8), ".")
        return total, total + x, calls + 1

    variables = [Variable(ones()), Variable(np.int32(0))]
    executable = executable_of(add, [ones()], variables, variables)
    executable(2)
    with pytest.raises(Error, match=r"^got -2.5 as -2\.$"):
        executable(-2.5)
    assert [variable.read() for variable in variables] == [3, 1]


def test_a_large_result_reuses_memory_only_once_every_view_of_it_is_dropped():
    executable = executable_of(lambda b, x: [x + 1], [ones(100_000)])
    gc.collect()
    (first,) = executable(ones(100_000))
    address, view = memory.address_of(first), first.reshape(100, -1)[3]
    del first
    (second,) = executable(2 * ones(100_000))
    assert view[0] == 2 and second[0] == 3 and second.flags.writeable and address % 64 == 0
    del view
    assert memory.address_of(executable(second)[0]) == address


def test_an_allocation_that_cannot_be_met_is_an_error():
    executable = executable_of(lambda b, x: [hlo.broadcast_to(x, (1 << 25, 1 << 25))], [ones()])
    with pytest.raises(Error, match="not enough memory"):
        executable(1)


def test_calls_leak_no_references():
    def guarded(builder, x):
        builder.check(x[0] > 0, "bad")
        return x + 1, x[0]

    good, bad, executable = ones(5000), -ones(5000), executable_of(guarded, [ones(5000)])

    def counts(calls):
        for _ in range(calls):
            executable(good)
            with pytest.raises(Error):
                executable(bad)
        gc.collect()
        objects = good, executable, good.dtype, None, memory.new_block
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, objects)])

    assert (abs(counts(10) - counts(500)) < 100).all()


def test_calls_that_write_are_serialised_and_readers_see_whole_updates():
    state = Variable(np.zeros(200_000, np.int32))
    step = executable_of(lambda b, x: [x + 1], [], [state], [state])
    spread = executable_of(
        lambda b, y, x: [hlo.reduce_max(x + y) - hlo.reduce_min(x + y)], [np.int32(0)], [state]
    )

    def work(_):
        step()
        return spread(0)[0] + np.ptp(state.read())

    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(work, range(200)))
    assert (state.read() == 200).all()


def test_calls_overlap_even_if_they_advance_a_counter():
    barrier, overlaps = threading.Barrier(2, timeout=30), []
    meet = calling("meet", lambda: overlaps.append(barrier.wait()))

    def infer(builder, x, weight, seed):
        meet(builder)
        return x * weight, seed + np.uint32([0, 1])

    weight, seed = Variable(ones(3)), Variable(np.uint32([7, 0]))
    executable = executable_of(infer, [ones(3)], [weight, seed], [seed])
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(executable, [ones(3)] * 2))
    assert sorted(overlaps) == [0, 1] and seed.read().tolist() == [7, 2]


def test_a_twin_has_its_own_state_over_the_same_weights():
    kernel, state, other = Variable(ones(8, 8)), Variable(ones(1, 8)), Variable(ones(1, 8))
    executable = executable_of(lambda b, w, x: [x @ (w + 1)], [], [kernel, state], [state])
    twin = executable.with_variables([kernel, other])
    executable(), executable(), twin()
    assert (state.read()[0, 0], other.read()[0, 0]) == (256, 16)
    assert twin.weights is executable.weights


def test_a_forked_child_starts_its_own_workers():
    matrix = ones(256, 256)
    executable = executable_of(lambda b, x: [x @ x], [matrix])
    assert executable.image.is_threaded and executable(matrix)[0][0, 0] == 256

    def has_workers():
        is_right = (executable(matrix)[0] == 256).all()
        return is_right and (sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 2)

    assert in_child(has_workers)


def test_a_forked_child_is_not_held_up_by_a_call_that_was_under_way():
    has_begun, may_end = threading.Event(), threading.Event()
    stall = calling("stall", lambda: (has_begun.set(), may_end.wait(120)))
    state = Variable(ones())
    executable = executable_of(lambda b, x: [(stall(b), x + 1)[1]], [], [state], [state])
    with ThreadPoolExecutor(1) as threads:
        threads.submit(executable)
        has_begun.wait()
        is_free = in_child(lambda: state.read() >= 1)
        may_end.set()
    assert is_free


def endless(builder, limit, total):
    return builder.while_loop(lambda x: x < limit, lambda x: x * 0.5 + 1, [total])


def bounded(builder, limit, total):
    return builder.while_loop(
        lambda n, x: (n < 2**50) & (x < limit),
        lambda n, x: (n + 1, x * 0.5 + 1),
        [np.int64(0), total],
    )[1:]


def interrupt_soon():
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()


@pytest.fixture
def on_interrupt():
    previous = signal.getsignal(signal.SIGINT)
    yield lambda handler: signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("loop", [endless, bounded])
def test_ctrl_c_stops_a_long_loop_and_changes_no_variable(on_interrupt, loop):
    total = Variable(ones())
    executable = executable_of(loop, [ones()], [total], [total])
    executable.prepare()
    on_interrupt(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        executable(5)
    assert total.read() == 1
    executable(1.5)
    assert total.read() == 1.5


def test_ctrl_c_ends_the_wait_behind_a_writer(on_interrupt):
    has_begun, may_end = threading.Event(), threading.Event()
    stall = calling("hold", lambda: (has_begun.set(), may_end.wait(120)))
    state = Variable(ones())
    slow = executable_of(lambda b, x: [(stall(b), x + 1)[1]], [], [state], [state])
    quick = executable_of(lambda b, x: [x * 10], [], [state], [state])
    on_interrupt(signal.default_int_handler)
    with ThreadPoolExecutor(2) as threads:
        threads.submit(slow)
        has_begun.wait()
        for wait in quick, state.read:
            with pytest.raises(KeyboardInterrupt):
                interrupt_soon()
                wait()
        later = threads.submit(state.read)
        may_end.set()
    assert later.result() == 2 and not quick() and state.read() == 20


def test_a_call_goes_on_if_the_handler_of_ctrl_c_does_not_raise(on_interrupt):
    executable = executable_of(endless, [ones(), ones()])
    limit, seen = 5 * ones().reshape(1), []
    on_interrupt(lambda *_: (seen.append(True), limit.fill(1.5)))
    interrupt_soon()
    assert executable(limit.reshape(()), ones()) == (1.5,) and seen == [True]


def test_the_callers_floating_point_mode_is_restored():
    tiny = np.float32(1e-40) * ones(4)
    executable = executable_of(lambda b, x, y: [x * y], [tiny, ones(4)])
    assert executable(tiny, ones(4))[0][0] == 0 and (tiny * ones(4))[0] > 0
