"""Rematerialization of a whole module: how a budget is shared between callers and callees."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl_hlo.analysis.cost import Roofline, runs
from xdsl_hlo.analysis.dataflow import Dataflow
from xdsl_hlo.analysis.footprint import Footprints, footprints, live_peak, scheduled_orders
from xdsl_hlo.analysis.heap import Graph, Heap
from xdsl_hlo.analysis.memory import memory_with, parse_bytes
from xdsl_hlo.analysis.slots import ALIGNMENT, is_threaded, workspace
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.fusion.scratch import ReserveScratch
from xdsl_hlo.passes.memory.cloning import Cloner
from xdsl_hlo.passes.memory.eviction import Simulation, Timeline
from xdsl_hlo.passes.memory.orders import Order
from xdsl_hlo.passes.memory.recipes import Step
from xdsl_hlo.passes.memory.search import POLICIES, QUICK, Measure, cheapest_fit

# The search for the lowest peak stops when it knows it this closely.
PRECISION = 0.02

Computation = hlo.ComputationOp


class Plan(NamedTuple):
    """The steps of one computation, and plans for its callees."""

    steps: list[Step]
    size: int
    added_seconds: float
    callees: Mapping[Computation, "Plan"]


class Rematerializer:
    """Finds plans that start from any of the given orders, and writes one into the module."""

    def __init__(
        self,
        module: hlo.HloModuleOp,
        prints: Footprints,
        orders: Mapping[Computation, Sequence[Order]],
        measure: Measure,
    ):
        self.module, self.prints, self.orders, self.measure = module, prints, orders, measure
        self._effects, self._roofline = hlo.Effects(module), Roofline.of(module)
        self._cloners: dict[Computation, tuple[Cloner, list[Timeline]]] = {}
        self._fits: dict[tuple[Computation, int, bool], Plan | None] = {}
        self._plain: dict[Computation, Plan] = {}
        for computation, footprint in prints.items():
            callees = {c: self._plain[c] for found in footprint.calls.values() for c in found}
            graph = self._graph(computation, callees)
            order = min(orders[computation], key=lambda order: Heap(graph, order).peak)
            steps = [Step(number, graph.nodes[number].defines) for number in order]
            self._plain[computation] = Plan(steps, measure(Heap(graph, order), None), 0.0, callees)

    def fit(self, budget: int) -> Plan | None:
        """The fastest plan found whose temporaries take at most `budget` bytes."""
        return self._fit(self.module.entry, budget, thorough=True)

    def descend_to(self, budget: float) -> Plan:
        """The first plan that fits, or else the last, in a bisection that is the same for every budget."""
        entry = self.module.entry
        plan, missed = self._plain[entry], max(ALIGNMENT, self._floor()) - 1
        while plan.size > budget and plan.size - missed > max(ALIGNMENT, PRECISION * plan.size):
            probe = max(missed + 1, math.isqrt(plan.size * missed))
            if smaller := self._fit(entry, probe, thorough=False):
                plan = smaller
            else:
                missed = probe
        return plan

    def write(self, plan: Plan) -> None:
        """Rewrite the module and its schedule. That ends this object's use."""
        plans, pending = {self.module.entry: plan}, [plan]
        while pending:
            for callee, inner in pending.pop().callees.items():
                if callee not in plans or inner.size < plans[callee].size:
                    plans[callee] = inner
                    pending.append(inner)
        for computation, footprint in self.prints.items():
            steps = plans[computation].steps
            if steps is self._plain[computation].steps:
                computation.reorder(footprint.sequence([step.node for step in steps]))
            else:
                self._cloner(computation)[0].write(steps)
        hlo.write_schedule(self.module)
        if self.module.target and any(cloner.parts for cloner, _ in self._cloners.values()):
            ReserveScratch().run(self.module)  # a kernel that lost results may have more threads

    def _floor(self) -> int:
        """What the largest op needs by itself."""
        floors: dict[Computation, int] = {}
        for computation, footprint in self.prints.items():
            floors[computation] = footprint.with_callees(floors).floor
        return floors[self.module.entry]

    def _graph(self, computation: Computation, callees: Mapping[Computation, Plan]) -> Graph:
        return self.prints[computation].with_callees({callee: plan.size for callee, plan in callees.items()})

    def _cloner(self, computation: Computation) -> tuple[Cloner, list[Timeline]]:
        if computation not in self._cloners:
            footprint = self.prints[computation]
            cloner = Cloner(footprint, self._effects, self._roofline)
            timelines = [
                Timeline(footprint.graph, cloner.recipes, order) for order in self.orders[computation]
            ]
            self._cloners[computation] = cloner, timelines
        return self._cloners[computation]

    def _fit(self, computation: Computation, budget: int, thorough: bool) -> Plan | None:
        if self._plain[computation].size <= budget:
            return self._plain[computation]
        if (key := (computation, budget, thorough)) not in self._fits:
            plans: list[Plan] = []
            for callees in self._callee_choices(computation, budget, thorough):
                graph, (cloner, timelines) = self._graph(computation, callees), self._cloner(computation)
                if fit := cheapest_fit(graph, timelines, budget, self.measure, thorough):
                    added = (
                        fit.seconds
                        - sum(cloner.recipes.node_seconds)
                        + self._added_inside(computation, callees)
                    )
                    plans.append(Plan(fit.steps, fit.size, added, callees))
                    if not thorough:
                        break
            self._fits[key] = min(plans, key=lambda plan: plan.added_seconds, default=None)
        return self._fits[key]

    def _added_inside(self, computation: Computation, callees: Mapping[Computation, Plan]) -> float:
        calls = [op for op in self.prints[computation].ops if isinstance(op, hlo.ControlFlow)]
        return sum(times * callees[c].added_seconds for op in calls for c, times in runs(op).items())

    def _callee_choices(
        self, computation: Computation, budget: int, thorough: bool
    ) -> Iterator[Mapping[Computation, Plan]]:
        """Callees get what the caller cannot use, or else give way so that the caller need not."""
        footprint, plain = self.prints[computation], self._plain[computation].callees
        graph, timeline = self._graph(computation, plain), self._cloner(computation)[1][0]
        calls = [number for number in footprint.calls if graph.nodes[number].workspace]
        if not calls:
            yield plain
            return
        simulation = Simulation(graph, timeline, budget, POLICIES[0])
        simulation.run(excused=set(calls), most_work=QUICK[0])
        first = self._squeezed(computation, simulation.crowding, budget, thorough)
        yield first
        profile = Heap(graph, timeline.order).profile
        beside = {n: profile[timeline.position[n]] - graph.nodes[n].workspace for n in calls}
        second = self._squeezed(computation, beside, budget, thorough)
        if any(second[callee].size < plan.size for callee, plan in first.items()):
            yield {callee: min(plan, second[callee], key=lambda p: p.size) for callee, plan in first.items()}

    def _squeezed(
        self, computation: Computation, beside: Mapping[int, int], budget: int, thorough: bool
    ) -> dict[Computation, Plan]:
        """Plans for the callees that leave room for the bytes that are live beside each call."""
        footprint, callees = self.prints[computation], dict(self._plain[computation].callees)
        for number, live in beside.items():
            op = footprint.ops[number]
            room = (budget - live - workspace(op)) // (op.threads.data if is_threaded(op) else 1)
            for callee in footprint.calls[number]:
                if 0 <= room < callees[callee].size:
                    callees[callee] = self._fit(callee, room, thorough) or callees[callee]
        return callees


