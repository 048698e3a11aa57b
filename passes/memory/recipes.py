"""Recomputation on a plain graph: what each value is made from, and sequences that repeat nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xdsl_hlo.analysis.heap import Graph, Heap, Node


class Step(NamedTuple):
    """One run of a node, for some of its results. It reads the latest instance of each operand."""

    node: int
    results: Sequence[int]


@dataclass
class Recipes:
    """How the values of a graph can be made again, and at what price."""

    nodes: Sequence[Node]
    # For each node: its time, and whether it can compute some of its results without the others.
    node_seconds: list[float]
    separable: list[bool]
    # For each value: whether it may be recomputed, and the operands and the time for it alone.
    repeatable: list[bool]
    sources: list[list[int]]
    seconds: list[float]
    # For a result that is written over another value, that value.
    overwrites: dict[int, int]

    @cached_property
    def producers(self) -> dict[int, int]:
        return {value: number for number, node in enumerate(self.nodes) for value in node.defines}

    @cached_property
    def products(self) -> list[list[int]]:
        """For each value, those that can be recomputed from it."""
        products: list[list[int]] = [[] for _ in self.sources]
        for value, sources in enumerate(self.sources):
            for source in sources if self.repeatable[value] else ():
                products[source].append(value)
        return products

    def reads(self, step: Step) -> list[int]:
        node = self.nodes[step.node]
        if len(step.results) == len(node.defines):
            return node.reads
        return list(dict.fromkeys(source for value in step.results for source in self.sources[value]))

    def step_seconds(self, step: Step) -> float:
        whole = self.node_seconds[step.node]
        if len(step.results) == len(self.nodes[step.node].defines):
            return whole
        return min(whole, sum(self.seconds[value] for value in step.results))

    def total_seconds(self, steps: Sequence[Step]) -> float:
        return sum(map(self.step_seconds, steps))


def unrolled(graph: Graph, recipes: Recipes, steps: Sequence[Step]) -> Graph:
    """The graph with a node for each step and a value for each instance, to be run in order."""
    sizes, nodes = list(graph.sizes), []
    latest = list(range(len(sizes)))
    for step in steps:
        node, reads = graph.nodes[step.node], recipes.reads(step)
        run = Node([latest[value] for value in reads], [], [], node.workspace)
        for value in step.results:
            if value in node.reuses:
                run.reuses[len(sizes)] = [latest[other] for other in node.reuses[value] if other in reads]
            latest[value] = len(sizes)
            run.defines.append(len(sizes))
            sizes.append(graph.sizes[value])
        nodes.append(run)
    return Graph(nodes, sizes, {latest[value] for value in graph.outputs})


def heap_of(graph: Graph, recipes: Recipes, steps: Sequence[Step]) -> Heap:
    return Heap(unrolled(graph, recipes, steps), range(len(steps)))


def without_unread(recipes: Recipes, steps: Sequence[Step]) -> list[Step]:
    """Drop the instances that nothing reads. A value that is only read later has then simply moved."""
    kept: list[Step] = []
    awaited: set[int] = set()
    for step in reversed(steps):
        results = [value for value in step.results if value in awaited or not recipes.repeatable[value]]
        if results or not step.results:
            kept.append(Step(step.node, results) if recipes.separable[step.node] else step)
            awaited.difference_update(step.results)
            awaited.update(recipes.reads(kept[-1]))
    return kept[::-1]


def without_needless(graph: Graph, recipes: Recipes, steps: Sequence[Step], budget: int) -> list[Step]:
    """Drop each recomputation whose earlier instance can stay in memory instead, the dearest first."""
    overwritten = set(recipes.overwrites.values())
    while True:
        steps = without_unread(recipes, steps)
        runs = unrolled(graph, recipes, steps)
        heap = Heap(runs, range(len(steps)))
        profile = np.array(heap.profile, np.float64)
        # An instance that hands its buffer to a result would need a second one from that step on.
        handed_on = {value for lifetime in heap.lifetimes for value in lifetime.values[:-1]}
        free_from: dict[int, int] = {}
        saved: dict[int, float] = {}
        candidates: list[tuple[float, int, list[tuple[int, int]]]] = []
        for at, (step, run) in enumerate(zip(steps, runs.nodes)):
            if step.results and all(value in free_from for value in step.results):
                time = recipes.step_seconds(step) + sum(saved.get(value, 0) for value in run.reads)
                saved.update((value, time / len(runs.readers[value] or [0])) for value in run.defines[:1])
                if overwritten.isdisjoint(step.results):
                    gaps = [(free_from[value], graph.sizes[value]) for value in step.results]
                    area = sum((at - start) * size for start, size in gaps)
                    candidates.append((-time / (area + 1), at, gaps))
            for value, instance in zip(step.results, run.defines):
                free_from[value] = max(runs.readers[instance], default=at) + (instance not in handed_on)
        dropped: set[int] = set()
        for _, at, gaps in sorted(candidates):
            first = min(start for start, _ in gaps)
            trial = profile[first:at].copy()
            for start, size in gaps:
                trial[start - first :] += size
            if trial.max(initial=0) <= budget:
                profile[first:at] = trial
                dropped.add(at)
        if not dropped:
            return steps
        steps = [step for at, step in enumerate(steps) if at not in dropped]
