"""How each pass's CPU time grows with the number of instructions.

python benchmarks/scale.py [GRAPH...] [--sizes 10000 100000] [--linalg]

The passes run one after another on one module, in about the compiler's order. A ratio is marked
where it is over one and a half times that of the sizes. The passes for module groups are left out.
"""

import argparse
import contextlib
import gc
import io
import time
from collections.abc import Callable, Iterator

from xdsl.context import Context

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.writer import write
from xdsl_hlo.passes import expand, fusion, simplify, tiling
from xdsl_hlo.universe import UNIVERSE

MATRIX = hlo.Shape(hlo.F32, (16, 16))
PASSES = [
    *expand.PASSES,
    *simplify.PASSES,
    *tiling.PASSES,
    *fusion.PASSES,
    "hlo-flatten-call-graph",
    "hlo-copy-insertion",
    "hlo-remove-unnecessary-copies",
    "hlo-add-special-case-copies",
    "hlo-memory-scheduler",
    "hlo-update-schedule",
    "hlo-verify-live-ranges",
    "hlo-rematerialization",
    "hlo-assign-buffers",
    "hlo-verify-buffers",
    "hlo-descheduler",
]
LINALG_PASSES = ["hlo-to-linalg", "hlo-func-scheduler", "hlo-func-rematerialization", "hlo-from-linalg"]
OPTIONS = {name: {"memory_limit": 2**16} for name in ("hlo-rematerialization", "hlo-func-rematerialization")}
# Below this many seconds, a ratio is noise.
MEASURABLE = 0.2


def layer(b: hlo.Builder, x: hlo.Instruction, w: hlo.Instruction) -> hlo.Instruction:
    """Four instructions that no simplifier removes."""
    return b(hlo.AddOp, b(hlo.TanhOp, b.dot(b.transpose(x, [1, 0]), w)), x)


def chain(b: hlo.Builder, size: int) -> hlo.Instruction:
    x, w = b.parameter(0, MATRIX), b.parameter(1, MATRIX)
    for _ in range(size // 4):
        x = layer(b, x, w)
    return x


def wide(b: hlo.Builder, size: int) -> list[hlo.Instruction]:
    """One array with very many readers, and as many parameters and results."""
    w = b.parameter(0, MATRIX)
    return [layer(b, b.parameter(number + 1, MATRIX), w) for number in range(size // 5)]


def computations(b: hlo.Builder, size: int) -> hlo.Instruction:
    """A call, a conditional and a loop, of 40 instructions together, over and over."""
    x, w, trips = b.parameter(0, MATRIX), b.parameter(1, MATRIX), b.parameter(2, hlo.Shape(hlo.S32))
    for _ in range(size // 40):
        x = b.conditional(trips, [layer, lambda b, x, w: b(hlo.AddOp, x, w)], b.call(layer, x, w), w)
        _, x, _ = b.while_loop(
            lambda b, i, *_: b.compare(i, "GT", b.constant(0, hlo.S32)),
            lambda b, i, x, w: [b(hlo.AddOp, i, b.constant(-1, hlo.S32)), layer(b, x, w), w],
            *(trips, x, w),
        )
    return x


GRAPHS = {graph.__name__: graph for graph in (chain, wide, computations)}


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    with contextlib.redirect_stderr(io.StringIO()):  # rematerialization reports there
        action(*arguments)
    return time.process_time() - start


def measure(graph: str, size: int, passes: list[str]) -> Iterator[tuple[str, float]]:
    b = hlo.Builder.new_module()
    b.finish(GRAPHS[graph](b, size))
    texts, modules = [], []
    yield "printing", seconds(lambda: texts.append(write(b.module)))
    yield "reading", seconds(lambda: modules.append(xdsl_hlo.parse(texts[0])))
    for name in passes:
        pass_ = UNIVERSE.all_passes[name]()(**OPTIONS.get(name, {}))
        yield name, seconds(pass_.apply, Context(), modules[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(GRAPHS))
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--linalg", action="store_true", help="the passes to and from linalg instead")
    options = parser.parse_args()
    (small, large), passes = options.sizes, LINALG_PASSES if options.linalg else PASSES
    gc.disable()  # as `compile` nearly does
    for graph in options.graphs or GRAPHS:
        print(f"{graph:34}{small:>9,}{large:>9,}{'ratio':>7}")
        before = dict(measure(graph, small, passes))
        for name, after in measure(graph, large, passes):
            ratio = after / max(before[name], 1e-6)
            mark = " !" * (ratio > 1.5 * large / small and after > MEASURABLE)
            print(f"  {name:32}{before[name]:8.2f}s{after:8.2f}s{ratio:7.1f}{mark}", flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
