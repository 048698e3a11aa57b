"""A computation as the tiler sees it.

Views and cheap ops are lazy: fusion computes them inside each reader, so each reader takes the
slice of them that it needs. One iota can then index both rows and columns. Edges look through
lazy ops to the real ones behind them.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

from xdsl_hlo.analysis.kernels import VIEWS
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.fusion.grouping import find_groups
from xdsl_hlo.passes.fusion.inlining import Inlining, is_scalar_constant

MAX_LAZY_DEPTH = 24


class Edge(NamedTuple):
    """A tile reads a slice of `source` along `dim`, or all of it where that is None."""

    source: hlo.Instruction
    dim: int | None


def dims_of(op: hlo.Instruction) -> hlo.Dims:
    """A variadic op's results all have the same dimensions."""
    return op.any_shape.leaves[0].dims


class TileGraph:
    def __init__(self, computation: hlo.ComputationOp, effects: hlo.Effects):
        inlining = Inlining(computation)
        groups = find_groups(computation, inlining, effects)
        self.before = hlo.predecessors(computation, effects)
        self.position = {op: i for i, op in enumerate(self.before)}
        # The values that would be written to memory and read back by another kernel.
        self.stored = {op for group in groups for op in group.waits_for if op not in group.members}
        self.stored -= inlining.inlined - inlining.outputs
        self._pinned = computation.pinned()
        self.lazy: dict[hlo.Instruction, int] = {}  # with the length of the lazy chain behind each
        for op in self.before:
            depth = 1 + max((self.lazy.get(x, 0) for x in op.inputs), default=0)
            if depth <= MAX_LAZY_DEPTH and op not in self._pinned and _is_lazy(op, inlining):
                self.lazy[op] = depth
        self.real = [op for op in self.before if op not in self.lazy]
        self.axes, self.edges, self.through = cache(self._axes), cache(self._edges), cache(self._through)
        self.extent, self.weight = cache(self._extent), cache(self._weight)
        self.readers: dict[hlo.Instruction, list[hlo.Instruction]] = {op: [] for op in self.real}
        for op in self.real:
            for source in dict.fromkeys(edge.source for edge in self.edges(op, None)):
                self.readers[source].append(op)

    def _axes(self, op: hlo.Instruction) -> list[hlo.Axis]:
        if isinstance(op, hlo.GetTupleElementOp):
            return [hlo.Axis(d, (d,)) for d in range(op.shape.rank)] if op in self.lazy else []
        if op in self._pinned or isinstance(op, hlo.DynamicUpdateSliceOp):
            return []  # a tile would have to copy what the update leaves alone
        axes = [axis for axis in op.axes() if _own_extent(op, axis) > 1]
        if isinstance(op, hlo.ScatterOp) and op.inputs[0] not in self.lazy:
            return [axis for axis in axes if axis.result is None]
        return axes

    def axis_along(self, op: hlo.Instruction, dim: int | None) -> hlo.Axis | None:
        return None if dim is None else next((axis for axis in self.axes(op) if axis.result == dim), None)

    def _edges(self, op: hlo.Instruction, axis: hlo.Axis | None) -> list[Edge]:
        """What a tile of `op` along an axis reads. Without an axis, what all of it reads."""
        dims = axis.operands if axis else [None] * len(op.operands)
        edges = [edge for x, dim in zip(op.inputs, dims) for edge in self.through(x, dim)]
        return list(dict.fromkeys(edges))

    def _through(self, value: hlo.Instruction, dim: int | None) -> list[Edge]:
        if value not in self.lazy:
            return [Edge(value, dim)]
        return self.edges(value, self.axis_along(value, dim))

    def _extent(self, op: hlo.Instruction, axis: hlo.Axis) -> int:
        """The most tiles that an axis, and the lazy ops behind it, can be cut into."""
        lazy = [(x, self.axis_along(x, dim)) for x, dim in zip(op.inputs, axis.operands) if x in self.lazy]
        return math.gcd(_own_extent(op, axis), *(self.extent(x, inner) for x, inner in lazy if inner))

    def _weight(self, op: hlo.Instruction) -> int:
        """The size of the largest array that it computes or reads."""
        sources = [edge.source for edge in self.edges(op, None)]
        return max(
            leaf.bytes for x in (op, *sources) for leaf in x.any_shape.leaves or [hlo.Shape(hlo.TOKEN)]
        )


def _is_lazy(op: hlo.Instruction, inlining: Inlining) -> bool:
    if isinstance(op, hlo.GetTupleElementOp):
        return isinstance(op.inputs[0], hlo.Reduction | hlo.SortOp | hlo.TopKOp)
    if isinstance(op, hlo.TransposeOp) and op in inlining.outputs:
        return False
    is_free = isinstance(op, (*VIEWS, hlo.IotaOp)) or is_scalar_constant(op)
    return is_free or (op in inlining.inlined and op in inlining.recipes)


def _own_extent(op: hlo.Instruction, axis: hlo.Axis) -> int:
    sizes = [dims_of(x)[dim] for x, dim in zip(op.inputs, axis.operands) if dim is not None]
    return math.gcd(*sizes, 0 if axis.result is None else dims_of(op)[axis.result])
