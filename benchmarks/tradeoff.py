"""Plots time against temporary memory for the training steps: ours under limits, and XLA's.

python benchmarks/tradeoff.py docs/tradeoff.svg
"""

import sys

import jax
import matplotlib.pyplot as plt
from race import MIB, SCHEDULERS, check, median_times
from workloads import TRAINING, WORKLOADS

import xdsl_hlo

SHRINKS = (2, 4, 6, 10, 20, 40)


def xla_points(function, arguments):
    """(MiB, ms) under each of XLA's schedulers."""
    lowered, on_device = jax.jit(function).lower(*arguments), jax.device_put(arguments)
    peers = [lowered.compile(options) for options in SCHEDULERS]
    times = median_times([lambda p=p: jax.block_until_ready(p(*on_device)) for p in peers])
    return [(p.memory_analysis().temp_size_in_bytes / MIB, t * 1e3) for p, t in zip(peers, times)]


def our_points(function, arguments, xla_mib):
    text, flat = jax.jit(function).lower(*arguments).as_text("hlo"), jax.tree.leaves(arguments)
    executables = [xdsl_hlo.compile(text)]
    for shrink in SHRINKS:
        memory, temp = executables[-1].memory, int(xla_mib * MIB / shrink)
        try:
            if temp < memory.temp_bytes:
                executables.append(
                    xdsl_hlo.compile(text, memory_limit=memory.peak_bytes - memory.temp_bytes + temp)
                )
        except xdsl_hlo.MemoryLimitError:
            break
    want = jax.tree.leaves(jax.jit(function)(*arguments))
    for executable in executables:
        check(executable(*flat), want)
    times = median_times([lambda e=e: e(*flat) for e in executables])
    return [(e.memory.temp_bytes / MIB, t * 1e3) for e, t in zip(executables, times)]


def main(path):
    figure, plots = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    for name, plot in zip(TRAINING, plots.flat):
        plain, by_hand = (
            xla_points(*WORKLOADS[name](**options)) for options in ({}, {"wrap": jax.checkpoint})
        )
        series = {
            "xdsl-hlo": our_points(*WORKLOADS[name](), min(plain)[0]),
            "XLA": plain,
            "XLA with jax.checkpoint": by_hand,
        }
        for (label, points), style in zip(series.items(), ("o-", "s", "^")):
            plot.plot(*zip(*points), style, label=label)
            print(f"{name:14}{label:26}", "  ".join(f"{mib:.1f} MiB {ms:.0f} ms" for mib, ms in points))
        plot.set(title=name, xscale="log", xlabel="temporary memory, MiB", ylabel="time, ms", ylim=(0, None))
        plot.xaxis.set_major_formatter("{x:g}")
    figure.legend(*plots[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    plt.rcParams["svg.fonttype"] = "none"
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
