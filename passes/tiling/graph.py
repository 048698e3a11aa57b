"""A computation as the tiler sees it.

Views and cheap ops are lazy: fusion computes them inside each reader, so each reader takes the
slice of them that it needs. One iota can then index both rows and columns. Edges look through
lazy ops to the real ones behind them.

The arrays in a loop's state are cut along different dimensions. So for a while, and for the tuple
that it starts from, a "dimension" is the number of one of its `LoopAxis`es.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from xdsl_hlo.analysis.kernels import VIEWS
from xdsl_hlo.analysis.loops import Loop, is_read_by_item
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.fusion.grouping import find_groups
from xdsl_hlo.passes.fusion.inlining import Inlining, is_scalar_constant

MAX_LAZY_DEPTH = 24
FEW_EDGES = 16

Axes: TypeAlias = dict[hlo.Instruction, hlo.Axis]


class Edge(NamedTuple):
    """A tile reads a slice of `source` along `dim`, or all of it where that is None."""

    source: hlo.Instruction
    dim: int | None
    bytes: int  # how much of the source all the tiles read

    def fits(self, axes: Mapping[hlo.Instruction, hlo.Axis]) -> bool:
        """Whether the source's own tile is the one that is read."""
        return self.dim is not None and self.source in axes and axes[self.source].result == self.dim


class LoopAxis(NamedTuple):
    """One way to run all the trips of a while on a slice of its state."""

    loop: Loop
    dims: tuple[int | None, ...]  # for each slot
    summed: frozenset[int]  # the slots to which each slice adds its part
    body: TileGraph
    axes: Axes  # of the body's instructions
    extent: int


