"""The kernel of a fusion around a dot, which is also what a convolution without cuDNN has become.

    for each step of the sum:
        start loading the next tile of each operand, through whatever windows and converts it has
        multiply the tiles in shared memory, each of 16 x 16 threads into up to 8 x 8 registers
        store the next tiles in the other half of shared memory
    pass the products through shared memory, and compute the fusion's outputs in their own order

A long sum with few results is cut into parts, and a second launch adds those up and computes the outputs.
"""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

from xdsl_hlo.analysis.gpu import THREADS, ceil_div, dot_parts, dot_tile
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import Value
from xdsl_hlo.lowering.expression import Graph, Load, Node
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, blocks_for, power_of_two
from xdsl_hlo.lowering.gpu.vectors import choose_lanes
from xdsl_hlo.lowering.index import Index, Variable, delinearize, linearize
from xdsl_hlo.lowering.product import ProductSpace
from xdsl_hlo.lowering.space import writes_at

SIDE = 16  # of the square of threads
MAX_ADJACENT = 4  # of a thread's rows or columns. One that has eight has four in each half of the tile.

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
        self.owned = [
            min(dot_tile(dot) // SIDE, power_of_two(ceil_div(_size(free), SIDE))) for free in self.free
        ]
        self.adjacent = [min(MAX_ADJACENT, owned) for owned in self.owned]
        self.is_wide = min(self.owned) > MAX_ADJACENT
        self.terms = SIDE // 2 if self.is_wide else SIDE  # in each step
        self.steps = ceil_div(_size(self.depth), self.terms * dot_parts(dot))
        self.parts = ceil_div(_size(self.depth), self.terms * self.steps)
        self.lanes = [self._lanes(side) for side in (0, 1)]

    def _element(self, graph: Graph, side: int, batch: Bound, own: Index, term: Index) -> Node:
        # The other operand's loops are bound too, since they may be in a position that cancels out.
        bound = dict.fromkeys(self.free[1 - side], Index()) | batch
        return self._operand(graph, side, bound | _bound(self.depth, term) | _bound(self.free[side], own))

    def _lanes(self, side: int) -> int:
        order = 1 if self.lies_along_depth[side] else -1
        across, along = (_size(self.free[side]), _size(self.depth))[::order]

        def visit(graph: Graph, vector: Index) -> list[Index]:
            self._element(graph, side, {}, *(Index.of(Variable(0, across - 1)), vector)[::order])
            return []

        return min(choose_lanes(along, visit), self.owned[side] * self.terms // SIDE)

    def passes(self, new_kernel: NewKernel) -> list[Pass]:
        tiles = [ceil_div(_size(free), SIDE * owned) for free, owned in zip(self.free, self.owned)]
        grid = [self.parts, _size(self.batch), *tiles]
        kernel = new_kernel(math.prod(grid))
        kernel.min_blocks = 2
        part, batch, *tile = delinearize(kernel.block, grid)
        origin = [index * (SIDE * owned) for index, owned in zip(tile, self.owned)]
        bound = _bound(self.batch, batch)
        self._finish(kernel, bound, origin, part, self._multiply(kernel, bound, origin, part))
        return [Pass(kernel), *([Pass(self._add_parts(new_kernel))] if self.parts > 1 else [])]

    def _zero(self, lanes: int) -> Value:
        return emit.literal(self.element, bytes(self.element.bytes), lanes)

    def _pitch(self, side: int) -> int:
        """Padded, so that threads that store down a column use different banks."""
        return SIDE * self.owned[side] + self.adjacent[side]

    def _multiply(self, kernel: Kernel, batch: Bound, origin: list[Index], part: Index) -> list[list[Value]]:
        """For each quarter of the tile that there is, this thread's rows."""
        b, nest, element = kernel.b, kernel.nest, self.element
        sizes = [self.terms * self._pitch(side) for side in (0, 1)]
        tiles = [kernel.shared(2 * size * element.bytes) for size in sizes]
        quarters = math.prod(self.owned) // math.prod(self.adjacent)
        zero = self._zero(self.adjacent[1])
        totals = [[emit.Variable(b, zero) for _ in range(self.adjacent[0])] for _ in range(quarters)]

        @contextmanager
        def loading(step: Index, half: Index) -> Generator[None]:
            first = (part * self.steps + step) * self.terms
            loaded = [list(self._load_tile(kernel, side, batch, origin[side], first)) for side in (0, 1)]
            yield
            for tile, size, pieces in zip(tiles, sizes, loaded):
                for address, value, is_inside in pieces:
                    value = b.select(is_inside, value, self._zero(emit.lanes_of(value)))
                    nest.store(tile, element, half * size + address, value)
            kernel.barrier()

        def vectors(side: int, start: Index) -> list[Value]:
            count, own = self.adjacent[side], divmod(kernel.thread, SIDE)[side]
            places = (
                start + own * count + first for first in range(0, SIDE * self.owned[side], SIDE * count)
            )
            return [nest.load(tiles[side], element, place + nest.lanes(count)) for place in places]

        def add_products(half: Index, term: Index) -> None:
            factors = (vectors(side, half * sizes[side] + term * self._pitch(side)) for side in (0, 1))
            for (x, y), rows in zip(itertools.product(*factors), totals):
                for row, total in enumerate(rows):
                    factor = emit.splat(
                        b, emit.shuffle(b, x, [row]) if len(rows) > 1 else x, self.adjacent[1]
                    )
                    product = scalar.binary(b, hlo.MultiplyOp, element, factor, y)
                    total.set(scalar.binary(b, hlo.AddOp, element, total.get(), product))

        with loading(Index(), Index()):
            pass
        with (
            nest.loop(self.steps) as step,
            loading(step + 1, (step + 1) % 2) if self.steps > 1 else nullcontext(),
        ):
            if self.is_wide:  # LLVM would not unroll so long a loop
                for term in range(self.terms):
                    add_products(step % 2, Index(term))
            else:
                with nest.loop(self.terms) as term:
                    add_products(step % 2, term)
        return [[total.get() for total in rows] for rows in totals]

    def _load_tile(
        self, kernel: Kernel, side: int, batch: Bound, origin: Index, first: Index
    ) -> Iterator[tuple[Index, Value, Value]]:
        """This thread's vectors: each one's place in the tile, its value, and whether it is in the sum."""
        nest, lanes, along_depth = kernel.nest, self.lanes[side], self.lies_along_depth[side]
        length, lane = SIDE * self.owned[side], kernel.nest.lanes(lanes)

        def place(start: Index, offset: Index, size: int, is_along: bool) -> tuple[Index, Index, Value]:
            """An index in the tile, the nearest one in the operand, and whether that is the same."""
            if not is_along:
                return offset, *kernel.clamp(start + offset, size)
            vector, is_inside = kernel.clamp(start // lanes + offset, size // lanes)
            return offset * lanes + lane, vector * lanes + lane, is_inside

        for number in (kernel.thread + done for done in range(0, length * self.terms // lanes, THREADS)):
            i, k = (
                divmod(number, self.terms // lanes) if along_depth else divmod(number, length // lanes)[::-1]
            )
            i, own, _ = place(origin, i, _size(self.free[side]), not along_depth)
            k, term, is_inside = place(first, k, _size(self.depth), along_depth)
            value = nest.value(self._element(Graph(), side, batch, own, term), lanes)
            yield k * self._pitch(side) + i, value, is_inside

    def _finish(
        self, kernel: Kernel, batch: Bound, origin: list[Index], part: Index, totals: list[list[Value]]
    ) -> None:
        """The quarters take turns in shared memory."""
        nest, element, (rows, columns) = kernel.nest, self.element, self.adjacent
        pitch, (slow, fast) = (SIDE + 1) * columns, divmod(kernel.thread, SIDE)
        tile = kernel.shared(SIDE * rows * pitch * element.bytes)
        with nest.loop(len(totals)) as quarter:
            for row, choices in enumerate(zip(*totals)):
                total = choices[-1]
                for number in reversed(range(len(choices) - 1)):
                    total = kernel.b.select(kernel.is_below(quarter, number + 1), choices[number], total)
                nest.store(
                    tile, element, (slow * rows + row) * pitch + fast * columns + nest.lanes(columns), total
                )
            kernel.barrier()
            down, right = divmod(quarter, self.owned[1] // columns)
            corner = [origin[0] + down * (SIDE * rows), origin[1] + right * (SIDE * columns)]
            self._write_quarter(kernel, batch, corner, part, tile)
            kernel.barrier()

    def _write_quarter(
        self, kernel: Kernel, batch: Bound, corner: list[Index], part: Index, tile: Value
    ) -> None:
        nest, element, (rows, columns) = kernel.nest, self.element, self.adjacent
        is_transposed = bool(self.kept) and self.kept[-1] in self.free[0]
        with kernel.spread(SIDE * rows * SIDE * columns) as number:
            i, j = divmod(number, SIDE * rows)[::-1] if is_transposed else divmod(number, SIDE * columns)
            total = nest.load(tile, element, i * ((SIDE + 1) * columns) + j)
            with (
                kernel.below(corner[0] + i, _size(self.free[0])) as row,
                kernel.below(corner[1] + j, _size(self.free[1])) as column,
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
