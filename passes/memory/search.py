"""The cheapest sequence of steps that fits a budget, among many simulations."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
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
# The most work (a million is about a second's) and runs, to find the cheapest plan or to find any.
THOROUGH = (1_000_000, 100)
QUICK = (600_000, 24)
# A run is given up once its time is this many times that of the best plan so far.
HOPELESS = 1.4
# How many plans are measured before the search aims lower, and how often it does.
FINALISTS = 2
TIGHTENINGS = 5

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
    target, (work, runs) = budget, THOROUGH if thorough else QUICK
    for attempt in range(TIGHTENINGS):
        if graph.floor > target:
            break
        found = _Search(graph, timelines, target).run(work >> min(attempt, 2), runs, thorough)
        if not found:
            break
        for seconds in sorted(found)[:FINALISTS]:
            heap = heap_of(graph, timelines[0].recipes, found[seconds])
            if (size := measure(heap, budget)) <= budget:
                return Fit(found[seconds], size, seconds)
            # Fragmentation took the rest. Leave room for it, a little more each time.
            target = min(target, heap.peak - max(1, (size - budget) * (attempt + 1) // 3))
    return None


class _Search:
    def __init__(self, graph: Graph, timelines: Sequence[Timeline], target: int):
        self.graph, self.timelines, self.target = graph, timelines, target
        self.winner: tuple[Timeline, Policy] | None = None

    def run(self, work: int, runs: int, thorough: bool) -> dict[float, list[Step]]:
        """Sequences whose live bytes stay within the target, by their time."""
        graph, recipes = self.graph, self.timelines[0].recipes
        found: dict[float, list[Step]] = {}
        best, plain = math.inf, sum(recipes.node_seconds)
        for timeline, policy in islice(self._choices(), runs):
            simulation = Simulation(graph, timeline, self.target, policy)
            if simulation.run(most_seconds=best * HOPELESS, most_work=QUICK[0] + 500 * len(graph.nodes)):
                steps = without_needless(graph, recipes, simulation.steps, self.target)
                found[seconds := recipes.total_seconds(steps)] = steps
                work -= 30 * len(steps)
                if seconds < best:
                    best, self.winner = seconds, (timeline, policy)
            work -= simulation.work + len(graph.sizes)
            if work < 0 or (found and not thorough) or best <= plain * 1.001:
                break
        return found

    def _choices(self) -> Iterator[tuple[Timeline, Policy]]:
        """Each policy on each order, then random prices: by turns afresh and close to the best so far."""
        yield from ((timeline, policy) for policy in POLICIES for timeline in self.timelines)
        rng, values = random.Random(0), range(len(self.graph.sizes))
        spread = min(2, 8 / math.sqrt(len(values) + 1))
        while True:
            bias = [rng.lognormvariate(0, spread) for _ in values]
            yield rng.choice(self.timelines), rng.choice(POLICIES)._replace(bias=bias)
            if self.winner:
                timeline, policy = self.winner
                bias = [b * rng.lognormvariate(0, spread / 2) for b in policy.bias or [1.0] * len(values)]
                yield timeline, policy._replace(bias=bias)
