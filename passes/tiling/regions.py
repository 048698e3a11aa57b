"""Finding the connected parts of a computation that can run slice by slice."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from xdsl.utils.disjoint_set import DisjointSet

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.graph import Edge, TileGraph, dims_of

Axes: TypeAlias = dict[hlo.Instruction, hlo.Axis]

# An array is worth recomputing, instead of keeping, where it is this much larger than its inputs.
FAT_RATIO = 3
MAX_BORROWED = 48


@dataclass(eq=False)
class Region:
    """Instructions that can share one tile loop, each with its axis, in the computation's order."""

    level: int
    axes: Axes = field(default_factory=dict)
    extent: int = 0  # a tile is a whole number of 1/extent of each axis
    # Members of earlier regions that this one computes again, instead of reading their results.
    borrowed: Axes = field(default_factory=dict)


def find_regions(graph: TileGraph, large: int, recompute: bool) -> list[Region]:
    """The regions around the arrays of at least `large` bytes. Later ones never feed earlier ones."""
    axes = _choose_axes(graph, large)
    levels = _levels(graph, axes)
    linked = DisjointSet(list(axes))
    for op, axis in axes.items():
        for edge in graph.edges(op, axis):
            if _fits(edge, axes) and levels[edge.source] == levels[op]:
                linked.union(op, edge.source)
    regions: dict[hlo.Instruction, Region] = {}
    for op in graph.real:
        if op in axes:
            region = regions.setdefault(linked.find(op), Region(levels[op]))
            region.axes[op] = axes[op]
            region.extent = math.gcd(region.extent, graph.extent(op, axes[op]))
    found = [r for r in regions.values() if r.extent > 1 and max(map(graph.weight, r.axes)) >= large]
    for region in found if recompute else ():
        _borrow(graph, region, large)
    return sorted(found, key=lambda region: region.level)


def _fits(edge: Edge, axes: Mapping[hlo.Instruction, hlo.Axis]) -> bool:
    """Whether the source's own tile is the one that is read."""
    return edge.dim is not None and edge.source in axes and axes[edge.source].result == edge.dim


