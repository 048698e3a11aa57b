#!/usr/bin/env python3
"""Check and race the workloads against XLA on a GPU, at sizes that fill an H100.

    gpu.py [NAME...]             needs the extra [cuda], and JAX with its CUDA plugin
    gpu.py --plan [NAME...]      only compiles, for sm_90, and needs no GPU
    gpu.py --simulate [NAME...]  the same steps as a race, at small sizes on cuda-sim; its times mean nothing

Both sides multiply in full f32, and read their arguments from the GPU and leave their results there.
The training steps run again in a quarter of XLA's temporaries. "Of copy" is the speed at which a
workload gets through its arguments and results, as a share of the speed of a plain copy.
"""

import argparse
import os
import statistics
import sys
from collections import Counter, namedtuple
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

# Otherwise XLA takes three quarters of the GPU for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
from race import MIB, check, median_times, timed
from workloads import TRAINING, WORKLOADS

import xdsl_hlo
from xdsl_hlo.analysis.memory import memory_of
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Launch, LibraryCall, all_steps
from xdsl_hlo.lowering.gpu.program import emit_program
from xdsl_hlo.lowering.gpu.ptx import ptx_of
from xdsl_hlo.passes.pipelines import GpuPipeline

jax.config.update("jax_default_matmul_precision", "highest")

Row = namedtuple("Row", "moved time peer_time temp peer_temp compile_time peer_compile_time")

# For each training step, its options at full size and for the simulator.
OPTIONS = {
    "gpt_train": (
        {"layers": 6, "batch": 16, "length": 1024, "width": 768, "heads": 12, "vocab": 8192},
        {"layers": 4, "batch": 4, "length": 64, "width": 32, "heads": 2, "vocab": 50},
    ),
    "mlp_train": ({"layers": 16, "batch": 32768, "width": 1024}, {"layers": 16, "batch": 256, "width": 32}),
    "resnet_train": (
        {"blocks": 6, "batch": 64, "side": 64, "channels": 128},
        {"blocks": 6, "batch": 4, "side": 16, "channels": 8},
    ),
    "lstm_train": ({"steps": 128, "batch": 1024, "width": 512}, {"steps": 64, "batch": 8, "width": 16}),
}
# For the others, what each size among their arguments becomes.
SIZES = {
    "attention": ({1: 2, 2048: 4096, 4: 16}, {2048: 128}),
    "matmul": ({1024: 8192}, {1024: 256}),
    "softmax": ({4096: 131072}, {4096: 64}),
    "layer_norm_grad": ({4096: 65536}, {4096: 64}),
    "adam": ({384: 1536}, {384: 16}),
    "heat_stencil": ({512: 8192}, {512: 48}),
    "nbody": ({2048: 32768}, {2048: 64}),
    "kernel_regression": ({4096: 32768, 8192: 32768}, {4096: 64, 8192: 128}),
    "ode_scan": ({64: 1024}, {}),
    "graph_messages": ({200_000: 2_000_000, 64: 256}, {200_000: 3000, 64: 4}),
    "monte_carlo": ({}, {}),
    "sort_rows": ({256: 16384}, {256: 4}),
}
SIMULATIONS = (32, 1)  # of monte_carlo, whose size is not in its arguments
COPIES = 20


def resized(array, sizes, rng):
    """Another array whose elements are drawn from this one's."""
    shape = [sizes.get(size, size) for size in array.shape]
    return array.ravel()[rng.integers(0, array.size, shape, np.int32)]


def build(name, is_small):
    if name in OPTIONS:
        return WORKLOADS[name](**OPTIONS[name][is_small])
    (function, arguments), rng = WORKLOADS[name](), np.random.default_rng(0)
    if name == "monte_carlo":
        return jax.vmap(function), (rng.integers(0, 2**32, (SIMULATIONS[is_small], 2), np.uint32),)
    return function, jax.tree.map(partial(resized, sizes=SIZES[name][is_small], rng=rng), arguments)


def hlo_text(traced):
    """JAX's text for the CPU has no calls to kernels that only XLA has."""
    return traced.lower(lowering_platforms=("cpu",)).compiler_ir("hlo").as_hlo_text(True)


def plan(name):
    function, arguments = build(name, is_small=False)
    module = hlo.only_module(xdsl_hlo.parse(hlo_text(jax.jit(function, keep_unused=True).trace(*arguments))))
    GpuPipeline(arch="sm_90").run(module)
    program, memory = emit_program(module), memory_of(module)
    counts = Counter(map(type, all_steps(program.steps)))
    print(
        f"{name:20}{counts[Launch]:9}{counts[LibraryCall]:14}{len(ptx_of(program)) / 1024:9.0f}"
        f"{memory.temp_bytes / MIB:10.0f}{memory.peak_bytes / MIB:10.0f}"
    )


