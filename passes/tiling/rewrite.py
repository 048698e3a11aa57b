"""Turning a region into a tile loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.graph import Axes, LoopAxis, TileGraph
from xdsl_hlo.passes.tiling.regions import Region
from xdsl_hlo.passes.tiling.sizes import Tiling

# By the instruction whose whole value it will be, an array that has the earlier tiles in it.
Totals = dict[hlo.Instruction, hlo.Instruction]


class _Result(NamedTuple):
    initial: hlo.Instruction
    combiner: str


def build_loop(
    graph: TileGraph, region: Region, tiling: Tiling, results: Sequence[hlo.Instruction]
) -> Totals:
    """Add the loop at the end of the computation, and give what stands for each of `results`.

    Those are members, or items of members that are tuples. Where the tile size does not divide
    the extent, a last and smaller tile follows the loop.
    """
    origin, axes = max(region.axes, key=graph.weight), region.borrowed | region.axes
    b = hlo.Builder(origin.module, origin.computation, origin)
    inits, combiners = zip(*(_result(b, graph, axes, op) for op in results))
    index_type = hlo.S32 if region.extent < 2**31 else hlo.S64
    trips, rest = divmod(region.extent, tiling.size)

    inner = hlo.Builder.new_computation(b.module, f"tile.{origin.id}", origin)
    number = inner.convert(inner.parameter(0, hlo.Shape(hlo.S32), "tile"), index_type)
    carried = {op: inner.parameter(1 + i, op.shape) for i, op in enumerate(results)}
    operands: dict[hlo.Instruction, hlo.Instruction] = {}

    def operand(value: hlo.Instruction) -> hlo.Instruction:
        if value not in operands:
            operands[value] = inner.parameter(1 + len(carried) + len(operands), value.shape)
        return operands[value]

    first = inner(hlo.MultiplyOp, number, inner.constant(tiling.size, index_type))
    tile = _Tile(inner, graph, axes, region.extent, tiling.size, first, operand)
    body = inner.finish(inner.tuple(tile.added_to(carried).values()))
    loop = b(
        hlo.TileLoopOp,
        *inits,
        *operands,
        body=body,
        trips=trips,
        combiners=combiners,
        threads=tiling.threads,
        name="tiles",
    )
    totals = {op: b.item(loop, i) for i, op in enumerate(results)}
    if rest:
        first = b.constant(region.extent - rest, index_type)
        totals = _Tile(b, graph, axes, region.extent, rest, first, lambda value: value).added_to(totals)
    return totals


def _cut_dim(graph: TileGraph, axes: Axes, op: hlo.Instruction) -> int | None:
    """The dimension along which a result is concatenated, or None if it is accumulated."""
    if op in axes:
        return axes[op].result
    wanted = (axes[op.inputs[0]].result,)
    return next((axis.result for axis in graph.axes(op) if axis.operands == wanted), None)


def _combiner(op: hlo.Instruction) -> hlo.Combiner:
    is_sum = isinstance(op, hlo.Contraction | hlo.GetTupleElementOp)
    return (None if is_sum else hlo.simple_combiner(op.callees()[0])) or hlo.AddOp


def _result(b: hlo.Builder, graph: TileGraph, axes: Axes, op: hlo.Instruction) -> _Result:
    if _cut_dim(graph, axes, op) is not None:
        return _Result(b(hlo.EmptyOp, shape=op.shape), hlo.TileLoopOp.CONCATENATE)
    match op:
        case hlo.GetTupleElementOp():
            initial = op.inputs[0].inputs[0].inputs[op.index.data]
        case hlo.ScatterOp():
            initial = op.inputs[0]
        case hlo.ReduceOp():
            initial = b.broadcast(op.inputs[1], op.shape.dims)
        case _:
            initial = b.full(op.shape, 0)
    return _Result(initial, _combiner(op).opcode())


@dataclass
class _Tile:
    """Builds the tile that starts at `first` and covers `size`, both in 1/extent of each axis."""

    b: hlo.Builder
    graph: TileGraph
    axes: Axes
    extent: int
    size: int
    first: hlo.Instruction
    outside: Callable[[hlo.Instruction], hlo.Instruction]  # the whole of a value that is not a member
    parts: dict[tuple[hlo.Instruction, int | None], hlo.Instruction] = field(default_factory=dict)

    def added_to(self, totals: Totals) -> Totals:
        updated = dict(totals)
        for op in sorted(self.axes, key=self.graph.position.__getitem__):
            axis, self.b.origin = self.axes[op], op
            if axis.result is None:
                if op in totals:
                    updated[op] = self._accumulate(op, axis, totals[op])
                continue
            items = [user for user in op.users if user in totals and user not in self.axes]
            part = self.parts[op, axis.result] = self._slice_of(
                op, axis, {item: totals[item] for item in items}
            )
            for result in items or [op] * (op in totals):
                piece = (
                    self.b.item(part, result.index.data)
                    if isinstance(result, hlo.GetTupleElementOp)
                    else part
                )
                if (dim := _cut_dim(self.graph, self.axes, result)) is not None:
                    piece = self.b.update_slice(
                        totals[result], piece, dim, self._start(result.shape.dims[dim])
                    )
                updated[result] = piece
        return updated

    def _start(self, length: int) -> hlo.Instruction:
        """Where the tile begins along a dimension of this length."""
        first = self.b.convert(self.first, hlo.S64) if length >= 2**31 else self.first
        if length == self.extent:
            return first
        return self.b(hlo.MultiplyOp, first, self.b.constant(length // self.extent, first.shape.element))

    def _cut_shape(self, shape: hlo.Shape, dim: int) -> hlo.Shape:
        return shape.with_dim(dim, shape.dims[dim] // self.extent * self.size)

    def _part(self, value: hlo.Instruction, dim: int | None) -> hlo.Instruction:
        """The tile's slice of a value along `dim`, or all of it."""
        if (value, dim) not in self.parts:
            is_item = isinstance(value, hlo.GetTupleElementOp)
            is_built_here = value in self.graph.lazy and not (is_item and value.inputs[0] not in self.axes)
            if is_built_here and (axis := self.graph.axis_along(value, dim)):
                part = self._slice_of(value, axis)
            elif dim is not None:
                start, length = (
                    self._start(value.shape.dims[dim]),
                    self._cut_shape(value.shape, dim).dims[dim],
                )
                part = self.b.dynamic_slice(self._part(value, None), dim, start, length)
            elif is_built_here and not is_item:
                part = self.b.copy(value, [self._part(x, None) for x in value.inputs])
            else:
                part = self.outside(value)
            self.parts[value, dim] = part
        return self.parts[value, dim]

    def _operand_parts(self, op: hlo.Instruction, axis: hlo.Axis, skip: int = 0) -> list[hlo.Instruction]:
        return list(map(self._part, op.inputs[skip:], axis.operands[skip:]))

    def _slice_of(self, op: hlo.Instruction, axis: hlo.Axis, totals: Totals | None = None) -> hlo.Instruction:
        assert axis.result is not None
        if isinstance(op, hlo.WhileOp):
            return self._loop(self.graph.loop_axes(op)[axis.result], totals or {})
        shapes = [self._cut_shape(leaf, axis.result) for leaf in op.any_shape.leaves]
        twin = self.b.copy(op, self._operand_parts(op, axis), hlo.one_or_tuple(shapes))
        twin.set(**op.resized(axis, shapes[0].dims[axis.result]))
        return twin

    def _accumulate(self, op: hlo.Instruction, axis: hlo.Axis, total: hlo.Instruction) -> hlo.Instruction:
        b, kind = self.b, _combiner(op)
        if isinstance(op, hlo.ScatterOp):
            return b.copy(op, [total, *self._operand_parts(op, axis, skip=1)])
        if isinstance(op, hlo.ReduceOp):
            neutral = b.constant(hlo.identity(kind, op.shape.element))
            return b(kind, total, b.copy(op, [self._part(op.inputs[0], axis.operands[0]), neutral]))
        return b(kind, total, b.copy(op, self._operand_parts(op, axis)))

    def _loop(self, way: LoopAxis, totals: Totals) -> hlo.Instruction:
        """The while on this tile's slices. One more slot tells its body where the tile starts."""
        loop, module = way.loop, self.b.module
        sums = {
            item.index.data: total
            for item, total in totals.items()
            if isinstance(item, hlo.GetTupleElementOp) and item.index.data in way.summed
        }
        inits = [
            sums.get(slot) or self._part(x, dim) for slot, (x, dim) in enumerate(zip(loop.inits, way.dims))
        ]
        state = self.b.tuple([*inits, self.first])

        test = hlo.Builder.new_computation(module, loop.condition.id, loop.op)
        twins = {loop.holders[0]: test.parameter(0, state.any_shape)}
        for op in loop.condition.instructions:
            twins[op] = twins.get(op) or test.copy(op, [twins[x] for x in op.inputs])
        condition = module.add(test.finish(twins[loop.condition.root]))

        inner = hlo.Builder.new_computation(module, loop.body.id, loop.op)
        holder = inner.parameter(0, state.any_shape)
        first = inner.item(holder, len(inits))
        tile = replace(self, b=inner, graph=way.body, axes=way.axes, first=first, parts={})
        body = module.add(inner.finish(inner.tuple([*tile._trip(way, holder), first])))
        return self.b(hlo.WhileOp, state, condition=condition.id, body=body.id, name=loop.op.id)

    def _trip(self, way: LoopAxis, holder: hlo.Instruction) -> list[hlo.Instruction]:
        """The next state. What has no axis is the same for every tile, or is this tile's part of a sum."""

        def item(value: hlo.Instruction) -> hlo.Instruction:
            source = value.inputs[0]
            return self.b.copy(
                value, [self.parts[source, self.axes[source].result if source in self.axes else None]]
            )

        self.outside = item
        for op in self.graph.real:
            axis, self.b.origin = self.axes.get(op), op
            if (slot := way.loop.slot(op)) is not None:
                part = self.b.item(holder, slot)
            elif isinstance(op, hlo.ParameterOp) or op is way.loop.body.root:
                continue
            elif axis is None:
                part = self.b.copy(op, [self._part(x, None) for x in op.inputs])
            elif axis.result is None:
                part = self.b.copy(op, self._operand_parts(op, axis))
            else:
                part = self._slice_of(op, axis)
            self.parts[op, axis.result if axis else None] = part
        return list(map(self._part, way.loop.nexts, way.dims))
