"""The cheapest sequence of steps that fits a budget, among many simulations."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, product
from typing import NamedTuple

from xdsl_hlo.analysis.heap import Graph, Heap
from xdsl_hlo.passes.memory.eviction import Policy, Simulation, Timeline
from xdsl_hlo.passes.memory.recipes import Step, heap_of, without_needless

POLICIES = [
    Policy(1, 1, 0.5),
    Policy(0.5, 0.5, 0),
    Policy(0, 1, 1),
    Policy(1, 0.1, 0.5),
    Policy(0.5, 1, 2, siblings=False),
    Policy(2, 1, 0, siblings=False),
]
# A search for the cheapest plan stops after this much work, about a second's, or this many runs.
WORK = 1_000_000
RUNS = 100
# A search for any plan gives up sooner.
QUICK_WORK = 300_000
QUICK_RUNS = 24
TIGHTENINGS = 4

# The bytes that a heap takes, given a size that would be good enough.
Measure = Callable[[Heap, int | None], int]


class Fit(NamedTuple):
    steps: list[Step]
    size: int
    seconds: float


def cheapest_fit(
    graph: Graph, timelines: Sequence[Timeline], budget: int, measure: Measure, thorough: bool
) -> Fit | None:
    """The best plan that measures at most `budget`, or unless `thorough`, the first."""
    if graph.floor > budget:
        return None
    search = _Search(graph, budget, measure)
    most_work, most_runs = (WORK, RUNS) if thorough else (QUICK_WORK, QUICK_RUNS)
    for timeline, policy in islice(
        chain(((t, p) for p, t in product(POLICIES, timelines)), search.variations(timelines)), most_runs
    ):
        search.attempt(timeline, policy)
        if search.work > most_work or (search.best and (not thorough or search.is_free)):
            break
    return search.best


class _Search:
    def __init__(self, graph: Graph, budget: int, measure: Measure):
        self.graph, self.budget, self.measure = graph, budget, measure
        self.best: Fit | None = None
        self.winner: tuple[Timeline, Policy] | None = None
        self.is_free = False
        self.work = 0

    def attempt(self, timeline: Timeline, policy: Policy) -> None:
        """Simulate, and where the buffers then do not pack into the budget, aim lower."""
        graph, recipes, target = self.graph, timeline.recipes, self.budget
        for _ in range(TIGHTENINGS):
            simulation = Simulation(graph, timeline, target, policy)
            fits = simulation.run()
            self.work += simulation.work
            if not fits:
                return
            steps = without_needless(graph, recipes, simulation.steps, target)
            self.work += 30 * len(steps)
            seconds = recipes.total_seconds(steps)
            if self.best and seconds >= self.best.seconds:
                return
            heap = heap_of(graph, recipes, steps)
            if (size := self.measure(heap, self.budget)) <= self.budget:
                self.best, self.winner = Fit(steps, size, seconds), (timeline, policy)
                self.is_free = seconds <= sum(recipes.node_seconds) * 1.001
                return
            self.work += 100 * len(steps)
            target = min(target, heap.peak) - max(1, (size - self.budget) // 2)

    def variations(self, timelines: Sequence[Timeline]) -> Iterator[tuple[Timeline, Policy]]:
        """Random prices, by turns afresh and close to those of the best plan so far."""
        rng, values = random.Random(0), range(len(self.graph.sizes))
        while True:
            timeline, policy = rng.choice(timelines), rng.choice(POLICIES)
            spread = min(2, 8 / len(values) ** 0.5)
            yield timeline, policy._replace(bias=[rng.lognormvariate(0, spread) for _ in values])
            if self.winner:
                timeline, policy = self.winner
                bias = policy.bias or [1.0 for _ in values]
                yield timeline, policy._replace(bias=[b * rng.lognormvariate(0, spread / 2) for b in bias])
