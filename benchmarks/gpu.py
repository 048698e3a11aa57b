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
from collections import Counter
from functools import partial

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
    """Bytes read and written in a second."""
    x, copy = jax.random.bits(jax.random.key(0), (size // 4,)), jax.jit(lambda x: ~x)
    copy(x).block_until_ready()
    return 2 * size / median_times([lambda: copy(x).block_until_ready()])[0]


def race(name, target, bandwidth):
    """Print a row without a limit, and for a training step one with. Give the first one's speed-up."""
    function, arguments = build(name, is_small=target == "cuda-sim")
    arguments = jax.device_put(arguments)
    traced = jax.jit(function, keep_unused=True).trace(*arguments)
    peer_compile_time, peer = timed(lambda: traced.lower().compile())
    want, sizes = [np.asarray(x) for x in jax.tree.leaves(peer(*arguments))], peer.memory_analysis()
    moved = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    text, leaves, speedups = hlo_text(traced), jax.tree.leaves(arguments), []
    for limit in [None, moved + sizes.temp_size_in_bytes // 4][: 1 + (name in TRAINING)]:
        compile_time, ours = timed(partial(xdsl_hlo.compile, text, target, limit))
        check(jax.tree.map(np.asarray, ours(*leaves)), want)
        actions = [partial(ours, *leaves), lambda: jax.block_until_ready(peer(*arguments))]
        our_time, peer_time = median_times(actions, rounds=3)
        speedups.append(peer_time / our_time)
        print(
            f"{'  in a quarter' if limit else name:20}{speedups[-1]:7.2f}x {our_time * 1e3:9.2f}"
            f" {peer_time * 1e3:9.2f} {moved / our_time / bandwidth:8.0%}"
            f" {ours.memory.temp_bytes / MIB:9.1f} {sizes.temp_size_in_bytes / MIB:8.1f}"
            f" {compile_time:10.2f} {peer_compile_time:6.2f}",
            flush=True,
        )
        del ours, actions
    return speedups[0]


def race_all(names, target):
    bandwidth = copy_speed(2**30 if target == "cuda" else MIB)
    print(f"{jax.devices()[0].device_kind}: a copy moves {bandwidth / 1e9:.0f} GB/s")
    print(f"{'':20}speed-up    run ms       XLA  of copy  temp MiB      XLA  compile s    XLA")
    speedups, failed = [], []
    for name in names:
        try:
            speedups.append(race(name, target, bandwidth))
        except (xdsl_hlo.HloError, ValueError, RuntimeError) as error:
            print(f"{name:20}FAILED {type(error).__name__}: {str(error)[:200]}")
            failed.append(name)
    print(
        f"failed: {', '.join(failed)}"
        if failed
        else f"geomean {statistics.geometric_mean(speedups):.2f}x XLA"
    )
    return bool(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--plan", action="store_true")
    mode.add_argument("--simulate", action="store_true")
    options = parser.parse_args()
    names = options.names or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    jax.config.update("jax_default_matmul_precision", "highest")
    if options.plan:
        print(f"{'':20} launches library calls  PTX KiB  temp MiB  peak MiB")
        for name in names:
            plan(name)
        return 0
    if not options.simulate and jax.default_backend() != "gpu":
        return (
            "JAX finds no GPU: pip install 'jax[cuda13]' on a machine with one, or use --plan or --simulate"
        )
    return race_all(names, "cuda-sim" if options.simulate else "cuda")


if __name__ == "__main__":
    sys.exit(main())
