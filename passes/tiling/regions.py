"""Finding the connected parts of a computation that can run slice by slice."""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from xdsl.utils.disjoint_set import DisjointSet

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.axes import choose_axes
from xdsl_hlo.passes.tiling.graph import Axes, Edge, TileGraph, result_bytes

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

    def forget_erased(self) -> None:
        """An op is erased once every loop that read it computes it again."""
        self.axes = {op: axis for op, axis in self.axes.items() if op.parent}
        self.borrowed = {op: axis for op, axis in self.borrowed.items() if op.parent}


def find_regions(graph: TileGraph, recompute: bool) -> list[Region]:
    """The regions around the large arrays. Later ones never feed earlier ones."""
    axes = choose_axes(graph)
    levels = _levels(graph, axes)
    siblings: dict[Hashable, hlo.Instruction] = {}
    linked = DisjointSet(list(axes))
    for op, axis in axes.items():
        for edge in graph.edges(op, axis):
            if edge.fits(axes) and levels[edge.source] == levels[op]:
                linked.union(op, edge.source)
            elif edge.dim is not None and edge.bytes >= graph.large:
                # Ops that one kernel would compute stay together, and read their operand once.
                linked.union(op, siblings.setdefault((edge, levels[op], graph.kernel[op]), op))
    regions: dict[hlo.Instruction, Region] = {}
    for op in graph.real:
        if op in axes:
            region = regions.setdefault(linked.find(op), Region(levels[op]))
            region.axes[op] = axes[op]
            region.extent = math.gcd(region.extent, graph.extent(op, axes[op]))
    found = [r for r in regions.values() if r.extent > 1 and max(map(graph.weight, r.axes)) >= graph.large]
    for region in found if recompute else ():
        _borrow(graph, region)
    return sorted(found, key=lambda region: region.level)


def _levels(graph: TileGraph, axes: Axes) -> dict[hlo.Instruction, int]:
    """Number the ops so that what needs a region's whole result comes in a later level than it."""
    steps: dict[hlo.Instruction, dict[hlo.Instruction, int]] = {}
    for op in graph.real:
        steps[op] = {x: 0 for x in graph.before[op] if x not in graph.lazy}
        for edge in graph.edges(op, axes.get(op)):
            is_cut = edge.source in axes and not edge.fits(axes)
            steps[op][edge.source] = max(steps[op].get(edge.source, 0), is_cut)
    levels: dict[hlo.Instruction, int] = {}
    for op, sources in steps.items():
        levels[op] = max((levels[source] + step for source, step in sources.items()), default=0)

    # What does not shrink its operands is better computed late, beside its reader.
    latest: dict[hlo.Instruction, float] = defaultdict(lambda: math.inf)
    for op, sources in reversed(steps.items()):
        if op in axes and latest[op] < math.inf:
            beside = [x for x, step in sources.items() if x in axes and not step and levels[x] == levels[op]]
            if axes[op].result is not None and all(result_bytes(x) <= result_bytes(op) for x in beside):
                levels[op] = int(latest[op])
        for source, step in sources.items():
            latest[source] = min(latest[source], levels[op] - step)
    return levels


def _borrow(graph: TileGraph, region: Region) -> None:
    for op, axis in region.axes.items():
        for edge in graph.edges(op, axis):
            if (
                edge.source not in region.axes
                and edge.source not in region.borrowed
                and edge.source.any_shape.bytes >= graph.large
            ):
                recipe = _recipe(graph, edge, region)
                extent = math.gcd(region.extent, *(graph.extent(*item) for item in recipe.items()))
                if extent == region.extent:
                    region.borrowed |= recipe


def _recipe(graph: TileGraph, wanted: Edge, region: Region) -> Axes:
    """The ops that compute a slice of a large array from much smaller ones, if there are such."""
    size, known = wanted.source.any_shape.bytes, ChainMap(region.borrowed, region.axes)
    recipe: Axes = {}
    inputs: set[hlo.Instruction] = set()
    pending = [wanted]
    while pending and len(recipe) <= MAX_BORROWED:
        edge = pending.pop()
        axis = graph.axis_along(edge.source, edge.dim)
        if edge.source in recipe or edge.source in known:
            if not edge.fits(ChainMap(recipe, known)):
                return {}
        elif (
            axis
            and not isinstance(edge.source, hlo.WhileOp)
            and edge.source.any_shape.bytes * FAT_RATIO > size
        ):
            recipe[edge.source] = axis
            pending += graph.edges(edge.source, axis)
        else:
            inputs.add(edge.source)
    is_fat = FAT_RATIO * sum(op.any_shape.bytes for op in inputs) <= size
    return recipe if is_fat and not pending and inputs.isdisjoint(recipe) else {}
