"""Generates the thread pool of `abi.py`, over nothing but POSIX threads.

    Pool* ingot_pool_create(void);       Null if there is no memory. Threads start when needed.
    void ingot_pool_limit(Pool*, int64); Sets the most threads for any run.
    void ingot_pool_destroy(Pool*);
    void ingot_pool_after_fork(Pool*);   To call in the child, which has none of the threads.

Each thread has a lane: one cache line that carries its share of a run out, and its count of
finished tasks back. It takes tasks from the front of its own share, and then from the back of the
others'. The caller waits only for tasks that have begun, never for a thread to turn up.

Waking a thread takes a system call, so sleepers wake one another, in a tree.
"""

from __future__ import annotations

import ctypes
from ctypes import Structure, c_char, c_int64, c_void_p

from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.machine import object_code
from ingot.codegen.llvm.record import Local, Record, each, forever, return_if
from ingot.codegen.llvm.register import Register
from ingot.codegen.llvm.system import avoid_cpu, current_cpu, nanoseconds, relax
from ingot.cpu.abi import MOST_THREADS
from ingot.cpu.float_mode import flush_denormals
from ingot.cpu.target import Target
from ingot.hlo.types import s32, s64, u32

_LINE = 128  # Neighbouring 64-byte lines are fetched in pairs.

# A share is one word, so that it can be claimed from both ends: a tag, its end, and its next task.
_TASK_BITS = 22
_TASK_MASK = (1 << _TASK_BITS) - 1
_TAG_SHIFT = 2 * _TASK_BITS
# The tag is the run's number and its count of threads, which keeps a late thief out of a new run.
_THREAD_BITS = MOST_THREADS.bit_length()

_FAN_OUT = 4
"""How many threads each one wakes."""
_SPINS_PER_LOOK_AT_CLOCK = 32
_WORKER_YIELDS_AFTER = 100_000  # These are nanoseconds.
_WORKER_SLEEPS_AFTER = 2_000_000
_CALLER_NAPS_AFTER = 500_000


class _Lane(Structure):
    _fields_ = (
        ("share", c_int64),
        ("task", c_void_p),
        ("context", c_void_p),
        ("tasks", c_int64),
        ("finished", c_int64),  # By this lane's thread, ever.
        ("cpu", c_int64),
        ("is_asleep", c_int64),
        ("must_end", c_int64),
        ("number", c_int64),
        ("handle", c_void_p),
        ("unused", c_char * (_LINE - 80)),
        ("mutex", c_char * 64),
        ("condition", c_char * 64),
    )


class _Pool(Structure):
    _fields_ = (
        ("run", c_void_p),
        ("is_busy", c_int64),
        ("workers", c_int64),
        ("runs", c_int64),
        ("allocation", c_void_p),
        ("limit", c_int64),
        ("unused", c_char * (_LINE - 48)),
        ("lanes", _Lane),  # The caller's, and then the workers'.
    )


def compile_pool(target: Target) -> bytes:
    module = Module(target)
    define_pool(module)
    return object_code(module)


def define_pool(module: Module, prefix: str = "ingot_pool") -> list[str]:
    """Export the pool's functions, and return their symbols."""
    create, destroy, after_fork = (f"{prefix}_{x}" for x in ("create", "destroy", "after_fork"))
    drain = _emit_drain(module)
    _export_create(module, create, _emit_run(module, drain, _emit_worker(module, drain)))
    _export_destroy(module, destroy)
    code = Code(module, [None])
    pool = Record(code, _Pool, code.parameters[0])
    pool["is_busy"] = pool["workers"] = 0
    code.finish(after_fork, is_exported=True)
    code = Code(module, [None, s64])
    Record(code, _Pool, code.parameters[0])["limit"] = code.minimum(
        code.parameters[1], MOST_THREADS
    )
    code.finish(f"{prefix}_limit", is_exported=True)
    return [create, destroy, after_fork, f"{prefix}_limit"]


