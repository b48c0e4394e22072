import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int64, c_void_p

import numpy as np
import pytest

from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.machine import object_code
from ingot.cpu.pool import compile_pool, define_pool
from ingot.cpu.target import host_target, named_target
from ingot.hlo import s64
from ingot.runtime.linker import link
from ingot.runtime.loader import Library

Task = CFUNCTYPE(None, c_void_p, c_int64, c_int64)
Run = CFUNCTYPE(None, c_void_p, Task, c_void_p, c_int64, c_int64)


@pytest.fixture(scope="module")
def library():
    """The pool, and `storm(pool, counts, runs)`, whose runs differ in tasks and in threads."""
    module = Module(host_target())
    define_pool(module)
    task = Code(module, [None, s64, s64])
    count = task.offset(task.parameters[0], task.parameters[1], s64)
    with task.loop(task.parameters[1] * 40):
        task.do('call void asm sideeffect "", ""()')
    task.store(count, task.load(count, s64) + 1)
    code = Code(module, [None, None, s64])
    pool, counts, runs = code.parameters
    with code.loop(runs) as (run, _):
        code.run(code.load(pool, None), pool, task.finish("count"), counts, run % 13, run % 4 + 1)
    code.finish("storm", is_exported=True)
    return Library(link(object_code(module)))


@pytest.fixture
def pool(library):
    address = CFUNCTYPE(c_void_p)(library.addresses["ingot_pool_create"])()
    yield address
    CFUNCTYPE(None, c_void_p)(library.addresses["ingot_pool_destroy"])(address)


def run(pool, task, tasks, threads):
    Run(c_void_p.from_address(pool).value)(pool, Task(task), None, tasks, threads)


def storm(library, pool, rounds):
    counts = np.zeros(12, np.int64)
    CFUNCTYPE(None, c_void_p, c_void_p, c_int64)(library.addresses["storm"])(
        pool, counts.ctypes.data, 13 * rounds
    )
    return counts.tolist() == [rounds * (12 - task) for task in range(12)]


def test_every_task_runs_exactly_once(library, pool):
    assert storm(library, pool, 4000)


def test_concurrent_callers_share_a_pool(library, pool):
    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(lambda _: storm(library, pool, 1000), range(3)))


def test_each_thread_starts_on_its_own_share(pool):
    firsts, together = {}, threading.Barrier(3, timeout=30)

    def task(_, number, thread):
        if thread not in firsts:
            firsts[thread] = number
            together.wait()

    run(pool, task, 9, 3)
    assert firsts == {0: 0, 1: 3, 2: 6}


def test_sleeping_workers_wake_one_another(pool):
    """More threads than the caller wakes by itself must all hold a task at once."""
    run(pool, lambda *_: None, 9, 9)
    for _ in range(20):  # A worker that is just falling asleep may miss one run.
        time.sleep(0.1)
        together = threading.Barrier(9, timeout=2)

        def task(*_, together=together):
            with contextlib.suppress(threading.BrokenBarrierError):
                together.wait()

        run(pool, task, 9, 9)
        if not together.broken:
            return
    pytest.fail("some workers never woke")


def test_a_stalled_worker_holds_up_only_its_one_task(pool):
    done, others_are_done = [], threading.Event()

    def task(_, number, thread):
        if thread:
            others_are_done.wait(30)
        done.append(thread)
        if done.count(0) == 9:
            others_are_done.set()

    run(pool, task, 10, 2)
    assert len(done) == 10 and done.count(1) <= 1


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
def test_idle_workers_sleep(pool):
    before = set(os.listdir("/proc/self/task"))
    run(pool, lambda *_: None, 2, 2)
    (worker,) = set(os.listdir("/proc/self/task")) - before

    def state():
        with open(f"/proc/self/task/{worker}/stat") as file:
            return file.read().rpartition(")")[2].split()[0]

    deadline = time.monotonic() + 30
    while state() != "S" and time.monotonic() < deadline:
        time.sleep(0.01)
    assert state() == "S"


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-macosx"])
def test_it_compiles_for_arm_with_no_helpers_from_a_compiler(triple):
    code = compile_pool(named_target(triple))
    assert b"ingot_pool_create" in code and b"__aarch64" not in code and b"__atomic" not in code
