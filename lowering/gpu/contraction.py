"""The kernel of a fusion around a dot, which is also what a convolution without cuDNN has become.

    for each step of the sum:
        load a tile of each operand into shared memory, through whatever windows and converts it has
        multiply them, each of 16 x 16 threads into a few rows and columns of registers
    pass the products through shared memory, and compute the fusion's outputs in their own order

A long sum with few results is cut into parts, and a second launch adds those up and computes the outputs.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from xdsl_hlo.analysis.gpu import ceil_div, dot_parts
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import Value
from xdsl_hlo.lowering.expression import Graph, Load
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, blocks_for, power_of_two
from xdsl_hlo.lowering.index import Index, Variable, delinearize, linearize
from xdsl_hlo.lowering.product import ProductSpace
from xdsl_hlo.lowering.space import writes_at

SIDE = 16  # of the square of threads, and the terms in each step

Bound: TypeAlias = dict[Variable, Index]


def emit_contraction(new_kernel: NewKernel, fusion: hlo.FusionOp, dot: hlo.DotOp) -> list[Pass]:
    return _Contraction(fusion, dot).passes(new_kernel)


def _size(variables: Sequence[Variable]) -> int:
    return math.prod(variable.size for variable in variables)


def _bound(variables: Sequence[Variable], number: Index) -> Bound:
    return dict(zip(variables, delinearize(number, [variable.size for variable in variables])))


class _Contraction(ProductSpace):
    def __init__(self, fusion: hlo.FusionOp, dot: hlo.DotOp):
        super().__init__(fusion, dot)
        self.element = dot.shape.element
        self.kept, self.depth = self.space.variables(False), self.space.variables(True)
        graphs = Graph(), Graph()
        left, right = (self._operand(graph, side, {}).variables for side, graph in enumerate(graphs))
        self.free = [v for v in self.kept if v not in right], [v for v in self.kept if v in right - left]
        self.batch = [v for v in self.kept if v in left & right]
        self.lies_along_depth = [
            any(
                isinstance(x, Load) and x.address.stride(v) == 1 for x in graph.nodes for v in self.depth[-1:]
            )
            for graph in graphs
        ]
        # A thread's rows and columns.
        most = 4 if self.element.bytes <= 4 else 2
        self.owned = [min(most, power_of_two(ceil_div(_size(free), SIDE))) for free in self.free]
        self.steps = ceil_div(_size(self.depth), SIDE * dot_parts(dot))
        self.parts = ceil_div(_size(self.depth), SIDE * self.steps)

    def passes(self, new_kernel: NewKernel) -> list[Pass]:
        tiles = [ceil_div(_size(free), SIDE * owned) for free, owned in zip(self.free, self.owned)]
        grid = [self.parts, _size(self.batch), *tiles]
        kernel = new_kernel(math.prod(grid))
        part, batch, *tile = delinearize(kernel.block, grid)
        origin = [index * (SIDE * owned) for index, owned in zip(tile, self.owned)]
        bound = _bound(self.batch, batch)
        self._finish(kernel, bound, origin, part, self._multiply(kernel, bound, origin, part))
        return [Pass(kernel), *([Pass(self._add_parts(new_kernel))] if self.parts > 1 else [])]

    def _zero(self, lanes: int) -> Value:
        return emit.literal(self.element, bytes(self.element.bytes), lanes)

    def _pitch(self, side: int) -> int:
        """Padded, so that threads that store down a column use different banks."""
        return (SIDE + 1) * self.owned[side]

    def _multiply(self, kernel: Kernel, batch: Bound, origin: list[Index], part: Index) -> list[Value]:
        b, nest, element, (rows, columns) = kernel.b, kernel.nest, self.element, self.owned
        tiles = [kernel.shared(SIDE * self._pitch(side) * element.bytes) for side in (0, 1)]
        totals = [emit.Variable(b, self._zero(columns)) for _ in range(rows)]
        with nest.loop(self.steps) as step:
            for side, tile in enumerate(tiles):
                self._load_tile(kernel, side, tile, batch, origin[side], (part * self.steps + step) * SIDE)
            kernel.barrier()
            with nest.loop(SIDE) as term:
                x, y = (
                    nest.load(tile, element, term * self._pitch(side) + own * count + nest.lanes(count))
                    for side, (tile, own, count) in enumerate(
                        zip(tiles, divmod(kernel.thread, SIDE), self.owned)
                    )
                )
                for row, total in enumerate(totals):
                    factor = emit.splat(b, emit.shuffle(b, x, [row]) if rows > 1 else x, columns)
                    product = scalar.binary(b, hlo.MultiplyOp, element, factor, y)
                    total.set(scalar.binary(b, hlo.AddOp, element, total.get(), product))
            kernel.barrier()
        return [total.get() for total in totals]

    def _load_tile(
        self, kernel: Kernel, side: int, tile: Value, batch: Bound, origin: Index, first: Index
    ) -> None:
        nest, free, (slow, fast) = kernel.nest, self.free[side], divmod(kernel.thread, SIDE)
        own, term = (slow, fast) if self.lies_along_depth[side] else (fast, slow)
        depth, is_inside = kernel.clamp(first + term, _size(self.depth))
        for offset in (own + i * SIDE for i in range(self.owned[side])):
            # The other operand's loops are bound too, since they may be in a position that cancels out.
            bound = dict.fromkeys(self.free[1 - side], Index()) | batch | _bound(self.depth, depth)
            bound |= _bound(free, kernel.clamp(origin + offset, _size(free))[0])
            value = kernel.b.select(is_inside, nest.value(self._operand(Graph(), side, bound)), self._zero(1))
            nest.store(tile, self.element, term * self._pitch(side) + offset, value)

    def _finish(
        self, kernel: Kernel, batch: Bound, origin: list[Index], part: Index, totals: list[Value]
    ) -> None:
        nest, element, (rows, columns) = kernel.nest, self.element, self.owned
        tile = kernel.shared(SIDE * rows * self._pitch(1) * element.bytes)
        slow, fast = divmod(kernel.thread, SIDE)
        for row, total in enumerate(totals):
            address = (slow * rows + row) * self._pitch(1) + fast * columns + nest.lanes(columns)
            nest.store(tile, element, address, total)
        kernel.barrier()

        is_transposed = bool(self.kept) and self.kept[-1] in self.free[0]
        with kernel.spread(SIDE * rows * SIDE * columns) as number:
            i, j = divmod(number, SIDE * rows)[::-1] if is_transposed else divmod(number, SIDE * columns)
            total = nest.load(tile, element, i * self._pitch(1) + j)
            with (
                kernel.below(origin[0] + i, _size(self.free[0])) as row,
                kernel.below(origin[1] + j, _size(self.free[1])) as column,
            ):
                bound = batch | _bound(self.free[0], row) | _bound(self.free[1], column)
                if self.parts == 1:
                    self._write(kernel, bound, total, number)
                else:
                    result = linearize([bound[v] for v in self.kept], [v.size for v in self.kept])
                    nest.store(kernel.scratch, element, part * _size(self.kept) + result, total)

    def _write(self, kernel: Kernel, bound: Bound, total: Value, counter: Index) -> None:
        """`counter` belongs to the loop in which `total` is known."""
        graph, position = Graph((counter,)), self.space.at(bound)[: len(self.dims)]
        writes = writes_at(graph, self.outputs, self.dims, position)
        kernel.nest.supply(self._product(graph, position), total)
        kernel.write(writes)

    def _add_parts(self, new_kernel: NewKernel) -> Kernel:
        results = _size(self.kept)
        kernel = new_kernel(blocks_for(results))
        b, nest = kernel.b, kernel.nest
        with kernel.each(results) as result:
            total = emit.Variable(b, self._zero(1))
            with nest.loop(self.parts) as part:
                term = nest.load(kernel.scratch, self.element, part * results + result)
                total.set(scalar.binary(b, hlo.AddOp, self.element, total.get(), term))
            self._write(kernel, _bound(self.kept, result), total.get(), nest.bind(emit.i64(0), 0, 1))
        return kernel
