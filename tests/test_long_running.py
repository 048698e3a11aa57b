"""What a process that lives long needs of executables: forks, errors in callbacks, and no leaks."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import xdsl_hlo

SIZE = 200_000
DOUBLE = "HloModule m\nENTRY e {{ x = f32[{0}] parameter(0) ROOT y = f32[{0}] add(x, x) }}"
CALLS_BACK = """HloModule m
test { x = f32[] parameter(0) ten = f32[] constant(10) ROOT go = pred[] compare(x, ten), direction=LT }
step { x = f32[] parameter(0) ROOT y = f32[] custom-call(x), custom_call_target="next" }
ENTRY e { x = f32[] parameter(0) ROOT y = f32[] while(x), condition=test, body=step }"""

needs_proc = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")


def in_a_fresh_process(function):
    """Where no other test's threads or garbage are."""
    source = f"import {__name__}; {__name__}.{function.__name__}()"
    command = [sys.executable, "-W", "ignore", "-c", source]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def fork_and_call():
    double, x = xdsl_hlo.compile(DOUBLE.format(SIZE), threads=3), np.arange(SIZE, dtype=np.float32)
    kept = double(x)
    assert len(os.listdir("/proc/self/task")) > 1
    if os.fork() == 0:
        again = xdsl_hlo.compile(DOUBLE.format(SIZE), threads=2)
        os._exit(0 if all((each(-x) == -2 * x).all() for each in [double, again] * 5) else 1)
    assert os.wait()[1] == 0
    assert (kept == 2 * x).all() and (double(x + 1) == kept + 2).all()


@needs_proc
def test_a_forked_child_calls_and_compiles():
    in_a_fresh_process(fork_and_call)


def fork_while_other_threads_work():
    text, x, done = DOUBLE.format(SIZE), np.arange(SIZE, dtype=np.float32), threading.Event()
    double, usual = xdsl_hlo.compile(text, threads=3), gc.get_threshold()

    def work(job):
        while not done.is_set():
            job()

    jobs = lambda: xdsl_hlo.compile(text), lambda: double(x)
    others = [threading.Thread(target=work, args=[job], daemon=True) for job in jobs]
    for other in others:
        other.start()
    for _ in range(8):
        time.sleep(0.01)
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(
                0 if (xdsl_hlo.compile(text)(double(x)) == 4 * x).all() and gc.get_threshold() == usual else 1
            )
        assert os.wait()[1] == 0
    done.set()
    for other in others:
        other.join()


def test_a_fork_while_other_threads_compile_and_call():
    in_a_fresh_process(fork_while_other_threads_work)


def growth(action, count):
    """The resident bytes that each action adds, after a warm-up. It must add no threads or open files."""

    def usage(times):
        for _ in range(times):
            action()
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return resident, [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]

    before, after = usage(count // 4), usage(count)
    assert before[1] == after[1]
    return (after[0] - before[0]) / count


def look_for_leaks(rounds=120):
    """Gives the bytes lost in a call, a call with a callback, and a compilation."""
    small, x = xdsl_hlo.compile(DOUBLE.format(4)), np.ones(SIZE, np.float32)
    calls_back = xdsl_hlo.compile(CALLS_BACK, custom_calls={"next": lambda x: x + 1})

    def compile_and_drop():
        xdsl_hlo.compile(DOUBLE.format(SIZE), threads=2)(x)
        gc.collect(1)

    lost = (
        growth(lambda: small(x[:4]), 100_000),
        growth(lambda: calls_back(np.float32(9)), 5000),
        growth(compile_and_drop, rounds),
    )
    # llvmlite itself loses 1.5 KB with each pass builder, of which a compilation makes one.
    assert lost[0] < 4 and lost[1] < 64 and lost[2] < 16_000, lost
    return lost


@needs_proc
def test_calls_and_compilations_leak_nothing():
    in_a_fresh_process(look_for_leaks)


def test_a_dropped_executable_takes_its_code_with_it():
    double = xdsl_hlo.compile(DOUBLE.format(SIZE))
    code, result = weakref.ref(double._code), double(np.ones(SIZE, np.float32))
    del double
    gc.collect()
    assert code() is None and (result == 2).all()


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_exception_in_a_callback_ends_the_loop_and_spares_the_executable(target, error):
    seen = []

    def following(x):
        seen.append(float(x))
        if x == 3:
            raise error("from the callback")
        return x + 1

    count = xdsl_hlo.compile(CALLS_BACK, target, custom_calls={"next": following})
    with pytest.raises(error, match="from the callback"):
        count(np.float32(0))
    assert seen == [0, 1, 2, 3]
    assert count(np.float32(4)) == 10
