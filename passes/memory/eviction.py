"""Choosing what to recompute, by running a plain graph in a cache that knows the future.

Nodes run in their given order. When memory is full, the value that is cheapest to lose is evicted,
and when a missing value is needed, the whole chain that leads to it runs again. That replay evicts
in its turn, so checkpoints appear at as many levels as the budget calls for.

A value's price is its own time, plus that of the missing values before and after it, whose replays
its loss would lengthen. That spaces checkpoints evenly, as in Dynamic Tensor Rematerialization.
"""

import heapq
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from xdsl_hlo.analysis.heap import Graph
from xdsl_hlo.passes.memory.recipes import Recipes, Step

# A dead value is worth keeping while something this many nodes downstream is still to be read.
HORIZON_DEPTH = 3


class Policy(NamedTuple):
    """The value with the lowest price / (bytes * distance to its next use ** `patience`) goes first."""

    patience: float
    # The weight in the price of missing neighbours that have to be recomputed anyway.
    neighbours: float
    # The weight of a dead value's price, which counts only if its products are evicted later.
    speculation: float
    # Whether a replayed node also gives its other missing results.
    siblings: bool = True
    # A factor on each value's price, for random restarts.
    bias: Sequence[float] = ()


class Timeline:
    """When each value is read and overwritten in one order of the nodes."""

    def __init__(self, graph: Graph, recipes: Recipes, order: Sequence[int]):
        self.recipes, self.order = recipes, order
        self.position = {number: time for time, number in enumerate(order)}
        self.uses = [sorted(map(self.position.__getitem__, readers)) for readers in graph.readers]
        for value in graph.outputs:
            self.uses[value].append(len(order))
        self.last_use = [uses[-1] if uses else -1 for uses in self.uses]
        # Before copy insertion a value may be read after its update, which then will not be in place.
        self.overwrites: dict[int, int] = {}
        self.overwritten_at: dict[int, int] = {}
        for result, value in recipes.overwrites.items():
            if self.last_use[value] <= (time := self.position[recipes.producers[result]]):
                self.overwrites[result], self.overwritten_at[value] = value, time
        self.horizon = self.last_use
        for _ in range(HORIZON_DEPTH):
            known = self.horizon
            self.horizon = [max([t, *(known[p] for p in found)]) for t, found in zip(known, recipes.products)]
        self.expiring: list[list[int]] = [[] for _ in range(len(order) + 2)]
        for value, time in enumerate(self.horizon):
            self.expiring[time + 1].append(value)