def rematerialize(module: hlo.HloModuleOp, limit: int) -> tuple[int, int]:
    """Bring a scheduled module's peak of live bytes down to the limit, or as far as it goes.

    Gives the peak before and after.
    """
    prints = footprints(Dataflow(module))
    orders = {computation: [order] for computation, order in scheduled_orders(module, prints).items()}
    planner = Rematerializer(module, prints, orders, lambda heap, _: heap.peak)
    fixed = memory_with(module, 0).peak_bytes
    before = fixed + planner.descend_to(math.inf).size
    if before > limit:
        planner.write(planner.fit(limit - fixed) or planner.descend_to(limit - fixed))
    return before, fixed + live_peak(module)


@dataclass(frozen=True)
class Rematerialization(HloPass):
    """Recomputes values, in loops and calls too, until the live bytes fit `memory-limit`.

    The limit is bytes or text such as "40MiB", and counts arguments, constants and outputs. The pass
    needs a schedule and updates it. It reports the peak on standard error, and warns if it misses.
    """

    name = "hlo-rematerialization"
    memory_limit: int | str

    def run(self, module: hlo.HloModuleOp) -> None:
        limit = parse_bytes(self.memory_limit)
        before, after = rematerialize(module, limit)
        print(f"{self.name}: the peak of @{module.id} went from {before} to {after} bytes", file=sys.stderr)
        if after > limit:
            print(f"warning: @{module.id} misses the memory limit of {limit} bytes", file=sys.stderr)
