"""The machine's peak arithmetic and bandwidth, measured with code from our own LLVM."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from llvmlite import ir

import xdsl_hlo
from xdsl_hlo.analysis.cost import runs
from xdsl_hlo.analysis.kernels import depth_of, dot_of
from xdsl_hlo.analysis.target import host
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.runtime.native import NativeCode

CHAINS, STEPS = 12, 4_000_000


def best_time(action, repeat=15):
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def peak_flops(threads=None):
    """Independent chains of f32 multiply-adds, in registers."""
    lanes, threads, module = host().lanes(hlo.F32), threads or host().threads, ir.Module()
    b = ir.IRBuilder(emit.declare(module, "spin", emit.VOID, [emit.POINTER]).append_basic_block())
    places = [emit.address(b, b.function.args[0], hlo.F32, i * lanes) for i in range(CHAINS)]
    chains = [emit.Variable(b, emit.load(b, place, hlo.F32, lanes)) for place in places]
    factor = chains[0].get()
    with emit.loop(b, 0, STEPS):
        for chain in chains:
            chain.set(emit.intrinsic(b, "fma", factor, factor, chain.get()))
    for chain, place in zip(chains, places):
        emit.store(b, chain.get(), place, hlo.F32)
    b.ret_void()
    code = NativeCode(str(module))
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("spin"))
    arrays = [np.zeros(CHAINS * lanes, np.float32) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        seconds = best_time(lambda: list(pool.map(spin, [array.ctypes.data for array in arrays])))
    return 2 * lanes * CHAINS * STEPS * threads / seconds


@cache
def bandwidth(size):
    """Bytes read plus written a second, by a copy that moves `size` bytes in all."""
    count = max(1, size // 8)
    text = f"ENTRY e {{ x = f32[{count}] parameter(0)  ROOT y = f32[{count}] negate(x) }}"
    copy, x = xdsl_hlo.compile("HloModule copy\n" + text), np.ones(count, np.float32)
    return 8 * count / best_time(lambda: copy(x))


def floor_seconds(executable):
    """No program that does the same products, and reads and writes its data once, is faster."""

    def flops(computation):
        total = 0
        for op in computation.instructions:
            if isinstance(op, hlo.ControlFlow):
                total += sum(times * flops(callee) for callee, times in runs(op).items())
            elif isinstance(op, hlo.FusionOp) and (dot := dot_of(op)):
                # In f32 operations: a register holds half as many f64, and twice as many narrow pairs.
                sources = [x.inputs[0] if isinstance(x, hlo.ConvertOp) else x for x in dot.inputs]
                width = max(2, *(x.shape.element.bytes for x in sources))
                total += 2 * dot.shape.size * depth_of(dot) * width / 4
        return total

    data = executable.memory.argument_bytes + executable.memory.output_bytes
    nearest = 2 ** max(20, data.bit_length() - 1)
    return max(flops(executable.module.entry) / peak_flops(), data / bandwidth(nearest))


if __name__ == "__main__":
    print(f"{peak_flops() / 1e9:.0f} GFLOP/s on {host().threads} threads, {peak_flops(1) / 1e9:.0f} on one")
    for size in (2**20, 2**23, 2**25, 2**28):
        print(f"{bandwidth(size) / 1e9:.0f} GB/s on {size >> 20} MiB")
