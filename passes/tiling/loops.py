"""The tile rule of a while loop, which follows from those of its body."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import islice

from xdsl_hlo.analysis.loops import Loop
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.axes import spread
from xdsl_hlo.passes.tiling.graph import Axes, LoopAxis, TileGraph

# Below this, a loop's state is too small to share among threads, let alone to leave a cache.
MIN_STATE_BYTES = 2048
# Each axis that is tried costs a walk over the body. A long body gets fewer tries, for its largest arrays.
MIN_TRIES, MAX_VISITS = 6, 60_000


class LoopAxes:
    """Called with an instruction, gives the ways to tile it if it is a loop."""

    def __init__(self, effects: hlo.Effects, large: int):
        self._effects, self._large = effects, large
        self._known: dict[hlo.Instruction, list[LoopAxis]] = {}

    def __call__(self, op: hlo.Instruction) -> list[LoopAxis]:
        if not isinstance(op, hlo.WhileOp):
            return []
        if op not in self._known:
            self._known[op] = self._find(op)
        return self._known[op]

    def _find(self, op: hlo.WhileOp) -> list[LoopAxis]:
        loop = Loop.of(op)
        if loop is None or op in self._effects or loop.body.pinned() or op.any_shape.bytes < MIN_STATE_BYTES:
            return []
        has_tokens = any(leaf.element is hlo.TOKEN for leaf in op.any_shape.leaves)
        if has_tokens or any(len(reads) > 1 for reads in loop.reads.values()):
            return []
        body = _BodyGraph(loop, self._effects, self._large, self)
        changing = [reads[0] for slot, reads in loop.reads.items() if slot not in loop.invariant]
        ways: list[LoopAxis] = []
        tried: set[tuple[hlo.Instruction, hlo.Axis]] = set()
        changing.sort(key=lambda read: -read.shape.bytes)
        seeds = ((read, axis) for read in changing for axis in body.axes(read) if (read, axis) not in tried)
        for read, axis in islice(seeds, max(MIN_TRIES, MAX_VISITS // len(body.real))):
            axes = body.follow(read, axis)
            tried.update(axes.items())
            ways += body.checked(axes)
        return ways


class _BodyGraph(TileGraph):
    """Here the state comes already cut, so a slot has any axis and updating it in place costs nothing."""

    def __init__(
        self,
        loop: Loop,
        effects: hlo.Effects,
        large: int,
        loop_axes: Callable[[hlo.Instruction], list[LoopAxis]],
    ):
        self.loop = loop
        super().__init__(loop.body, effects, large, loop_axes)
        # The slots whose cut an instruction's axis may decide.
        self._slots: dict[hlo.Instruction, list[int]] = {}
        for slot in range(len(loop.nexts)):
            for edge in (edge for value in self._ends(slot) for edge in self.through(value, None)):
                self._slots.setdefault(edge.source, []).append(slot)

    def _axes(self, op: hlo.Instruction) -> list[hlo.Axis]:
        if self.loop.slot(op) is None:
            return super()._axes(op)
        return [hlo.Axis(d, (None,)) for d, size in enumerate(op.shape.dims) if size > 1]

    def _is_cheap(self, op: hlo.Instruction, axis: hlo.Axis) -> bool:
        return True

    def _ends(self, slot: int) -> list[hlo.Instruction]:
        return [self.loop.nexts[slot], *self.loop.reads.get(slot, ())]

    def _dim(self, slot: int, axes: Axes) -> int | None:
        """A slot is cut as its read is, or else as its next value is."""
        value, *reads = self._ends(slot)
        found = [axes[read].result for read in reads if read in axes]
        found += [d for d in range(value.shape.rank) if any(x.fits(axes) for x in self.through(value, d))]
        return found[0] if found else None

    def follow(self, read: hlo.Instruction, axis: hlo.Axis) -> Axes:
        """Spread an axis through the body, and from each trip to the next."""
        axes: Axes = {}
        seeds = [(read, axis)]
        while seeds:
            slots: set[int] = set()
            for op, axis in seeds:
                if op not in axes:
                    axes.update(reached := spread(self, op, axis, lambda other: other not in axes))
                    slots.update(slot for other in reached for slot in self._slots.get(other, ()))
            ends = [
                edge
                for slot in sorted(slots)
                for value in self._ends(slot)
                for edge in self.through(value, self._dim(slot, axes))
                if edge.source not in axes
            ]
            found = [(edge.source, self.axis_along(edge.source, edge.dim)) for edge in ends]
            seeds = [(op, axis) for op, axis in found if axis and self.extent(op, axis) > 1]
        return axes

    def checked(self, axes: Axes) -> list[LoopAxis]:
        """The loop's axis, if no slice of the state depends on another."""
        loop, dims = self.loop, [self._dim(slot, axes) for slot in range(len(self.loop.nexts))]
        sums = {
            slot: op for slot, dim in enumerate(dims) if dim is None and (op := self._sum_into(slot, axes))
        }
        exempt = {loop.body.root, *sums.values()}
        edges = [edge for op in self.real if op not in exempt for edge in self.edges(op, axes.get(op))]
        edges += [
            edge
            for slot, dim in enumerate(dims)
            if slot not in sums
            for edge in self.through(loop.nexts[slot], dim)
        ]
        if not all(edge.fits(axes) for edge in edges if edge.source in axes):
            return []
        is_cut = [dim is not None or slot in sums for slot, dim in enumerate(dims)]
        if any(is_cut[slot] for slot in loop.tested) or not all(is_cut[slot] for slot in loop.results):
            return []
        if any(dims[slot] is not None and read not in axes for slot, (read,) in loop.reads.items()):
            return []
        sizes = [value.shape.dims[dim] for value, dim in zip(loop.nexts, dims) if dim is not None]
        lazy = [
            (value, self.axis_along(value, dim)) for value, dim in zip(loop.nexts, dims) if value in self.lazy
        ]
        extent = math.gcd(*sizes, *(self.extent(op, axis) for op, axis in [*axes.items(), *lazy] if axis))
        return [LoopAxis(loop, tuple(dims), frozenset(sums), self, axes, extent)] * (extent > 1)

    def _sum_into(self, slot: int, axes: Axes) -> hlo.Instruction | None:
        """The op that gives a slot's next value, if all it does is add a sum over the axis to the slot."""
        reads, total = self.loop.reads.get(slot, []), self.loop.nexts[slot]
        if not reads or not all(x.result.has_one_use() for x in (reads[0], total)):
            return None
        if isinstance(total, hlo.GetTupleElementOp) and total.inputs[0] in axes:
            inner, index = total.inputs[0], total.index.data
            ways = self.loop_axes(inner)
            way = ways[axes[inner].result or 0] if ways else None
            return total if way and index in way.summed and way.loop.inits[index] is reads[0] else None
        if not isinstance(total, hlo.AddOp) or reads[0] not in total.inputs or total in axes:
            return None
        (term,) = (x for x in total.inputs if x is not reads[0])
        return (
            total if term.result.has_one_use() and term in axes and _is_plain_sum(term, axes[term]) else None
        )


def _is_plain_sum(op: hlo.Instruction, axis: hlo.Axis) -> bool:
    if axis.result is not None:
        return False
    if not isinstance(op, hlo.ReduceOp):
        return isinstance(op, hlo.Contraction)
    init = op.inputs[1]
    starts_at_zero = isinstance(init, hlo.ConstantOp) and init.value is not None and not init.array().any()
    return starts_at_zero and hlo.simple_combiner(op.callees()[0]) is hlo.AddOp