def copy_speed(size):
    """Bytes read and written in a second, over enough passes to hide the cost of a call."""
    x, copy = jax.random.bits(jax.random.key(0), (size // 4,)), jax.jit(lambda x: ~x, donate_argnums=0)

    def copies():
        nonlocal x
        for _ in range(COPIES):
            x = copy(x)
        x.block_until_ready()

    copies()
    return 2 * size * COPIES / median_times([copies])[0]


def race(name, target, gpu_lock):
    """A row without a limit, and for a training step one with. XLA tunes on the GPU, so it compiles alone."""
    function, arguments = build(name, is_small=target == "cuda-sim")
    traced = jax.jit(function, keep_unused=True).trace(*arguments)
    text, lowered = hlo_text(traced), traced.lower()
    with gpu_lock:
        peer_compile_time, peer = timed(lowered.compile)
    sizes = peer.memory_analysis()
    moved = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    limits = [None, moved + sizes.temp_size_in_bytes // 4][: 1 + (name in TRAINING)]
    compiled = [timed(partial(xdsl_hlo.compile, text, target, limit)) for limit in limits]
    with gpu_lock:
        arguments = jax.device_put(arguments)
        leaves = [compiled[0][1].to_device(leaf) for leaf in jax.tree.leaves(arguments)]
        actions = [partial(ours, *leaves) for _, ours in compiled]
        actions.append(lambda: jax.block_until_ready(peer(*arguments)))
        *results, want = [list(map(np.asarray, jax.tree.leaves(action()))) for action in actions]
        *times, peer_time = median_times(actions, rounds=3)
    for got in results:
        check(got, want)
    return [
        Row(
            moved,
            time,
            peer_time,
            ours.memory.temp_bytes,
            sizes.temp_size_in_bytes,
            seconds,
            peer_compile_time,
        )
        for time, (seconds, ours) in zip(times, compiled)
    ]


def show(name, row, bandwidth):
    print(
        f"{name:20}{row.peer_time / row.time:7.2f}x {row.time * 1e3:9.2f} {row.peer_time * 1e3:9.2f}"
        f" {row.moved / row.time / bandwidth:8.0%} {row.temp / MIB:9.1f} {row.peer_temp / MIB:8.1f}"
        f" {row.compile_time:10.2f} {row.peer_compile_time:6.2f}",
        flush=True,
    )


def race_all(names, target, jobs):
    """Each workload has a process, which gives the GPU's memory back when it ends."""
    context, speedups, failed = get_context("spawn"), [], []
    with context.Manager() as manager, ProcessPoolExecutor(jobs, context, max_tasks_per_child=1) as pool:
        gpu_lock = manager.Lock()
        races = [pool.submit(race, name, target, gpu_lock) for name in names]
        with gpu_lock:
            bandwidth = copy_speed(2**30 if target == "cuda" else MIB)
        print(f"{jax.devices()[0].device_kind}: a copy moves {bandwidth / 1e9:.0f} GB/s")
        print(f"{'':20}speed-up    run ms       XLA  of copy  temp MiB      XLA  compile s    XLA")
        for name, pending in zip(names, races):
            try:
                rows = pending.result()
            except (xdsl_hlo.HloError, ValueError, RuntimeError) as error:
                print(f"{name:20}FAILED {type(error).__name__}: {str(error)[:200]}")
                failed.append(name)
                continue
            for label, row in zip((name, "  in a quarter"), rows):
                show(label, row, bandwidth)
            speedups.append(rows[0].peer_time / rows[0].time)
    print(
        f"failed: {', '.join(failed)}"
        if failed
        else f"geomean {statistics.geometric_mean(speedups):.2f}x XLA"
    )
    return bool(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--jobs", type=int, default=2, help="workloads that get ready at once; one is timed")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--plan", action="store_true")
    mode.add_argument("--simulate", action="store_true")
    options = parser.parse_args()
    names = options.names or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    if options.plan:
        print(f"{'':20} launches library calls  PTX KiB  temp MiB  peak MiB")
        for name in names:
            plan(name)
        return 0
    if not options.simulate and jax.default_backend() != "gpu":
        return (
            "JAX finds no GPU: pip install 'jax[cuda13]' on a machine with one, or use --plan or --simulate"
        )
    return race_all(names, "cuda-sim" if options.simulate else "cuda", options.jobs)


if __name__ == "__main__":
    sys.exit(main())
