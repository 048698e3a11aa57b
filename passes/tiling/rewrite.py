"""Turning a region into a tile loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.graph import TileGraph, dims_of
from xdsl_hlo.passes.tiling.regions import Axes, Region
from xdsl_hlo.passes.tiling.sizes import Tiling


def build_loop(
    graph: TileGraph, region: Region, tiling: Tiling, results: Sequence[hlo.Instruction]
) -> tuple[hlo.TileLoopOp, list[hlo.Instruction]]:
    """Add the loop at the end of the computation, and give what stands for each of `results`.

    Where the tile size does not divide the extent, a last and smaller tile follows the loop.
    """
    origin = max(region.axes, key=graph.weight)
    b = hlo.Builder(origin.module, origin.computation, origin)
    axes = region.borrowed | region.axes
    leaves = [(op, leaf) for op in results for leaf in range(len(op.any_shape.leaves))]
    inits = [_initial(b, op, leaf, axes[op]) for op, leaf in leaves]

    inner = hlo.Builder.new_computation(b.module, f"tile.{origin.id}", origin)
    number = inner.parameter(0, hlo.Shape(hlo.S32), "tile")
    carried = [inner.parameter(1 + i, init.shape) for i, init in enumerate(inits)]
    operands: dict[hlo.Instruction, hlo.Instruction] = {}

    def operand(value: hlo.Instruction) -> hlo.Instruction:
        if value not in operands:
            operands[value] = inner.parameter(1 + len(carried) + len(operands), value.shape)
        return operands[value]

    def start(step: int) -> hlo.Instruction:
        wide = inner.convert(number, _index_type(step * trips))
        return inner(hlo.MultiplyOp, wide, inner.constant(step, wide.shape.element))

    trips, rest = divmod(region.extent, tiling.size)
    tile = _Tile(inner, graph, axes, region.extent, tiling.size, start, operand)
    body = inner.finish(inner.tuple(tile.added_to(carried, leaves)))
    combiners = [
        kind.opcode() if (kind := _combiner(op, axes[op])) else hlo.TileLoopOp.CONCATENATE for op, _ in leaves
    ]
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
    values = [b.item(loop, i) for i in range(len(inits))]
    if rest:

        def last_start(step: int) -> hlo.Instruction:
            position = step // rest * (region.extent - rest)
            return b.constant(position, _index_type(position))

        values = _Tile(b, graph, axes, region.extent, rest, last_start, lambda value: value).added_to(
            values, leaves
        )
    remaining = iter(values)
    return loop, [
        next(remaining)
        if isinstance(op.any_shape, hlo.Shape)
        else b.tuple([next(remaining) for _ in op.any_shape.leaves])
        for op in results
    ]


def _index_type(largest: int) -> hlo.Element:
    return hlo.S32 if largest < 2**31 else hlo.S64


def _combiner(op: hlo.Instruction, axis: hlo.Axis) -> hlo.Combiner | None:
    if axis.result is not None:
        return None
    return hlo.AddOp if isinstance(op, hlo.Contraction) else hlo.simple_combiner(op.callees()[0])


def _initial(b: hlo.Builder, op: hlo.Instruction, leaf: int, axis: hlo.Axis) -> hlo.Instruction:
    if axis.result is not None:
        return b(hlo.EmptyOp, shape=op.any_shape.leaves[leaf])
    if isinstance(op, hlo.ScatterOp):
        return op.inputs[0]
    return b.broadcast(op.inputs[1], op.shape.dims) if isinstance(op, hlo.ReduceOp) else b.full(op.shape, 0)


class _Tile:
    """Builds one tile. `start(step)` gives its position along a dimension of which it covers `step`."""

    def __init__(
        self,
        b: hlo.Builder,
        graph: TileGraph,
        axes: Axes,
        extent: int,
        size: int,
        start: Callable[[int], hlo.Instruction],
        outside: Callable[[hlo.Instruction], hlo.Instruction],
    ):
        self.b, self.graph, self.axes, self.extent, self.size = b, graph, axes, extent, size
        self._start, self._outside = start, outside
        self._starts: dict[int, hlo.Instruction] = {}
        self._parts: dict[tuple[hlo.Instruction, int | None], hlo.Instruction] = {}

    def added_to(
        self, totals: Sequence[hlo.Instruction], leaves: Sequence[tuple[hlo.Instruction, int]]
    ) -> list[hlo.Instruction]:
        """The results so far, with this tile's part in them."""
        numbers: dict[hlo.Instruction, list[int]] = {}
        for number, (op, _) in enumerate(leaves):
            numbers.setdefault(op, []).append(number)
        updated = list(totals)
        for op in sorted(self.axes, key=self.graph.position.__getitem__):
            axis, self.b.origin = self.axes[op], op
            if axis.result is not None:
                part = self._parts[op, axis.result] = self._slice_of(op, axis)
                for leaf, number in enumerate(numbers.get(op, ())):
                    piece = part if isinstance(part.any_shape, hlo.Shape) else self.b.item(part, leaf)
                    start = self._start_along(op, axis.result)
                    updated[number] = self.b.update_slice(totals[number], piece, axis.result, start)
            elif op in numbers:
                updated[numbers[op][0]] = self._accumulate(op, axis, totals[numbers[op][0]])
        return updated

    def _length(self, op: hlo.Instruction, dim: int) -> int:
        return dims_of(op)[dim] // self.extent * self.size

    def _start_along(self, op: hlo.Instruction, dim: int) -> hlo.Instruction:
        step = self._length(op, dim)
        if step not in self._starts:
            self._starts[step] = self._start(step)
        return self._starts[step]

    def _part(self, value: hlo.Instruction, dim: int | None) -> hlo.Instruction:
        """The tile's slice of a value along `dim`, or all of it."""
        if (value, dim) not in self._parts:
            axis = self.graph.axis_along(value, dim) if value in self.graph.lazy else None
            if axis:
                part = self._slice_of(value, axis)
            elif dim is not None and isinstance(value.any_shape, hlo.TupleShape):
                part = self.b.tuple(
                    [self._cut(self._item(value, i), value, dim) for i in range(len(value.any_shape.leaves))]
                )
            elif dim is not None:
                part = self._cut(self._part(value, None), value, dim)
            elif value in self.graph.lazy:
                part = self.b.copy(value, [self._part(x, None) for x in value.inputs])
            elif isinstance(value.any_shape, hlo.TupleShape):
                part = self.b.tuple([self._item(value, i) for i in range(len(value.any_shape.leaves))])
            else:
                part = self._outside(value)
            self._parts[value, dim] = part
        return self._parts[value, dim]

    def _item(self, value: hlo.Instruction, index: int) -> hlo.Instruction:
        return self._outside(hlo.Builder(value.module, value.computation, value).item(value, index))

    def _cut(self, whole: hlo.Instruction, value: hlo.Instruction, dim: int) -> hlo.Instruction:
        return self.b.dynamic_slice(whole, dim, self._start_along(value, dim), self._length(value, dim))

    def _slice_of(self, op: hlo.Instruction, axis: hlo.Axis) -> hlo.Instruction:
        assert axis.result is not None
        length = self._length(op, axis.result)
        shapes = [leaf.with_dim(axis.result, length) for leaf in op.any_shape.leaves]
        twin = self.b.copy(op, list(map(self._part, op.inputs, axis.operands)), hlo.one_or_tuple(shapes))
        twin.set(**op.resized(axis, length))
        return twin

    def _accumulate(self, op: hlo.Instruction, axis: hlo.Axis, total: hlo.Instruction) -> hlo.Instruction:
        b, kind = self.b, _combiner(op, axis)
        assert kind is not None
        if isinstance(op, hlo.ScatterOp):
            return b.copy(op, [total, *map(self._part, op.inputs[1:], axis.operands[1:])])
        if isinstance(op, hlo.ReduceOp):
            neutral = b.constant(hlo.identity(kind, op.shape.element))
            return b(kind, total, b.copy(op, [self._part(op.inputs[0], axis.operands[0]), neutral]))
        return b(kind, total, b.copy(op, list(map(self._part, op.inputs, axis.operands))))