def _lanes(pool: Record) -> Record:
    return Record(pool.code, _Lane, pool.address_of("lanes"))


def _tag(share: Register) -> Register:
    return share >> _TAG_SHIFT


def _ends(share: Register) -> tuple[Register, Register]:
    return share & _TASK_MASK, (share >> _TASK_BITS) & _TASK_MASK


def _emit_drain(module: Module) -> Register:
    """`drain(lane, tag, thread, is_thief)`: run what is left of a share, and count the tasks."""
    code = Code(module, [None, s64, s64, s64], "i64")
    address, tag, thread, is_thief = code.parameters
    lane, count, from_back = Record(code, _Lane, address), Local(code, 0), is_thief.ne(0)
    with forever(code):
        share = lane.acquire("share")
        first, end = _ends(share)
        return_if(code, (first >= end) | _tag(share).ne(tag), count.value)
        rest = code.select(from_back, share - (1 << _TASK_BITS), share + 1)
        with code.when(lane.replace("share", share, rest)):
            code.run(lane["task"], lane["context"], code.select(from_back, end - 1, first), thread)
            count.value += 1
    return code.finish("drain")


def _steal(code: Code, drain: Register, lanes: Record, tag: Register, thread: Register) -> Register:
    """Visit every other lane of the run, and count the tasks that were done."""
    threads, count = tag & MOST_THREADS, Local(code, 0)
    with each(code, threads, start=1) as distance:
        ahead = thread + distance
        victim = lanes.at(code.select(ahead < threads, ahead, ahead - threads))
        count.value += code.call(drain, s64, victim.address, tag, thread, code.constant(1, s64))
    return count.value


def _emit_worker(module: Module, drain: Register) -> Register:
    code = Code(module, [None], "ptr")
    lane = Record(code, _Lane, code.parameters[0])
    thread = lane["number"]
    flush_denormals(code)
    with forever(code):
        code.run(_emit_await_share(module), lane.address)
        return_if(code, lane.acquire("must_end").ne(0), code.null)
        tag, tasks = _tag(lane.acquire("share")), lane.acquire("tasks")
        count = code.call(drain, s64, lane.address, tag, thread, code.constant(0, s64))
        lane.release("cpu", current_cpu(code))
        lane.release("finished", lane["finished"] + count)
        # With one task each, looking at other lanes would only take them from their owners' caches.
        with code.when(tasks > (tag & MOST_THREADS)):
            stolen = _steal(code, drain, lane.at(-thread), tag, thread)
            with code.when(stolen > 0):
                lane.release("finished", lane["finished"] + stolen)
    return code.finish("worker")


def _emit_await_share(module: Module) -> Register:
    """Spin, then yield, then sleep, until the lane has a task or the pool ends."""
    code = Code(module, [None])
    lane, since = Record(code, _Lane, code.parameters[0]), Local(code, 0)
    mutex, condition = lane.address_of("mutex"), lane.address_of("condition")
    with forever(code):
        with code.loop(_SPINS_PER_LOOK_AT_CLOCK):
            first, end = _ends(lane.acquire("share"))
            return_if(code, first < end)
            relax(code)
        return_if(code, lane.acquire("must_end").ne(0))
        now = nanoseconds(code)
        since.value = code.select(since.value.eq(0), now, since.value)
        with code.when(now - since.value > _WORKER_YIELDS_AFTER):
            code.call("sched_yield", s32)
            _note_cpu(code, lane)
        with code.when(now - since.value > _WORKER_SLEEPS_AFTER):
            code.call("pthread_mutex_lock", s32, mutex)
            # A share that comes just now wakes no one. The caller does it, and wakes us next time.
            with code.when(lane.acquire("must_end").eq(0)):
                lane.release("is_asleep", 1)
                code.call("pthread_cond_wait", s32, condition, mutex)
                lane.release("is_asleep", 0)
            code.call("pthread_mutex_unlock", s32, mutex)
            _wake_children(code, lane)
            _note_cpu(code, lane)
            since.value = code.constant(0, s64)
    return code.finish("await_share")


