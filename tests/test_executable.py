"""Calling compiled code: arguments, results, donation, threads and signals."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xdsl_hlo

SIZE = 100_000
DOUBLE = f"HloModule m\nENTRY e {{ x = f32[2,{SIZE}] parameter(0) ROOT y = f32[2,{SIZE}] add(x, x) }}"
ALIASED = f"""HloModule m, input_output_alias={{ {{}}: (0, {{}}, may-alias) }}
ENTRY e {{
  x = f32[{SIZE}] parameter(0)
  y = f32[{SIZE}] parameter(1)
  backwards = f32[{SIZE}] reverse(y), dimensions={{0}}
  ROOT z = f32[{SIZE}] add(x, backwards)
}}"""
FOREVER = """HloModule m
test { x = f32[] parameter(0) ROOT go = pred[] compare(x, x), direction=EQ }
step { x = f32[] parameter(0) ROOT y = f32[] cosine(x) }
ENTRY e { x = f32[] parameter(0) ROOT y = f32[] while(x), condition=test, body=step }"""


@pytest.fixture(scope="module")
def double():
    return xdsl_hlo.compile(DOUBLE, threads=2)


@pytest.fixture
def x():
    return np.arange(2 * SIZE, dtype=np.float32).reshape(2, SIZE)


def test_awkward_arrays_just_work(double, x):
    unaligned = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    unaligned[...] = x
    read_only = x.copy()
    read_only.flags.writeable = False
    for array in (np.asfortranarray(x), x[:, ::-1], unaligned, read_only, x.astype(">f4")):
        result = double(array)
        assert result.flags.c_contiguous
        np.testing.assert_array_equal(result, array * 2)


def test_wrong_arguments_are_refused(double, x):
    for arguments, message in [
        ((), "takes 1 argument, but got 0"),
        ((x, x), "takes 1 argument, but got 2"),
        ((x.T,), rf"must be f32\[2,{SIZE}\], but got f32\[{SIZE},2\]"),
        ((x.astype(np.float64),), r"but got f64\["),
    ]:
        with pytest.raises(xdsl_hlo.HloError, match=message):
            double(*arguments)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"target": "tpu"}, "unknown target"),
        ({"threads": 0}, "threads"),
        ({"memory_limit": "lots"}, "not a memory size"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(xdsl_hlo.HloError, match=message):
        xdsl_hlo.compile(DOUBLE, **options)


def test_compile_leaves_the_module_alone():
    module = xdsl_hlo.parse(DOUBLE)
    before = str(module)
    xdsl_hlo.compile(module)
    assert str(module) == before


def test_results_are_recycled_only_once_dropped(double, x):
    kept = [double(x + i)[1, ::2] for i in range(4)]  # views keep their memory too
    for i, view in enumerate(kept):
        np.testing.assert_array_equal(view, 2 * (x + i)[1, ::2])
    address = double(x).ctypes.data
    assert double(x).ctypes.data == address


def test_an_aliased_argument_is_overwritten_only_if_donated(x):
    step, (a, b) = xdsl_hlo.compile(ALIASED), x
    before, want = a.copy(), a + b[::-1]
    np.testing.assert_array_equal(step(a, b), want)
    np.testing.assert_array_equal(a, before)
    assert np.shares_memory(step(a, b, donate=[0]), a)
    np.testing.assert_array_equal(a, want)
    assert step.memory.peak_bytes == 2 * a.nbytes


def test_a_donated_array_may_also_be_another_argument(x):
    a = x[0] ** 0.5
    want = a + a[::-1]
    np.testing.assert_array_equal(xdsl_hlo.compile(ALIASED)(a, a, donate=[0]), want)


def test_many_threads_call_one_executable(double, x):
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda i: (double(x + i) == 2 * (x + i)).all(), range(200)))


def test_subnormals_flush_inside_a_call_and_not_after(double, x):
    tiny = np.full_like(x, 1e-42)
    assert not double(tiny).any()
    assert (tiny + tiny).all()


def test_a_signal_handler_stops_an_endless_loop():
    def stop(*_):
        raise TimeoutError

    loop, previous = xdsl_hlo.compile(FOREVER), signal.signal(signal.SIGUSR1, stop)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    try:
        with pytest.raises(TimeoutError):
            loop(np.float32(1))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert np.isnan(loop(np.float32("nan")))


def test_an_impossible_allocation_is_an_error():
    huge = xdsl_hlo.compile("HloModule m\nENTRY e { ROOT i = s64[100000000000000] iota(), iota_dimension=0 }")
    with pytest.raises(xdsl_hlo.HloError, match="cannot allocate"):
        huge()


def test_the_universe_loads_neither_llvm_nor_jax():
    check = "import sys, xdsl_hlo.universe; sys.exit('llvmlite' in sys.modules or 'jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
