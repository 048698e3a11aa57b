"""The kernel of a fusion around a dot, which is also what a convolution has become.

    for each batch, and each panel of columns of one operand:
        pack the panel, through whatever transposes, windows and converts it is read by
        for each block of rows of the other operand, read where it lies:
            sum their products in a tile of registers
            compute the fusion's outputs from that tile

A sum too long for one panel is done in blocks, with partial sums in scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

from xdsl_hlo.analysis.kernels import CHUNK_ROWS, panel_elements, panel_vectors
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import access, emit, scalar
from xdsl_hlo.lowering.cpu import contraction_plan, loop_plan, pairs
from xdsl_hlo.lowering.cpu.contraction_plan import NO_LOOP, Side
from xdsl_hlo.lowering.cpu.kernel import Kernel
from xdsl_hlo.lowering.cpu.loop_kernel import open_piece
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.expression import Graph, Load
from xdsl_hlo.lowering.index import Index, Variable, delinearize, linearize
from xdsl_hlo.lowering.nest import Nest, lane_count
from xdsl_hlo.lowering.product import ProductSpace
from xdsl_hlo.lowering.space import Probe, writes_at

Bound: TypeAlias = dict[Variable, Index]

CACHE_LINE = 64
MIN_TERMS_TO_PREFETCH = 48
MIN_STEPS_TO_TAKE = 30_000
ROWS_AHEAD = 24


def emit_contraction(kernel: Kernel, fusion: hlo.FusionOp, dot: hlo.DotOp) -> None:
    _Contraction(kernel, fusion, dot).emit()


class _Panel(NamedTuple):
    """The columns being worked on, and the stretch of the outermost summed loop inside the panel."""

    bound: Bound
    first_column: Index
    width: int
    first_term: Index
    terms: int
    is_packed: bool


class _Contraction(ProductSpace):
    def __init__(self, kernel: Kernel, fusion: hlo.FusionOp, dot: hlo.DotOp):
        super().__init__(fusion, dot)
        self.kernel, self.b = kernel, kernel.b
        self.nest, self.element = Nest(kernel.b, kernel.inputs), dot.shape.element
        self.lanes = kernel.target.lanes(self.element)

        kept, depth = self.space.variables(False), self.space.variables(True) or [NO_LOOP]
        graphs = Graph(), Graph()
        operands = [self._operand(graph, side, {}) for side, graph in enumerate(graphs)]
        used = [operand.variables for operand in operands]
        free = [v for v in kept if v not in used[1]], [v for v in kept if v in used[1] and v not in used[0]]
        sides = [Side(list(graph.nodes), own) for graph, own in zip(graphs, free)]
        self.plan = plan = contraction_plan.choose_plan(
            sides, self.addresses, depth, self.lanes, panel_vectors(dot, kernel.target), kernel.target
        )
        self.packed_side = sides[plan.vector_side]
        self.outer = [v for v in kept if v not in (plan.column, plan.row, *plan.outer_rows)]
        self.pairing, self.half = None, NO_LOOP  # the type of paired terms, and which of a pair one is
        is_even = depth[-1].size % 2 == 0 and depth[-1].size > 2
        if is_even and sides[1 - plan.vector_side].is_consecutive(depth[-1]):
            self.pairing = pairs.pair_element(self.b.module, operands, self.lanes)
        if self.pairing:
            depth[-1], self.half = self.space.split(depth[-1], 2)
        self.outer_depth, self.block = contraction_plan.split_depth(depth)
        self.depth = depth[len(self.outer_depth) :]
        self.width = plan.vectors * self.lanes
        # With many long panels, threads take them as they go, so that a slow core holds nobody up.
        panels, terms = plan.column.size // self.width, math.prod(variable.size for variable in depth)
        is_long = plan.tiles * terms >= MIN_STEPS_TO_TAKE and not self.outer
        self.takes_panels = is_long and 1 < kernel.parts <= panels // 6
        self.shared = plan.column if self.takes_panels else self._choose_shared()

    def _choose_shared(self) -> Variable | None:
        """Threads that share rows each pack every panel, which only matters if they have few rows."""
        plan = self.plan
        rows, panels = {plan.row: plan.tiles}, {plan.column: plan.column.size // self.width}
        many_rows = plan.tiles * plan.rows >= 256 * self.kernel.parts
        trips = {variable: variable.size for variable in self.outer} | (
            rows | panels if many_rows else panels | rows
        )
        return loop_plan.choose_shared(trips, self.kernel.parts)

    def _share(self, variable: Variable, count: int) -> tuple[Value, Value]:
        return self.kernel.share(count) if variable is self.shared else (i64(0), i64(count))

    def emit(self) -> None:
        nest, plan = self.nest, self.plan
        self.tile = emit.stack_slot(self.b, emit.memory_type(self.element), max(2, plan.rows * self.width))
        self.tile_range = self._share(plan.row, plan.tiles)
        tiles = plan.tiles // (self.kernel.parts if self.shared is plan.row else 1)
        pack = contraction_plan.should_pack(self.packed_side, plan, self.depth, self.width, tiles)
        with ExitStack() as loops:
            bound = {v: loops.enter_context(nest.loop(v.size, *self._share(v, v.size))) for v in self.outer}
            for piece in loop_plan.pieces(plan.column.size, self.width):
                with self._panels(piece) as first:
                    is_packed = pack or self.pairing is not None or piece.lanes % self.lanes > 0
                    panel = _Panel(bound, first, piece.lanes, Index(), self.block, is_packed)
                    is_whole = not self.outer_depth and self.block == self.depth[0].size
                    (self._whole_sums if is_whole else self._blocked_sums)(panel)

    @contextmanager
    def _panels(self, piece: loop_plan.Piece) -> Generator[Index]:
        """The first column of each of this thread's panels."""
        nest, plan = self.nest, self.plan
        if self.takes_panels and piece.steps > 1:
            with nest.loop(piece.steps):
                number = self.kernel.take()
                with nest.when(self.b.icmp_unsigned("<", number, i64(piece.steps))):
                    yield nest.bind(number, 0, piece.steps - 1) * piece.lanes
        else:
            is_shared = self.shared is plan.column and plan.column is not plan.row
            with open_piece(nest, piece, self.kernel.share if is_shared else None) as first:
                yield first

    def _whole_sums(self, panel: _Panel) -> None:
        self._pack(panel)
        with self.nest.loop(self.plan.tiles, *self.tile_range) as tile:
            if math.prod(self._term_counts(panel)) >= MIN_TERMS_TO_PREFETCH:
                self._prefetch(panel, tile)
            self._multiply(panel, tile, self.tile, Index(), accumulate=False)
            self._write_outputs(panel, tile, self.tile, Index())

    def _blocked_sums(self, panel: _Panel) -> None:
        b, nest, plan = self.b, self.nest, self.plan
        partial = emit.address(
            b, self.kernel.scratch, self.element, panel_elements(self.dot, self.kernel.target)[0]
        )
        chunk, tile_size = CHUNK_ROWS // plan.rows, plan.rows * self.width

        @contextmanager
        def tiles(start: Value) -> Generator[tuple[Index, Index]]:
            stop = emit.intrinsic(b, "umin", b.add(start, i64(chunk)), self.tile_range[1])
            with nest.loop(chunk, i64(0), b.sub(stop, start)) as number:
                yield nest.bind(b.add(start, nest.index(number)), 0, plan.tiles - 1), number * tile_size

        with nest.loop(plan.tiles, *self.tile_range, step=chunk) as first_tile:
            start = nest.index(first_tile)
            with tiles(start) as (_, offset), nest.loop(plan.rows) as row:
                nest.store(
                    partial, self.element, offset + row * self.width + nest.lanes(self.width), self._zero(1)
                )
            with ExitStack() as loops:
                bound = panel.bound | {v: loops.enter_context(nest.loop(v.size)) for v in self.outer_depth}
                for piece in loop_plan.pieces(self.depth[0].size, self.block):
                    with open_piece(nest, piece) as first_term:
                        block = panel._replace(bound=bound, first_term=first_term, terms=piece.lanes)
                        self._pack(block)
                        with tiles(start) as (tile, offset):
                            self._multiply(block, tile, partial, offset, accumulate=True)
            with tiles(start) as (tile, offset):
                self._write_outputs(panel, tile, partial, offset)

    def _zero(self, lanes: int) -> Value:
        return emit.literal(self.element, bytes(self.element.bytes), lanes)

    def _term_counts(self, panel: _Panel) -> list[int]:
        return [panel.terms] + [variable.size for variable in self.depth[1:]]

    def _at_terms(self, panel: _Panel, steps: Sequence[Index]) -> tuple[Bound, Index]:
        """The loops' values at some steps of the sum, and where the packed panel holds that step."""
        bound = panel.bound | dict(zip(self.depth, [panel.first_term + steps[0], *steps[1:]]))
        return bound, linearize(steps, self._term_counts(panel)) * (
            -(-panel.width // self.lanes) * self.lanes
        )

    def _pack(self, panel: _Panel) -> None:
        if not panel.is_packed:
            return
        nest, column, (*outer_counts, count) = self.nest, self.plan.column, self._term_counts(panel)
        probe = Probe(self.packed_side.nodes, [])
        transposing = loop_plan.transposed_loop(probe, column, self.depth[-1:], self.lanes)
        side = loop_plan.block_size(column, self.depth[-1], self.lanes) if transposing else 0

        def copy(steps: Sequence[Index], columns: Index) -> None:
            bound, offset = self._at_terms(panel, steps)
            value = self._columns(
                bound | {column: panel.first_column + columns}, lane_count(columns.variables)
            )
            nest.store(self.kernel.scratch, self.element, offset + columns, value)

        with ExitStack() as loops:
            steps = [loops.enter_context(nest.loop(size)) for size in outer_counts]
            for terms in loop_plan.pieces(count, side or 1):
                with open_piece(nest, terms) as first_term:
                    if not side:
                        self._prefetch_rows(self._at_terms(panel, [*steps, first_term])[0], panel)
                    for columns in loop_plan.pieces(panel.width, side or panel.width):
                        with open_piece(nest, columns) as first, nest.loop(terms.lanes) as term:
                            copy([*steps, first_term + term], first + nest.lanes(columns.lanes))

    def _columns(self, bound: Bound, lanes: int) -> Value:
        """What the panel holds for one step of the sum."""
        b, side = self.b, self.plan.vector_side
        if not self.pairing:
            return self.nest.value(self._operand(Graph(), side, bound))
        halves = [self._operand(Graph(), side, bound | {self.half: Index(i)}).operands()[0] for i in (0, 1)]
        width = max(2, lanes)
        first, second = (emit.splat(b, self.nest.value(half), width) for half in halves)
        mixed = emit.shuffle(b, first, [lane for i in range(lanes) for lane in (i, width + i)], second)
        return b.bitcast(
            pairs.paired(b, mixed, halves[0].element, self.pairing), emit.value_type(self.element, lanes)
        )

    def _repeated(self, graph: Graph, bound: Bound) -> Value:
        """One row's element for one step of the sum, in every lane."""
        b, side = self.b, 1 - self.plan.vector_side
        if not self.pairing:
            return self.nest.value(self._operand(graph, side, bound), self.lanes)
        (pair,) = self._operand(graph, side, bound | {self.half: self.nest.lanes(2)}).operands()
        return emit.splat(
            b, pairs.paired(b, self.nest.value(pair, 2), pair.element, self.pairing), self.lanes
        )

    def _add_product(self, total: Value, x: Value, y: Value) -> Value:
        if self.pairing:
            return pairs.add_products(self.b, self.pairing, total, x, y)
        product = scalar.binary(self.b, hlo.MultiplyOp, self.element, x, y)
        return scalar.binary(self.b, hlo.AddOp, self.element, total, product)

    def _rows_of(self, tile: Index) -> tuple[Bound, Index]:
        """The outer row loops' values for a tile, and the first row that no earlier tile covers."""
        plan = self.plan
        sizes = [variable.size for variable in plan.outer_rows] + [plan.row_blocks]
        *outer, block = delinearize(tile, sizes)
        return dict(zip(plan.outer_rows, outer)), block * plan.rows

    def _first_row(self, first_new: Index) -> Index:
        """The last block moves back to fit, and computes a few rows again."""
        last = self.plan.row.size - self.plan.rows
        if first_new.high <= last:
            return first_new
        return self.nest.bind(emit.intrinsic(self.b, "umin", self.nest.index(first_new), i64(last)), 0, last)

    def _multiply(self, panel: _Panel, tile: Index, sums: Value, offset: Index, accumulate: bool) -> None:
        b, nest, plan, element, lanes = self.b, self.nest, self.plan, self.element, self.lanes
        outer, first_new = self._rows_of(tile)
        first_row, graph, lane = self._first_row(first_new), Graph(), nest.lanes(lanes)
        columns = [lane + start for start in range(0, panel.width, lanes)]
        totals = [[emit.Variable(b, self._zero(lanes)) for _ in columns] for _ in range(plan.rows)]

        with ExitStack() as loops:
            steps = [loops.enter_context(nest.loop(count)) for count in self._term_counts(panel)]
            bound, packed = self._at_terms(panel, steps)
            if panel.is_packed:
                vectors = [nest.load(self.kernel.scratch, element, packed + column) for column in columns]
            else:
                places = [bound | {plan.column: panel.first_column + column} for column in columns]
                vectors = [nest.value(self._operand(graph, plan.vector_side, at), lanes) for at in places]
                self._prefetch_rows(bound, panel)
            for row, row_totals in enumerate(totals):
                repeated = self._repeated(graph, bound | outer | {plan.row: first_row + row})
                for total, vector in zip(row_totals, vectors):
                    total.set(self._add_product(total.get(), repeated, vector))

        for row, row_totals in enumerate(totals):
            for total, column in zip(row_totals, columns):
                address, value = offset + row * self.width + column, total.get()
                if accumulate:
                    value = scalar.binary(b, hlo.AddOp, element, nest.load(sums, element, address), value)
                nest.store(sums, element, address, value)

    def _prefetch(self, panel: _Panel, tile: Index) -> None:
        """Fetch what the tile's outputs will read and overwrite, while its products are summed."""
        nest, plan, graph = self.nest, self.plan, Graph()
        outer, first_new = self._rows_of(tile)
        first_row = self._first_row(first_new)
        with nest.loop(plan.rows) as row:
            lane = Variable(0, panel.width - 1, is_lane=True)
            place = {plan.row: first_row + row} | {plan.column: panel.first_column + Index.of(lane)}
            position = self.space.at(panel.bound | outer | place)[: len(self.dims)]
            writes = writes_at(graph, self.outputs, self.dims, position)
            streams = [
                (self.kernel.outputs[leaf], value.element, address) for leaf, address, value, _ in writes
            ]
            loads = [
                node
                for node in graph.nodes
                if isinstance(node, Load) and node.address.variables >= row.variables
            ]
            streams += [(self.kernel.inputs[load.number], load.element, load.address) for load in loads]
            for base, element, address in streams:
                self._prefetch_run(base, element, address, lane)

    def _prefetch_rows(self, bound: Bound, panel: _Panel) -> None:
        """The processor does not foresee a walk down the rows of a wide operand that is not in its cache."""
        graph, lane = Graph(), Variable(0, panel.width - 1, is_lane=True)
        ahead = {self.depth[-1]: bound[self.depth[-1]] + ROWS_AHEAD, self.half: Index()}
        self._operand(
            graph,
            self.plan.vector_side,
            bound | ahead | {self.plan.column: panel.first_column + Index.of(lane)},
        )
        for load in graph.nodes:
            if isinstance(load, Load) and load.size * load.element.bytes > 2 * self.kernel.target.cache_bytes:
                self._prefetch_run(self.kernel.inputs[load.number], load.element, load.address, lane)

    def _prefetch_run(self, base: Value, element: hlo.Element, address: Index, lane: Variable) -> None:
        if address.stride(lane) == 1:
            for column in range(0, lane.size, CACHE_LINE // element.bytes):
                access.prefetch(self.b, self.nest.pointer(base, element, address.without(lane) + column))

    def _write_outputs(self, panel: _Panel, tile: Index, sums: Value, offset: Index) -> None:
        nest, plan = self.nest, self.plan
        outer, first_new = self._rows_of(tile)
        first_row = self._first_row(first_new)
        repeated = nest.index(first_new - first_row)
        for piece in loop_plan.pieces(panel.width, math.gcd(self.width, 2 * self.lanes)):
            with nest.loop(plan.rows, repeated, i64(plan.rows)) as row, open_piece(nest, piece) as first:
                columns, graph = first + nest.lanes(piece.lanes), Graph((nest.bind(repeated, 0, plan.rows),))
                place = {plan.row: first_row + row} | {plan.column: panel.first_column + columns}
                position = self.space.at(panel.bound | outer | place)[: len(self.dims)]
                writes = writes_at(graph, self.outputs, self.dims, position)
                total = nest.load(sums, self.element, offset + row * self.width + columns)
                nest.supply(self._product(graph, position), total)
                values = [nest.value(write.value) for write in writes]
                for write, value in zip(writes, values):
                    nest.store(self.kernel.outputs[write.leaf], write.value.element, write.address, value)