def _note_cpu(code: Code, lane: Record) -> None:
    cpu = current_cpu(code)
    with code.when(lane.acquire("cpu").ne(cpu)):
        lane.release("cpu", cpu)


def _emit_run(module: Module, drain: Register, worker: Register) -> Register:
    code = Code(module, [None, None, None, s64, s64])
    address, task, context, tasks, most_threads = code.parameters
    pool, zero = Record(code, _Pool, address), code.constant(0, s64)
    lanes = _lanes(pool)
    threads = code.minimum(code.minimum(most_threads, tasks), pool["limit"])

    def run_alone_if(condition: Register) -> None:
        with code.when(condition, is_rare=True):
            with each(code, tasks) as number:
                code.run(task, context, number, zero)
            code.return_()

    run_alone_if((threads < 2) | (tasks > _TASK_MASK))
    run_alone_if(~pool.replace("is_busy", 0, 1))  # Another caller has the workers.
    with code.when(pool["workers"] + 1 < threads, is_rare=True):
        code.run(_emit_start_workers(module, worker), address, threads)
    threads = code.minimum(threads, pool["workers"] + 1)
    pool["runs"] += 1
    numbered = ((pool["runs"] << _THREAD_BITS) | threads) << _TAG_SHIFT
    tag, goal = _tag(numbered), _finished_by_workers(code, lanes, threads) + tasks

    def publish(lane: Record, first: Register | int, end: Register) -> None:
        lane["task"], lane["context"] = task, context
        lane.release("tasks", tasks)
        lane.release("share", numbered | (end << _TASK_BITS) | first)

    def start_of_share(thread: Register | int) -> Register:
        """Rounded up, since the caller starts first. The narrow division is the quicker."""
        above = code.convert(tasks * thread + threads - 1, u32)
        return code.convert(above / code.convert(threads, u32), s64)

    cpu, sleepers = current_cpu(code), Local(code, 0)
    with each(code, threads, start=1) as thread:
        lane = lanes.at(thread)
        publish(lane, start_of_share(thread), start_of_share(thread + 1))
        with code.when(lane.acquire("cpu").eq(cpu) & (cpu >= 0), is_rare=True):
            lane.release("cpu", -1)
            avoid_cpu(code, lane["handle"], cpu)
        sleepers.value |= lane.acquire("is_asleep")
    with code.when(sleepers.value.ne(0), is_rare=True):
        _wake_roots(code, lanes, threads)
    publish(lanes, 1, start_of_share(1))
    code.run(task, context, zero, zero)
    done = 1 + code.call(drain, s64, lanes.address, tag, zero, zero)
    done += _steal(code, drain, lanes, tag, zero)
    _await_workers(code, lanes, threads, goal - done)
    pool.release("is_busy", 0)
    return code.finish("run")


def _finished_by_workers(code: Code, lanes: Record, threads: Register) -> Register:
    total = Local(code, 0)
    with each(code, threads, start=1) as thread:
        total.value += lanes.at(thread).acquire("finished")
    return total.value


def _wake_roots(code: Code, lanes: Record, threads: Register) -> None:
    """Wake each sleeper whose parent is awake. Parents come last, as waking clears their flag."""
    with each(code, threads, start=1) as step:
        thread = threads - step
        lane, parent = lanes.at(thread), lanes.at((thread - 1) / _FAN_OUT)
        with code.when(lane.acquire("is_asleep").ne(0) & parent.acquire("is_asleep").eq(0)):
            _wake(code, lane)