class TileGraph:
    def __init__(
        self,
        computation: hlo.ComputationOp,
        effects: hlo.Effects,
        large: int,
        loop_axes: Callable[[hlo.Instruction], list[LoopAxis]],
    ):
        self.large = large  # the bytes from which an array is worth tiling
        self.loop_axes = loop_axes
        self.before = hlo.predecessors(computation, effects)
        self.position = {op: i for i, op in enumerate(self.before)}
        self.pinned = computation.pinned()
        inlining = Inlining(computation)
        groups = find_groups(computation, inlining, effects)
        # What fusion would do: each op's kernel, and the values that other kernels read from memory.
        self.kernel = {op: group for group in groups for op in group.members}
        self.stored = {op for group in groups for op in group.waits_for if op not in group.members}
        for op in reversed(self.before):
            if op in inlining.inlined and op not in inlining.outputs and op.users:
                self.kernel[op] = self.kernel[op.users[0]]
                self.stored.discard(op)

        self.lazy: dict[hlo.Instruction, int] = {}  # with the length of the lazy chain behind each
        for op in self.before:
            depth = 1 + max((self.lazy.get(x, 0) for x in op.inputs), default=0)
            if depth <= MAX_LAZY_DEPTH and op not in self.pinned and self._is_lazy(op, inlining):
                self.lazy[op] = depth
        self.real = [op for op in self.before if op not in self.lazy]
        self.axes, self.edges, self.through = cache(self._axes), cache(self._edges), cache(self._through)
        self.extent, self.weight = cache(self._extent), cache(self._weight)
        self._indexed = cache(self._edges_by_source)
        self.readers: dict[hlo.Instruction, list[hlo.Instruction]] = {op: [] for op in self.real}
        for op in self.real:
            for source in dict.fromkeys(edge.source for edge in self.edges(op, None)):
                self.readers[source].append(op)

    def _is_lazy(self, op: hlo.Instruction, inlining: Inlining) -> bool:
        match op:
            case hlo.GetTupleElementOp():
                source = op.inputs[0]
                return isinstance(source, hlo.Reduction | hlo.SortOp | hlo.TopKOp) or bool(
                    self.loop_axes(source)
                )
            case hlo.TupleOp():
                return op.result.has_one_use() and any(map(self.loop_axes, op.users))
            case hlo.TransposeOp() if op in inlining.outputs:
                return False
            case _:
                is_free = isinstance(op, (*VIEWS, hlo.IotaOp, hlo.EmptyOp)) or is_scalar_constant(op)
                return is_free or (op in inlining.inlined and op in inlining.recipes)

    def _axes(self, op: hlo.Instruction) -> list[hlo.Axis]:
        if op in self.pinned:
            return []
        match op:
            case hlo.WhileOp():
                ways = self.loop_axes(op) if op.inputs[0] in self.lazy and self._is_taken_apart(op) else []
                return [hlo.Axis(number, (number,)) for number in range(len(ways))]
            case hlo.TupleOp() if op in self.lazy:
                return [hlo.Axis(number, way.dims) for number, way in enumerate(self.loop_axes(op.users[0]))]
            case hlo.GetTupleElementOp() if op in self.lazy:
                if ways := self.loop_axes(op.inputs[0]):
                    dims = [way.dims[op.index.data] for way in ways]
                    return [hlo.Axis(dim, (number,)) for number, dim in enumerate(dims) if dim is not None]
                return [hlo.Axis(d, (d,)) for d in range(op.shape.rank)]
            case _ if isinstance(op.any_shape, hlo.TupleShape) and not self._is_taken_apart(op):
                return []
            case _:
                return [
                    axis for axis in op.axes() if self._own_extent(op, axis) > 1 and self._is_cheap(op, axis)
                ]

    def _is_taken_apart(self, op: hlo.Instruction) -> bool:
        return is_read_by_item(op) and all(user in self.lazy for user in op.users)

    def _is_cheap(self, op: hlo.Instruction, axis: hlo.Axis) -> bool:
        """A tile of an in-place update would have to copy all that the update leaves alone."""
        return not op.in_place() or axis.result is None or op.inputs[0] in self.lazy

    def axis_along(self, op: hlo.Instruction, dim: int | None) -> hlo.Axis | None:
        return None if dim is None else next((axis for axis in self.axes(op) if axis.result == dim), None)

    def _edges(self, op: hlo.Instruction, axis: hlo.Axis | None) -> list[Edge]:
        """What a tile of `op` along an axis reads. Without an axis, what all of it reads."""
        dims = axis.operands if axis else [None] * len(op.operands)
        return list(dict.fromkeys(edge for x, dim in zip(op.inputs, dims) for edge in self.through(x, dim)))

    def edges_from(self, source: hlo.Instruction, op: hlo.Instruction, axis: hlo.Axis) -> list[Edge]:
        """Those of an op's edges that come from one source. There may be thousands of others."""
        if len(edges := self.edges(op, axis)) <= FEW_EDGES:
            return [edge for edge in edges if edge.source is source]
        return self._indexed(op, axis).get(source, [])

    def _edges_by_source(self, op: hlo.Instruction, axis: hlo.Axis) -> dict[hlo.Instruction, list[Edge]]:
        found: dict[hlo.Instruction, list[Edge]] = {}
        for edge in self.edges(op, axis):
            found.setdefault(edge.source, []).append(edge)
        return found

    def _through(self, value: hlo.Instruction, dim: int | None) -> list[Edge]:
        if value not in self.lazy:
            return [Edge(value, dim, value.any_shape.bytes)]
        edges = self.edges(value, self.axis_along(value, dim))
        if isinstance(value, (*VIEWS, hlo.GetTupleElementOp)):
            return [edge._replace(bytes=min(edge.bytes, value.shape.bytes)) for edge in edges]
        return edges

    def _extent(self, op: hlo.Instruction, axis: hlo.Axis) -> int:
        """The most tiles that an axis, and the lazy ops behind it, can be cut into."""
        lazy = [(x, self.axis_along(x, dim)) for x, dim in zip(op.inputs, axis.operands) if x in self.lazy]
        return math.gcd(self._own_extent(op, axis), *(self.extent(x, inner) for x, inner in lazy if inner))

    def _own_extent(self, op: hlo.Instruction, axis: hlo.Axis) -> int:
        if isinstance(op, hlo.WhileOp):
            return self.loop_axes(op)[axis.result or 0].extent
        cut = [*zip(op.inputs, axis.operands), (op, axis.result)]
        is_state = isinstance(op, hlo.TupleOp | hlo.GetTupleElementOp)
        arrays = [(x, dim) for x, dim in cut if not is_state or isinstance(x.any_shape, hlo.Shape)]
        return math.gcd(*(dims_of(x)[dim] for x, dim in arrays if dim is not None))

    def _weight(self, op: hlo.Instruction) -> int:
        """The size of the largest array that it computes or reads. Many trips make a loop count as large."""
        weight = max([result_bytes(op), *(edge.bytes for edge in self.edges(op, None))])
        trips = max((trip_count(way.loop) for way in self.loop_axes(op)), default=1)
        return max(weight, min(self.large, weight * trips))


def dims_of(op: hlo.Instruction) -> hlo.Dims:
    """A variadic op's results all have the same dimensions."""
    return op.any_shape.leaves[0].dims


def result_bytes(op: hlo.Instruction) -> int:
    """Of a loop's state, only what is read afterwards counts."""
    if isinstance(op, hlo.WhileOp) and is_read_by_item(op):
        return sum(user.any_shape.bytes for user in op.users)
    return op.any_shape.bytes


def trip_count(loop: Loop) -> int:
    """A guess, where it is not known."""
    return 16 if loop.trips is None else loop.trips