class Simulation:
    """One run under a budget. `work` counts its effort, so that searches end at the same point each time."""

    def __init__(self, graph: Graph, timeline: Timeline, budget: int, policy: Policy):
        self.graph, self.timeline, self.budget, self.policy = graph, timeline, budget, policy
        self.recipes, self.sizes = timeline.recipes, graph.sizes
        count = len(self.sizes)
        self.resident = [value not in self.recipes.producers for value in range(count)]
        self.uses_done = [0] * count
        # A value is owed if it will have to be recomputed, and wanted by each owed value made from it.
        self.owed, self.wanted = [False] * count, [0] * count
        self.awaited = [0] * count  # by the steps of the replay in progress
        # Candidates for eviction, under keys that are rarely above their true scores.
        self.queue: list[tuple[float, int]] = []
        self.keys: dict[int, float] = {}
        self.stuck: set[int] = set()
        self.snatched: set[int] = set()
        self.now = self.used = self.work = 0
        self.steps: list[Step] = []
        # For each node that was let off the budget, the most bytes that were live beside its workspace.
        self.crowding: dict[int, int] = {}

    def run(
        self, excused: Collection[int] = (), most_seconds: float = math.inf, most_work: float = math.inf
    ) -> bool:
        """Whether every node, apart from the excused ones, ran within the budget."""
        seconds = 0.0
        for now, number in enumerate(self.timeline.order):
            self.now = now
            self.snatched.clear()
            self._offer(self.timeline.expiring[self.now])
            pending: list[Step] = []
            self._push(pending, [Step(number, self.graph.nodes[number].defines)])
            while pending:
                reads = self.recipes.reads(pending[-1])
                if missing := [value for value in reads if not self.resident[value]]:
                    self._push(pending, self._replay(missing))
                    continue
                step = pending.pop()
                seconds += self.recipes.step_seconds(step)
                if seconds > most_seconds or self.work > most_work:
                    return False
                for value in reads:
                    self.awaited[value] -= 1
                if not self._execute(step, is_replay=bool(pending)):
                    if step.node not in excused:
                        return False
                    self.crowding[step.node] = max(self.used, self.crowding.get(step.node, 0))
        return True

    def _push(self, pending: list[Step], steps: Sequence[Step]) -> None:
        for step in reversed(steps):
            pending.append(step)
            for value in self.recipes.reads(step):
                self.awaited[value] += 1

    def _replay(self, missing: list[int]) -> list[Step]:
        """The steps that make these values from what is in memory, in their first order."""
        recipes, resident = self.recipes, self.resident
        found = set(missing)
        for value in missing:
            more = recipes.sources[value]
            if self.policy.siblings:
                more = more + [
                    sibling
                    for sibling in recipes.nodes[recipes.producers[value]].defines
                    if self.owed[sibling]
                    and all(
                        resident[x] or x in more or not recipes.sources[x] for x in recipes.sources[sibling]
                    )
                ]
            for other in more:
                if not resident[other] and other not in found:
                    found.add(other)
                    missing.append(other)
        self._offer(self.stuck)
        self.stuck = set()
        numbers = sorted(
            {recipes.producers[value] for value in found}, key=self.timeline.position.__getitem__
        )
        return [
            Step(n, [v for v in recipes.nodes[n].defines if v in found or not recipes.separable[n]])
            for n in numbers
        ]

    def _execute(self, step: Step, is_replay: bool) -> bool:
        reads, node = self.recipes.reads(step), self.graph.nodes[step.node]
        self.steps.append(step)
        self.work += 10
        for value in () if is_replay else reads:
            self.uses_done[value] += 1
        for value in step.results:
            self._set_resident(value, True)
            if value in self.timeline.overwrites:
                self._set_resident(self.timeline.overwrites[value], False)
        reuses = [
            node.reuses[v] for v in step.results if v in node.reuses and v not in self.timeline.overwrites
        ]
        fits = self._make_room(self.budget - node.workspace, {*reads, *step.results}, reuses)
        self._offer([*reads, *step.results])
        for value in step.results if is_replay else ():
            self._offer(self.recipes.products[value])
        return fits

    def _set_resident(self, value: int, resident: bool) -> None:
        if self.resident[value] == resident:
            return
        self.resident[value] = resident
        self.used += self.sizes[value] if resident else -self.sizes[value]
        recipes, timeline, changed = self.recipes, self.timeline, [value]
        while changed:
            value = changed.pop()
            if self.resident[value]:
                owed = self.wanted[value] > 0 and value in timeline.overwritten_at
            else:
                owed = self.wanted[value] > 0 or self.uses_done[value] < len(timeline.uses[value])
            if recipes.repeatable[value] and owed != self.owed[value]:
                self.owed[value] = owed
                self.work += 1
                for source in recipes.sources[value]:
                    self.wanted[source] += 1 if owed else -1
                changed += recipes.sources[value]
                if not owed:
                    self._offer(recipes.sources[value])

    # Evicting

    def _offer(self, values: Collection[int]) -> None:
        """Have these values scored again before anything is evicted."""
        for value in values:
            if self.resident[value] and self.sizes[value] and self.keys.get(value) != 0:
                self.keys[value] = 0
                heapq.heappush(self.queue, (0, value))

    def _make_room(self, room: int, touched: set[int], reuses: list[list[int]]) -> bool:
        """Evict until only `room` is used. An operand can go if a result takes over its buffer."""
        while self.used > room:

            def is_free(value: int) -> bool:
                return value not in touched or any(value in operands for operands in reuses)

            victim = self._cheapest(is_free)
            if victim is None:
                # Take even what the replay is waiting for, but only once, lest two values take turns.
                rest = [v for v, here in enumerate(self.resident) if here and self.sizes[v] and is_free(v)]
                self.work += len(self.resident) // 8
                score, victim = min(
                    ((self._score(v), v) for v in rest if v not in self.snatched), default=(math.inf, 0)
                )
                if score == math.inf:
                    return False
                self.snatched.add(victim)
            if victim in touched:
                reuses.remove(next(operands for operands in reuses if victim in operands))
            self._set_resident(victim, False)
        return True

    def _cheapest(self, is_free: Callable[[int], bool]) -> int | None:
        queue, keys = self.queue, self.keys
        while queue:
            key, value = heapq.heappop(queue)
            if keys.get(value) != key:
                continue
            del keys[value]
            if not self.resident[value] or self.awaited[value] or not is_free(value):
                continue
            score = self._score(value)
            if score == math.inf:
                self.stuck.add(value)
            elif not queue or score <= queue[0][0]:
                return value
            else:
                keys[value] = score
                heapq.heappush(queue, (score, value))
        return None

    def _score(self, value: int) -> float:
        """How much it hurts to evict a value. Infinity means that it could not be had again."""
        timeline, policy, seconds = self.timeline, self.policy, self.recipes.seconds
        soonest, latest, after = self._demand(value)
        if latest < 0:
            soonest = timeline.horizon[value]
            if soonest <= self.now or not policy.speculation:
                return 0
            price = policy.speculation * seconds[value]
        elif self.recipes.repeatable[value]:
            price = seconds[value] + self._replay_seconds(value, latest) + policy.neighbours * after
        else:
            return math.inf
        if policy.bias:
            price *= policy.bias[value]
        return price / (self.sizes[value] * (soonest - self.now + 1) ** policy.patience)

    def _demand(self, value: int) -> tuple[int, int, float]:
        """The first and last time that a value or an owed product is read, and those products' time."""
        uses, products, seconds = self.timeline.uses, self.recipes.products, self.recipes.seconds
        owed, done = self.owed, self.uses_done
        soonest, latest, total = len(self.timeline.order), -1, 0.0
        queue, seen = [value], {value}
        for other in queue:
            if done[other] < len(times := uses[other]):
                soonest, latest = min(soonest, times[done[other]]), max(latest, times[-1])
            for product in products[other]:
                if owed[product] and product not in seen:
                    seen.add(product)
                    queue.append(product)
                    total += seconds[product]
        self.work += len(queue) + 2
        return soonest, latest, total

    def _replay_seconds(self, value: int, latest: int) -> float:
        """The weighted time of a value's missing sources, if they can all be had until `latest`."""
        recipes, overwritten_at = self.recipes, self.timeline.overwritten_at
        resident, owed, weight = self.resident, self.owed, self.policy.neighbours
        total = 0.0
        queue, seen = [value], {value}
        for other in queue:
            for source in recipes.sources[other]:
                if source in seen or (resident[source] and source not in overwritten_at):
                    continue
                seen.add(source)
                if recipes.repeatable[source]:
                    queue.append(source)
                    total += recipes.seconds[source] * (weight if owed[source] else 1)
                elif not resident[source] or overwritten_at[source] < latest:
                    total = math.inf
        self.work += len(queue)
        return total
