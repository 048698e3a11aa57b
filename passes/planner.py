"""Chooses among tile sizes, recomputation and loop checkpoints, so that a module fits and is fast.

The strategies are a fixed list for each module, and each has a fixed lowest peak. The limit only
decides the order in which they are tried, and all are tried before giving up. So a looser limit
never fails where a tighter one succeeds, and the lowest peak that an error reports can be had.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from xdsl_hlo.analysis.cost import seconds
from xdsl_hlo.analysis.memory import Memory, format_bytes
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import log
from xdsl_hlo.passes.fusion.alternate import AlternateBuffers
from xdsl_hlo.passes.fusion.fuse import Fuse
from xdsl_hlo.passes.fusion.library_calls import LibraryCalls
from xdsl_hlo.passes.fusion.pairs import SpellOutShortDimensions
from xdsl_hlo.passes.fusion.rows import FuseRows
from xdsl_hlo.passes.fusion.scratch import ReserveScratch
from xdsl_hlo.passes.fusion.windows import LowerContractions
from xdsl_hlo.passes.memory.pipeline import describe_peak, floor_bytes, plan_memory
from xdsl_hlo.passes.simplify.cse import Cse
from xdsl_hlo.passes.simplify.trip_counts import NoteTripCounts
from xdsl_hlo.passes.tiling.checkpoint import MAX_LEVELS, CheckpointLoops, least_bytes
from xdsl_hlo.passes.tiling.tile import Tile

# The search ends this many plans after the first that fits, or at one this close to the time without a limit.
MORE_PLANS = 2
GOOD_ENOUGH = 1.15
SMALLEST_BUDGET = 4096


class Strategy(NamedTuple):
    levels: int = 0  # of loop checkpoints
    tiled: bool = True
    budget: int | None = None  # for the arrays inside each tile loop
    recompute: bool = False  # large arrays, instead of passing them between tile loops
    alone: bool = False  # on one thread, which needs one kernel's scratch and one tile's memory

    def asks_as_much_as(self, other: Strategy) -> bool:
        smaller = (self.budget or math.inf) <= (other.budget or math.inf)
        return other.tiled and smaller and (self.levels, self.alone) == (other.levels, other.alone)


class Plan(NamedTuple):
    module: hlo.HloModuleOp
    memory: Memory
    seconds: float


def plan(module: hlo.HloModuleOp, limit: int | None) -> None:
    """Tile, fuse, schedule and assign buffers. Raises MemoryLimitError if nothing fits the limit."""
    log.info("tiling, fusing and assigning buffers")
    if limit is None:
        _tile(module, Strategy())
        plan_memory(_fused(module))
    else:
        module.become(_Search(module, limit).best())


def _tile(module: hlo.HloModuleOp, strategy: Strategy) -> None:
    if strategy.alone:
        replace(Target.of(module), threads=1).write(module)
    if strategy.tiled:
        Tile(strategy.budget, strategy.recompute).run(module)


def _fused(module: hlo.HloModuleOp) -> hlo.HloModuleOp:
    if any(isinstance(op, hlo.TileLoopOp) for op in module.walk()):
        Cse().run(module)
    on_gpu = (
        AlternateBuffers(),
        NoteTripCounts(),
        LibraryCalls(),
        LowerContractions(),
        SpellOutShortDimensions(),
        Fuse(),
        FuseRows(),
    )
    for step in on_gpu if Target.of(module).sm else (Fuse(),):
        step.run(module)
    ReserveScratch().run(module)
    return module


class _Search:
    def __init__(self, module: hlo.HloModuleOp, limit: int):
        self.module, self.limit = module, limit
        self.checkpointed = {0: module}  # by the number of levels
        self.fitting: list[Plan] = []
        self.misses: list[Plan] = []
        self.hopeless: list[tuple[int, hlo.HloModuleOp]] = []  # with their floors

    def best(self) -> hlo.HloModuleOp:
        fastest = self.module.clone()
        _tile(fastest, Strategy())
        outline = _outline(fastest)
        free = self._planned(_fused(fastest).clone(), None)
        if free.memory.peak_bytes <= self.limit:
            return free.module
        since_a_fit = 0
        for candidate in self._candidates(free.memory, {outline: fastest}):
            self._try(candidate)
            since_a_fit += bool(self.fitting)
            quickest = min((plan.seconds for plan in self.fitting), default=math.inf)
            if since_a_fit > MORE_PLANS or quickest <= GOOD_ENOUGH * free.seconds:
                break
        if not self.fitting:
            raise self._error(free)
        return min(self.fitting, key=lambda plan: plan.seconds).module

    def _candidates(self, free: Memory, ready: dict[Hashable, hlo.HloModuleOp]) -> Iterator[hlo.HloModuleOp]:
        """Each different module that the strategies give, fused, the most promising first."""
        seen: set[Hashable] = set()
        strategies = self._strategies(free)
        for number in range(1, len(strategies) + 1):
            log.info("fitting %s: plan %d of at most %d", format_bytes(self.limit), number, len(strategies))
            strategy = strategies[number - 1]
            module = self._with_checkpoints(strategy.levels).clone()
            _tile(module, strategy)
            if (outline := _outline(module)) not in seen:
                seen.add(outline)
                yield ready.get(outline) or _fused(module)
            if not self.fitting and strategy.tiled and strategy.recompute:
                # What asks less than a strategy that missed can wait until the end.
                strategies[number:] = sorted(strategies[number:], key=strategy.asks_as_much_as)

    def _with_checkpoints(self, levels: int) -> hlo.HloModuleOp:
        if levels not in self.checkpointed:
            self.checkpointed[levels] = self.module.clone()
            CheckpointLoops(levels=levels).run(self.checkpointed[levels])
        return self.checkpointed[levels]

    def _strategies(self, free: Memory) -> list[Strategy]:
        room = max(1, self.limit - (free.peak_bytes - free.temp_bytes))
        stacks = {least_bytes(self.module, levels): levels for levels in reversed(range(MAX_LEVELS + 1))}
        top = free.temp_bytes.bit_length()
        budgets = [
            2**power
            for power in (*range(top - 1, top - 7, -1), *range(top - 8, 0, -3))
            if 2**power >= SMALLEST_BUDGET
        ]

        def promise(strategy: Strategy) -> float:
            """The budgets just under the room come first, then no budget."""
            if strategy.budget is None:
                return 1.5 - 0.1 * strategy.recompute if strategy.tiled else 0.9
            halvings = math.log2(room / strategy.budget)
            return (halvings if halvings >= 0 else 1.6 - halvings) - 0.1 * strategy.recompute

        tilings = [
            Strategy(0, True, *choice) for choice in itertools.product([None, *budgets], (True, False))
        ]
        tilings = sorted([*tilings, Strategy(tiled=False)], key=promise)
        order = sorted(stacks, key=lambda size: (size > room, stacks[size]))
        strategies = [tiling._replace(levels=stacks[size]) for size in order for tiling in tilings]
        if (target := Target.of(self.module)).threads > 1 and not target.sm:
            finest = Strategy(
                max(stacks.values()), budget=min(budgets, default=None), recompute=True, alone=True
            )
            strategies += [finest, finest._replace(tiled=False)]
        return strategies

    def _try(self, module: hlo.HloModuleOp) -> None:
        if (floor := floor_bytes(module)) > self.limit:
            self.hopeless.append((floor, module))
        else:
            plan = self._planned(module, self.limit)
            (self.fitting if plan.memory.peak_bytes <= self.limit else self.misses).append(plan)

    def _planned(self, module: hlo.HloModuleOp, limit: int | None) -> Plan:
        return Plan(module, plan_memory(module, limit), seconds(module))

    def _error(self, free: Plan) -> hlo.MemoryLimitError:
        log.info("nothing fits %s; finding the lowest peak", format_bytes(self.limit))
        lowest = min([free, *self.misses], key=lambda plan: plan.memory.peak_bytes)
        for floor, module in sorted(self.hopeless, key=lambda item: item[0]):
            if floor < lowest.memory.peak_bytes:
                lowest = min(lowest, self._planned(module, 0), key=lambda plan: plan.memory.peak_bytes)
        peak = lowest.memory.peak_bytes
        return hlo.MemoryLimitError(
            f"@{self.module.id} does not fit in {format_bytes(self.limit)}. The lowest peak found is "
            f"{format_bytes(peak)} ({peak} bytes), with these alive:\n{describe_peak(lowest.module)}",
            peak,
        )


def _outline(module: hlo.HloModuleOp) -> Hashable:
    """The same for strategies that have come to the same module."""
    return Target.of(module), *(
        (type(op), op.any_shape, op.threads.data if isinstance(op, hlo.TileLoopOp) else 0)
        for computation in module.computations(hlo.Role.SEQUENTIAL)
        for op in computation.instructions
    )