def _wake_children(code: Code, lane: Record) -> None:
    """Those that take part in the run for which this lane was woken."""
    thread, threads = lane["number"], _tag(lane.acquire("share")) & MOST_THREADS
    first = thread * _FAN_OUT + 1
    with each(code, code.minimum(first + _FAN_OUT, threads), start=first) as number:
        child = lane.at(number - thread)
        with code.when(child.acquire("is_asleep").ne(0)):
            _wake(code, child)


def _wake(code: Code, lane: Record) -> None:
    """The mutex is only tried, since a worker that holds it may not be running."""
    with code.when(code.call("pthread_mutex_trylock", s32, lane.address_of("mutex")).eq(0)):
        lane.release("is_asleep", 0)
        code.call("pthread_mutex_unlock", s32, lane.address_of("mutex"))
        code.call("pthread_cond_signal", s32, lane.address_of("condition"))


def _await_workers(code: Code, lanes: Record, threads: Register, goal: Register) -> None:
    """After long, nap: a worker may have been preempted in mid-task, and need this very core."""
    spins, since = Local(code, 0), Local(code, 0)
    with code.repeat() as waiting:
        is_unfinished = _finished_by_workers(code, lanes, threads).ne(goal)
        with code.when(is_unfinished):
            relax(code)
            spins.value += 1
            with code.when((spins.value % _SPINS_PER_LOOK_AT_CLOCK).eq(0), is_rare=True):
                now = nanoseconds(code)
                since.value = code.select(since.value.eq(0), now, since.value)
                with code.when(now - since.value > _CALLER_NAPS_AFTER):
                    code.call("usleep", s32, code.constant(1, s32))
        waiting.repeat_if(is_unfinished)


def _emit_start_workers(module: Module, worker: Register) -> Register:
    """`start_workers(pool, threads)`: start as many as the system allows."""
    code = Code(module, [None, s64])
    pool, threads = Record(code, _Pool, code.parameters[0]), code.parameters[1]
    with each(code, threads, start=pool["workers"] + 1) as thread:
        lane = _lanes(pool).at(thread)
        lane["share"] = lane["is_asleep"] = 0
        lane["number"], lane["cpu"] = thread, current_cpu(code)
        code.call("pthread_mutex_init", s32, lane.address_of("mutex"), code.null)
        code.call("pthread_cond_init", s32, lane.address_of("condition"), code.null)
        arguments = lane.address_of("handle"), code.null, worker, lane.address
        return_if(code, code.call("pthread_create", s32, *arguments).ne(0))
        pool["workers"] = thread
    return code.finish("start_workers")


def _export_create(module: Module, symbol: str, run: Register) -> None:
    code = Code(module, [], "ptr")
    size = ctypes.sizeof(_Pool) + MOST_THREADS * ctypes.sizeof(_Lane) + _LINE
    allocation = code.call("calloc", None, code.constant(1, s64), code.constant(size, s64))
    return_if(code, allocation.eq(code.null), code.null)
    padding = -code.cast("ptrtoint", allocation, s64) & (_LINE - 1)
    pool = Record(code, _Pool, code.offset(allocation, padding))
    pool["run"], pool["allocation"] = run, allocation
    pool["limit"] = MOST_THREADS
    code.return_(pool.address)
    code.finish(symbol, is_exported=True)


def _export_destroy(module: Module, symbol: str) -> None:
    code = Code(module, [None])
    pool = Record(code, _Pool, code.parameters[0])
    with each(code, pool["workers"] + 1, start=1) as thread:
        lane = _lanes(pool).at(thread)
        mutex, condition = lane.address_of("mutex"), lane.address_of("condition")
        code.call("pthread_mutex_lock", s32, mutex)
        lane.release("must_end", 1)
        code.call("pthread_cond_signal", s32, condition)
        code.call("pthread_mutex_unlock", s32, mutex)
        code.call("pthread_join", s32, lane["handle"], code.null)
        code.call("pthread_cond_destroy", s32, condition)
        code.call("pthread_mutex_destroy", s32, mutex)
    code.run("free", pool["allocation"])
    code.finish(symbol, is_exported=True)