def _choose_axes(graph: TileGraph, large: int) -> Axes:
    """The largest arrays choose first, so that no smaller one can force a bad axis on them."""
    weights = {op: graph.weight(op) for op in graph.real if graph.axes(op)}
    chosen: Axes = {}
    for seed in sorted(weights, key=lambda op: -weights[op]):
        if weights[seed] >= large and seed not in chosen:
            tier = range(large, weights[seed] // 4)
            allowed = _Allowed(weights, chosen, tier)
            spreads = [_spread(graph, seed, axis, allowed) for axis in graph.axes(seed)]
            chosen |= max(spreads, key=lambda axes: _score(graph, axes, ChainMap(axes, chosen)))
    return chosen


@dataclass
class _Allowed:
    weights: dict[hlo.Instruction, int]
    taken: Axes
    left_for_later: range

    def __contains__(self, op: hlo.Instruction) -> bool:
        return op in self.weights and op not in self.taken and self.weights[op] not in self.left_for_later


def _spread(graph: TileGraph, seed: hlo.Instruction, axis: hlo.Axis, allowed: _Allowed) -> Axes:
    """Follow an axis to the neighbours, along the edges with the largest arrays first."""
    axes: Axes = {}
    ticket = itertools.count()
    pending = [(0, next(ticket), seed, axis)]
    while pending:
        _, _, op, axis = heapq.heappop(pending)
        if op not in axes and graph.extent(op, axis) > 1:
            axes[op] = axis
            for size, other, other_axis in _neighbours(graph, op, axis):
                if other in allowed and other not in axes:
                    heapq.heappush(pending, (-size, next(ticket), other, other_axis))
    return axes


def _neighbours(
    graph: TileGraph, op: hlo.Instruction, axis: hlo.Axis
) -> Iterator[tuple[int, hlo.Instruction, hlo.Axis]]:
    for source, dim in graph.edges(op, axis):
        if found := graph.axis_along(source, dim):
            yield source.any_shape.bytes, source, found
    for reader in graph.readers[op] if axis.result is not None else ():
        for found in graph.axes(reader):
            if any(edge.source is op and edge.dim == axis.result for edge in graph.edges(reader, found)):
                yield op.any_shape.bytes, reader, found


def _score(graph: TileGraph, axes: Axes, known: Mapping[hlo.Instruction, hlo.Axis]) -> float:
    """The bytes that would pass from tile to tile, less those that every tile reads or adds to."""
    score = 0.0
    for op, axis in axes.items():
        size = op.any_shape.bytes
        for edge in graph.edges(op, axis):
            if _fits(edge, known):
                score += edge.source.any_shape.bytes
            elif edge.dim is None or edge.source in known:
                score -= 2 * edge.source.any_shape.bytes
        if axis.result is None:
            score -= 4 * size
        else:
            # Slices along an outer dimension are consecutive in memory.
            dims = dims_of(op)
            score += size * (
                0.25 if math.prod(dims[: axis.result]) == 1 else -0.25 * (axis.result == len(dims) - 1)
            )
            for reader in graph.readers[op]:
                if reader in known and reader not in axes:
                    edges = graph.edges(reader, known[reader])
                    score += size * sum(edge.source is op and _fits(edge, axes) for edge in edges)
    return score


def _levels(graph: TileGraph, axes: Axes) -> dict[hlo.Instruction, int]:
    """Number the ops so that what needs a region's whole result comes in a later level than it."""
    steps: dict[hlo.Instruction, dict[hlo.Instruction, int]] = {}
    for op in graph.real:
        steps[op] = {x: 0 for x in graph.before[op] if x not in graph.lazy}
        for edge in graph.edges(op, axes.get(op)):
            is_cut = edge.source in axes and not _fits(edge, axes)
            steps[op][edge.source] = max(steps[op].get(edge.source, 0), is_cut)
    levels: dict[hlo.Instruction, int] = {}
    for op, sources in steps.items():
        levels[op] = max((levels[source] + step for source, step in sources.items()), default=0)

    # What does not shrink its operands is better computed late, beside its reader.
    latest: dict[hlo.Instruction, float] = defaultdict(lambda: math.inf)
    for op, sources in reversed(steps.items()):
        if op in axes and latest[op] < math.inf:
            beside = [x for x, step in sources.items() if x in axes and not step and levels[x] == levels[op]]
            if axes[op].result is not None and all(x.any_shape.bytes <= op.any_shape.bytes for x in beside):
                levels[op] = int(latest[op])
        for source, step in sources.items():
            latest[source] = min(latest[source], levels[op] - step)
    return levels


def _borrow(graph: TileGraph, region: Region, large: int) -> None:
    for op, axis in region.axes.items():
        for edge in graph.edges(op, axis):
            if (
                edge.source not in region.axes
                and edge.source not in region.borrowed
                and edge.source.any_shape.bytes >= large
            ):
                recipe = _recipe(graph, edge, region)
                extent = math.gcd(region.extent, *(graph.extent(*item) for item in recipe.items()))
                if extent == region.extent:
                    region.borrowed |= recipe


def _recipe(graph: TileGraph, wanted: Edge, region: Region) -> Axes:
    """The ops that compute a slice of a large array from much smaller ones, if there are such."""
    size, known = wanted.source.any_shape.bytes, region.axes | region.borrowed
    recipe: Axes = {}
    inputs: set[hlo.Instruction] = set()
    pending = [wanted]
    while pending and len(recipe) <= MAX_BORROWED:
        edge = pending.pop()
        axis = graph.axis_along(edge.source, edge.dim)
        if edge.source in recipe or edge.source in known:
            if not _fits(edge, ChainMap(recipe, known)):
                return {}
        elif axis and edge.source.any_shape.bytes * FAT_RATIO > size:
            recipe[edge.source] = axis
            pending += graph.edges(edge.source, axis)
        else:
            inputs.add(edge.source)
    is_fat = FAT_RATIO * sum(op.any_shape.bytes for op in inputs) <= size
    return recipe if is_fat and not pending and inputs.isdisjoint(recipe) else {}
