"""The native thread pool, driven through its own interface."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import ir

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.cpu.threads import enter_flush_mode, leave_flush_mode
from xdsl_hlo.runtime.native import NativeCode
from xdsl_hlo.runtime.threads import pool

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
Run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


@functools.cache
def tasks():
    """`count` adds one to element `part`. `halve` halves it in flush mode."""
    module = ir.Module()
    for name, element in (("count", hlo.S64), ("halve", hlo.F32)):
        function = ir.Function(module, ir.FunctionType(emit.VOID, [emit.POINTER, emit.I64]), name)
        b = ir.IRBuilder(function.append_basic_block())
        saved = enter_flush_mode(b)
        at = emit.address(b, function.args[0], element, function.args[1])
        x = emit.load(b, at, element)
        emit.store(b, b.add(x, emit.i64(1)) if name == "count" else b.fmul(x, x.type(0.5)), at, element)
        leave_flush_mode(b, saved)
        b.ret_void()
    return NativeCode(str(module))


def run(task, parts, arguments=None):
    address = task if isinstance(task, int) else ctypes.cast(task, ctypes.c_void_p)
    Run(pool().run_address)(pool().address, address, arguments, parts)


def check_counts(parts, calls):
    counts, count = np.zeros(parts + 1, np.int64), tasks().address("count")
    for call in range(calls):
        run(count, parts, counts.ctypes.data)
        assert counts.tolist() == [call + 1] * parts + [0]


def on_threads(count, action=lambda part: None):
    """Run parts that can only finish if each has a thread of its own. Returns those threads."""
    barrier, threads = threading.Barrier(count, timeout=30), {}

    def task(_, part):
        barrier.wait()
        action(part)
        threads[part] = threading.get_ident()

    pool().ensure(count)
    run(Task(task), count)
    assert len(set(threads.values())) == count
    return threads


def run_script(source):
    prelude = "import os, time\nfrom test_threads import *\n"
    command = [sys.executable, "-W", "ignore", "-c", prelude + textwrap.dedent(source)]
    done = subprocess.run(command, cwd=os.path.dirname(__file__), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("parts", [0, 1, 2, 3, 4, 101])
def test_each_part_runs_once(parts):
    pool().ensure(3)
    check_counts(parts, 200)


def test_parts_keep_their_threads():
    first = on_threads(3)
    assert first[0] == threading.get_ident()
    assert on_threads(3) == first


def test_many_python_threads():
    pool().ensure(3)
    tasks()
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(check_counts, range(2, 8), [500] * 6))


def test_a_task_may_use_the_pool():
    on_threads(2, lambda part: check_counts(5, 3))


def test_workers_flush_and_block_signals():
    halves, blocked, tiny = {}, {}, sys.float_info.min

    def look(part):
        halves[part] = tiny / 2
        blocked[part] = signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])

    on_threads(2, look)
    assert halves[0] > 0 and halves[1] == 0
    assert blocked == {0: False, 1: True}


def test_flush_mode_is_left_again():
    tiny = np.finfo(np.float32).tiny
    values = np.array([tiny], np.float32)
    Task(tasks().address("halve"))(values.ctypes.data, 0)
    assert values[0] == 0 and tiny / np.float32(2) > 0


def test_life_of_a_process():
    run_script("""
        check_counts(4, 3)  # without workers
        on_threads(3)
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - before < 0.1, "idle workers are spinning"
        on_threads(3)  # they wake again

        if os.fork() == 0:
            assert pool().workers == 0
            check_counts(4, 3)
            on_threads(3)
            os._exit(0)
        assert os.wait()[1] == 0
        check_counts(3, 100)  # and exit while they spin
    """)
