"""Choosing the axis along which each instruction is tiled."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.graph import Axes, TileGraph, dims_of, result_bytes


def choose_axes(graph: TileGraph) -> Axes:
    """The largest arrays choose first, so that no smaller one can force a bad axis on them."""
    weights = {op: graph.weight(op) for op in graph.real if graph.axes(op)}
    chosen: Axes = {}

    def may_join(left_for_later: range, op: hlo.Instruction) -> bool:
        return op in weights and op not in chosen and weights[op] not in left_for_later

    for seed in sorted(weights, key=lambda op: -weights[op]):
        if weights[seed] >= graph.large and seed not in chosen:
            is_free = partial(may_join, range(graph.large, weights[seed] // 4))
            spreads = [spread(graph, seed, axis, is_free) for axis in graph.axes(seed)]
            chosen.update(max(spreads, key=lambda axes: _score(graph, axes, ChainMap(axes, chosen))))
    return chosen


def spread(
    graph: TileGraph, seed: hlo.Instruction, axis: hlo.Axis, is_free: Callable[[hlo.Instruction], bool]
) -> Axes:
    """Follow an axis to the neighbours, along the edges with the largest arrays first."""
    axes: Axes = {}
    ticket = itertools.count()
    pending = [(0, next(ticket), seed, axis)]
    while pending:
        _, _, op, axis = heapq.heappop(pending)
        if op not in axes and graph.extent(op, axis) > 1:
            axes[op] = axis
            for size, other, other_axis in _neighbours(graph, op, axis):
                if other not in axes and is_free(other):
                    heapq.heappush(pending, (-size, next(ticket), other, other_axis))
    return axes


def _neighbours(
    graph: TileGraph, op: hlo.Instruction, axis: hlo.Axis
) -> Iterator[tuple[int, hlo.Instruction, hlo.Axis]]:
    for source, dim, size in graph.edges(op, axis):
        if found := graph.axis_along(source, dim):
            yield size, source, found
    size = result_bytes(op)
    for reader in graph.readers[op] if axis.result is not None else ():
        for found in graph.axes(reader):
            if any(edge.dim == axis.result for edge in graph.edges_from(op, reader, found)):
                yield size, reader, found


def _score(graph: TileGraph, axes: Axes, known: Mapping[hlo.Instruction, hlo.Axis]) -> float:
    """The bytes that would pass from tile to tile, less those that every tile reads or adds to."""
    score = 0.0
    for op, axis in axes.items():
        size = result_bytes(op)
        for edge in graph.edges(op, axis):
            if edge.fits(known):
                score += edge.bytes
            elif edge.dim is None or edge.source in known:
                score -= 2 * edge.bytes
        score += _locality(op, axis)
        if axis.result is None:
            score -= 4 * size
            continue
        for reader in graph.readers[op]:
            if reader in known and reader not in axes:
                edges = graph.edges_from(op, reader, known[reader])
                score += sum(edge.bytes for edge in edges if edge.fits(axes))
    return score


def _locality(op: hlo.Instruction, axis: hlo.Axis) -> float:
    """Slices along the outermost dimension are consecutive in memory, and along the last, scattered."""
    array, dim = (op.inputs[0], axis.operands[0]) if isinstance(op, hlo.ReduceOp) else (op, axis.result)
    if dim is None or isinstance(op, hlo.WhileOp):
        return 0
    dims = dims_of(array)
    return array.any_shape.bytes / 4 * (1 if math.prod(dims[:dim]) == 1 else -(dim == len(dims) - 1))
