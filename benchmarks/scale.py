"""How each pass's CPU time and memory grow with the number of instructions.

python benchmarks/scale.py [GRAPH...] [--sizes 10000 100000] [--only STEP...]

Each sequence of steps runs in a forked child, on a module that gives it work. Memory is the child's
highest resident size so far, the module included, less its size before the module was built. A machine's
speed drifts, so the small size runs just before and just after the large one, and its median counts.
A ratio is marked where it is over one and a half times that of the sizes.
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import NamedTuple

import scale_graphs as graphs
from scale_graphs import Layer
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

import xdsl_hlo
from xdsl_hlo.analysis.footprint import live_peak
from xdsl_hlo.analysis.memory import memory_with
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.writer import write
from xdsl_hlo.passes import simplify
from xdsl_hlo.passes.interop.functions import peak_bytes
from xdsl_hlo.universe import UNIVERSE

FORK = multiprocessing.get_context("fork")

# For each layer, the sequences of steps that start from it.
SEQUENCES = {
    Layer(graphs.plain): [
        "walk",
        "write-hlo read-hlo verify",
        "write-dialect read-dialect",
        "hlo-to-linalg hlo-func-scheduler hlo-func-rematerialization hlo-from-linalg",
        "hlo-cpu-pipeline",
        "hlo-gpu-pipeline",
    ],
    Layer(graphs.redundant): [*simplify.PASSES, "hlo-fusion-merger"],
    Layer(graphs.rare): ["hlo-batch-norm-expander", "hlo-expand", "hlo-lower-contractions"],
    Layer(graphs.normalized, rows=1024): [
        "hlo-dce hlo-tile",
        "hlo-library-calls",
        "hlo-fuse hlo-reserve-scratch hlo-fuse-rows",
    ],
    Layer(graphs.stencil, rows=1024): ["hlo-spell-out-short-dimensions", "hlo-dce hlo-alternate-buffers"],
    Layer(graphs.scanned): ["hlo-dce hlo-checkpoint-loops"],
    Layer(graphs.updating): [
        "hlo-add-special-case-copies hlo-remove-unnecessary-copies",
        "hlo-flatten-call-graph hlo-copy-insertion hlo-memory-scheduler hlo-update-schedule "
        "hlo-verify-live-ranges hlo-rematerialization hlo-assign-buffers hlo-verify-buffers hlo-descheduler",
    ],
    Layer(graphs.sharded): ["hlo-expand-shard-map hlo-verify-module-group hlo-schedule-module-group"],
}
# The share of the temporaries that rematerialization is asked to keep.
KEPT = 0.75
# On each side of the large size, the small one runs this often, or until it has taken this many seconds.
REPEATS, ENOUGH_SECONDS = 2, 0.5


class Cost(NamedTuple):
    seconds: float
    megabytes: float


Runner = Callable[[list[str]], list[Cost]]


def options_of(name: str, module: ModuleOp) -> dict[str, object]:
    if name == "hlo-rematerialization":
        inner = hlo.only_module(module)
        return {"memory_limit": memory_with(inner, int(KEPT * live_peak(inner))).peak_bytes}
    if name == "hlo-func-rematerialization":
        return {"memory_limit": int(KEPT * max(peak_bytes(op) for op in module.ops))}
    return {}


def actions(module: ModuleOp, steps: list[str]) -> Iterator[Callable[[], object]]:
    """Each step, made ready once the one before has run."""
    texts: list[str] = []
    others = {
        "write-hlo": lambda: texts.append(write(hlo.only_module(module))),
        "write-dialect": lambda: texts.append(str(module)),
        "read-hlo": lambda: xdsl_hlo.parse(texts[0]),
        "read-dialect": lambda: xdsl_hlo.parse(texts[0]),
        "verify": module.verify,
        # The least that a pass can do. Its ratio shows what the processor's caches add to linear work.
        "walk": lambda: [[c.instructions for c in hlo.only_module(module).top_level] for _ in range(4)],
    }
    for name in steps:
        if name in others:
            yield others[name]
        else:
            pass_ = UNIVERSE.all_passes[name]()(**options_of(name, module))
            yield lambda pass_=pass_: pass_.apply(Context(), module)


def highest_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def run(module: ModuleOp, steps: list[str], below: float) -> list[Cost]:
    gc.get_objects()  # Touching every object copies the parent's pages now, and not during the first step.
    start_size, costs = highest_megabytes(), []
    for action in actions(module, steps):
        start = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):  # rematerialization reports there
            action()
        costs.append(Cost(time.process_time() - start, below + highest_megabytes() - start_size))
    return costs


def serve(pipe: Connection, graph: str, layer: Layer, size: int) -> None:
    """Build a module, and run each sequence that arrives in a child with its own copy."""
    start_size = highest_megabytes()
    module = ModuleOp([graphs.build(graph, layer, size)])
    built = highest_megabytes() - start_size
    pipe.send("ready")
    while steps := pipe.recv():
        child = FORK.Process(target=lambda steps=steps: pipe.send(run(module, steps, built)))
        child.start()
        child.join()
        if child.exitcode:
            return


@contextlib.contextmanager
def runner(graph: str, layer: Layer, size: int) -> Iterator[Runner]:
    ours, theirs = FORK.Pipe()
    server = FORK.Process(target=serve, args=(theirs, graph, layer, size))
    server.start()
    theirs.close()

    def costs(steps: list[str]) -> list[Cost]:
        ours.send(steps)
        return ours.recv()

    try:
        ours.recv()
        yield costs
    finally:
        server.terminate()


def repeated(small: Runner, steps: list[str]) -> list[list[Cost]]:
    runs: list[list[Cost]] = []
    while len(runs) < REPEATS and sum(cost.seconds for costs in runs for cost in costs) < ENOUGH_SECONDS:
        runs.append(small(steps))
    return runs


def sequences_for(layer: Layer, wanted: list[str] | None) -> list[list[str]]:
    """The layer's sequences, each as far as its last wanted step."""
    sequences = [sequence.split() for sequence in SEQUENCES[layer]]
    for steps in sequences:
        while wanted and steps and steps[-1] not in wanted:
            steps.pop()
    return [steps for steps in sequences if steps]


def report(graph: str, layer: Layer, sequences: list[list[str]], small: int, large: int) -> None:
    def columns(before: float, after: float, digits: int) -> str:
        ratio = after / max(before, 1e-6)
        return f"{before:9.{digits}f}{after:9.{digits}f}{ratio:7.1f}{' !'[ratio > 1.5 * large / small]}"

    for steps in sequences:  # for the imports
        run(ModuleOp([graphs.build("wide", layer, 0)]), steps, 0)
    with runner(graph, layer, small) as few, runner(graph, layer, large) as many:
        for steps in sequences:
            before, after, again = repeated(few, steps), many(steps), repeated(few, steps)
            for name, cost, *costs in zip(steps, after, *before, *again):
                times, sizes = zip(map(statistics.median, zip(*costs)), cost)
                print(f"  {name:32}{columns(*times, 3)}{columns(*sizes, 0)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(graphs.GRAPHS))
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--only", nargs="+", metavar="STEP", help="these steps, and those that they need")
    options = parser.parse_args()
    gc.disable()  # as `compile` nearly does
    for graph in options.graphs or graphs.GRAPHS:
        print(f"{graph:34}{'seconds':>18}{'ratio':>7}{'MB':>19}{'ratio':>7}", flush=True)
        for layer in SEQUENCES:
            if sequences := sequences_for(layer, options.only):
                report(graph, layer, sequences, *options.sizes)


if __name__ == "__main__":
    main()
