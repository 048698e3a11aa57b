"""The tiling pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl_hlo.analysis.call_graph import CallGraph
from xdsl_hlo.analysis.memory import parse_bytes
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.dce import is_dead, remove_dead, remove_dead_computations
from xdsl_hlo.passes.tiling.graph import TileGraph
from xdsl_hlo.passes.tiling.loops import LoopAxes
from xdsl_hlo.passes.tiling.regions import Region, find_regions
from xdsl_hlo.passes.tiling.rewrite import build_loop
from xdsl_hlo.passes.tiling.sizes import choose_tiling

MAX_NESTING = 5
LONG_BODY = 300


@dataclass(frozen=True)
class Tile(HloPass):
    """Turns connected instructions that can run slice by slice into tile loops, then tiles their bodies.

    A loop's results are concatenated, or accumulated where its dimension is reduced. Without
    `budget` it tiles where the cost model says that caches and threads gain. With one, the arrays
    inside each loop take at most that many bytes where they can. With `recompute`, a loop computes
    an array again from much smaller ones, so that an earlier loop need not keep it.
    """

    name = "hlo-tile"
    budget: int | str | None = None
    recompute: bool = False
    threads: int | None = None

    def run(self, module: hlo.HloModuleOp) -> None:
        target, effects = Target.of(module), hlo.Effects(module)
        target = replace(target, threads=self.threads or target.threads)
        budget = None if self.budget is None else parse_bytes(self.budget)
        pending, seen = [(module.entry, target, budget, 0)], set[hlo.ComputationOp]()
        while pending:
            computation, target, budget, depth = pending.pop()
            if computation in seen or depth == MAX_NESTING:
                continue
            seen.add(computation)
            if budget or self.recompute or not depth or not _is_small_enough(computation, target):
                self._tile(computation, target, budget, effects)
            for op in computation.instructions:
                if isinstance(op, hlo.TileLoopOp):
                    threads = op.threads.data
                    inside = replace(target, threads=1) if threads > 1 else target
                    pending.append((op.body, inside, budget and budget // threads, depth + 1))
                elif isinstance(op, hlo.ControlFlow):
                    pending += [(callee, target, budget, depth) for callee in op.callees()]
        remove_dead_computations(module)
        keep_threads_outermost(module)

    def _tile(
        self, computation: hlo.ComputationOp, target: Target, budget: int | None, effects: hlo.Effects
    ) -> None:
        large = min(target.cache_bytes // 2, max(1, (budget or target.cache_bytes * 8) // 8))
        arrays = [leaf for op in computation.instructions for leaf in op.any_shape.leaves]
        has_loops = any(isinstance(op, hlo.WhileOp) for op in computation.instructions)
        if not has_loops and all(leaf.bytes < large for leaf in arrays):
            return
        remove_dead(computation, effects)
        graph = TileGraph(computation, effects, large, LoopAxes(effects, large))
        # Last first: what a later loop computes again, an earlier one need not give as a result.
        for region in reversed(find_regions(graph, self.recompute)):
            region.forget_erased()
            if not (results := _results(graph, region)):
                continue
            if (tiling := choose_tiling(graph, region, target, budget)).size < region.extent:
                for old, new in build_loop(graph, region, tiling, results).items():
                    old.result.replace_all_uses_with(new.result)
                _erase_unused([*region.axes, *results], graph, effects)
        _sort(computation, graph.before, effects)


def keep_threads_outermost(module: hlo.HloModuleOp) -> None:
    """A tile loop that has come to stand inside one with threads runs its tiles in turn."""
    graph = CallGraph(module)
    for computation, answers in graph.threaded().items():
        for op in graph.calls[computation] if True in answers else ():
            if isinstance(op, hlo.TileLoopOp):
                op.set(threads=1)


def _is_small_enough(body: hlo.ComputationOp, target: Target) -> bool:
    """Searching a long body takes longer than tiling it saves, once each of its arrays fits the cache."""
    ops = [op for op in body.instructions if isinstance(op, hlo.Elementwise | hlo.DotOp)]
    return len(ops) > LONG_BODY and all(op.shape.bytes <= target.cache_bytes for op in ops)


def _results(graph: TileGraph, region: Region) -> list[hlo.Instruction]:
    """The members that something outside the region reads."""
    escapes: dict[hlo.Instruction, bool] = {}

    def is_read_outside(op: hlo.Instruction) -> bool:
        if op not in escapes:
            outside = [user for user in op.users if user not in region.axes]
            escapes[op] = op.is_root or any(
                user not in graph.lazy or is_read_outside(user) for user in outside
            )
        return escapes[op]

    arrays = [
        x for op in region.axes for x in (op.users if isinstance(op.any_shape, hlo.TupleShape) else [op])
    ]
    return list(filter(is_read_outside, arrays))


def _erase_unused(candidates: Iterable[hlo.Instruction], graph: TileGraph, effects: hlo.Effects) -> None:
    pending, pinned = list(candidates), graph.pinned
    while pending:
        if (op := pending.pop()).parent and is_dead(op, effects) and op not in pinned:
            pending += op.inputs
            hlo.erase(op)


def _sort(
    computation: hlo.ComputationOp,
    before: Mapping[hlo.Instruction, Sequence[hlo.Instruction]],
    effects: hlo.Effects,
) -> None:
    """Move each new instruction ahead of its first user, and keep the order of side effects."""
    placed: dict[hlo.Instruction, None] = {}
    pending = computation.instructions[::-1]
    while pending:
        op = pending[-1]
        waits = [x for x in before.get(op, ()) if x.parent and (x in effects or op.after)] + op.inputs
        if op not in placed and (missing := [x for x in waits if x.parent and x not in placed]):
            pending += missing[::-1]
        else:
            placed[pending.pop()] = None
    computation.reorder(list(placed))
