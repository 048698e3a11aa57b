"""The kernel of a fusion of elementwise ops, data movement and reductions.

The loops over the kept dimensions are outside and those over the reduced ones inside, so that
partial results stay in registers. One loop, of either kind, is vectorized.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from xdsl_hlo.analysis.kernels import is_long_reduce, loop_shape
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.cpu import loop_plan
from xdsl_hlo.lowering.cpu.kernel import Kernel
from xdsl_hlo.lowering.cpu.loop_plan import Piece
from xdsl_hlo.lowering.emit import IRBuilder, Value, i64
from xdsl_hlo.lowering.expression import Graph
from xdsl_hlo.lowering.index import Index, Position, Variable
from xdsl_hlo.lowering.nest import Nest
from xdsl_hlo.lowering.space import Probe, Space, Write, writes_at

# A float sum adds up blocks of this many terms, then blocks of such sums, and so on, which keeps
# its rounding error close to that of pairwise summation.
SUM_BLOCK = 32

Bound: TypeAlias = dict[Variable, Index]


def emit_loops(kernel: Kernel, fusion: hlo.FusionOp) -> None:
    _LoopKernel(kernel, fusion).emit()


@contextmanager
def open_piece(
    nest: Nest, piece: Piece, share: Callable[[int], tuple[Value, Value]] | None = None
) -> Generator[Index]:
    """Loop over a piece, or over a thread's share of it, and give the index of each vector's first lane."""
    with nest.loop(piece.steps, *(share(piece.steps) if share else ())) as step:
        yield step * piece.lanes + piece.start


def blocks(nest: Nest, rows: Piece, columns: Piece, first_row: Index) -> Iterator[tuple[Index, Index]]:
    """Visit a strip of rows block by block, which lets the nest transpose whole blocks in registers."""
    with open_piece(nest, columns) as first_column, nest.loop(rows.lanes) as row:
        yield first_row + row, first_column + nest.lanes(columns.lanes)


class _LoopKernel:
    def __init__(self, kernel: Kernel, fusion: hlo.FusionOp):
        self.kernel, self.outputs = kernel, fusion.outputs()
        self.nest, self.graph = Nest(kernel.b, kernel.inputs), Graph()
        reduces = [op for op in self.outputs if isinstance(op, hlo.ReduceOp) and is_long_reduce(op)]
        self.dims = loop_shape(reduces[0] if reduces else self.outputs[0]).dims
        dimensions = reduces[0].dimensions.data if reduces else ()
        self.space = Space.over(self.dims, [d in dimensions for d in range(len(self.dims))])
        self.sums = _Sums(kernel.b, reduces)
        self._plan(self.space.simplify(self._probe))

    def _probe(self, position: Position) -> Probe:
        graph = Graph()
        writes = writes_at(graph, self.outputs, self.dims, position)
        return Probe(list(graph.nodes), [write.address for write in writes])

    def _plan(self, probe: Probe) -> None:
        kept, reduced = self.space.variables(False), self.space.variables(True)
        lanes = loop_plan.native_lanes(probe, self.kernel.target)
        candidates = kept + reduced if self.sums.may_reorder else kept
        # The loops that can run in square blocks with the vector's.
        blockable = kept if not reduced else [] if self.sums.may_reorder else reduced[-1:]
        self.vector = vector = loop_plan.choose_vector(probe, candidates, reduced, blockable, lanes)
        self.block_rows = vector and loop_plan.transposed_loop(probe, vector, blockable, lanes)
        if vector and self.block_rows:
            lanes = loop_plan.block_size(vector, self.block_rows, lanes)
        elif vector:
            lanes *= self._unrolling(probe, vector.size // lanes)

        innermost_last = {self.block_rows: 1, vector: 2}
        self.kept = sorted(kept, key=lambda variable: innermost_last.get(variable, 0))
        self.reduced = sorted(reduced, key=lambda variable: variable is vector)
        cuts = loop_plan.find_cuts(probe, self.kept + self.reduced)
        self.pieces = {
            variable: loop_plan.pieces(
                variable.size, lanes if variable in innermost_last else 1, cuts[variable]
            )
            for variable in kept + reduced
        }
        shareable = self.kept[:-1] if self.block_rows in kept else self.kept
        trips = {variable: max(piece.steps for piece in self.pieces[variable]) for variable in shareable}
        self.shared = loop_plan.choose_shared(trips, self.kernel.parts)

    def _unrolling(self, probe: Probe, vectors: int) -> int:
        """Several registers to a value hide the latency of sums and of long chains of arithmetic."""
        cost = loop_plan.arithmetic_cost(probe)
        wanted = 4 if self.sums.reduces and cost <= 8 and len(self.sums.reduces) <= 2 else 2
        while wanted > 1 and (vectors < wanted or (vectors % wanted and vectors < 4 * wanted)):
            wanted //= 2
        return wanted

    def emit(self) -> None:
        with self.nest.loop(1, *(() if self.shared else self.kernel.share(1))):
            self._keep(self.kept, {})

    def _keep(self, variables: Sequence[Variable], bound: Bound) -> None:
        if not variables:
            self._finish(bound)
            return
        nest, variable = self.nest, variables[0]
        for piece in self.pieces[variable]:
            with open_piece(nest, piece, self.kernel.share if variable is self.shared else None) as first:
                if variable is not self.block_rows:
                    self._keep(variables[1:], bound | {variable: first + nest.lanes(piece.lanes)})
                    continue
                for columns in self.pieces[variables[1]]:
                    for index in blocks(nest, piece, columns, first):
                        self._finish(bound | dict(zip(variables, index)))

    def _finish(self, bound: Bound) -> None:
        """Compute and store everything at one position of the kept loops."""
        if not self.sums.reduces:
            self._visit(bound, 1)
            return
        lanes = max((v.size for index in bound.values() for v in index.variables if v.is_lane), default=1)
        inits = [self.graph.read(init, ()) for op in self.sums.reduces for init in op.inputs[op.count :]]
        totals = [self.nest.value(init, lanes) for init in inits]
        if self.sums.may_reorder:
            partial = self._reduce(self.reduced, bound, lanes)
            totals = self.sums.combine(
                totals, partial if self.vector in bound else self.sums.across_lanes(partial)
            )
        else:
            variables = [emit.Variable(self.kernel.b, total) for total in totals]
            self._reduce_in_order(bound, lanes, variables)
            totals = [variable.get() for variable in variables]
        for write, total in zip(self.reduce_writes, totals):
            self._store(write, total)

    def _reduce(self, variables: Sequence[Variable], bound: Bound, lanes: int) -> list[Value]:
        if not variables:
            return self._visit(bound, lanes)
        variable, totals = variables[0], None
        for piece in self.pieces[variable]:

            def term(step: Index, piece: Piece = piece) -> list[Value]:
                index = step * piece.lanes + piece.start + self.nest.lanes(piece.lanes)
                return self._reduce(variables[1:], bound | {variable: index}, max(lanes, piece.lanes))

            widest = [max(p.lanes for p in self.pieces[inner]) for inner in variables[1:]]
            partial = self._sum(piece.steps, term, max(lanes, piece.lanes, *widest))
            totals = self.sums.combine(totals, partial) if totals else partial
        return totals or []

    def _sum(self, count: int, term: Callable[[Index], list[Value]], lanes: int) -> list[Value]:
        """Combine `term(i)` for i up to `count`, with an accumulator for each level of blocks."""
        if count == 1:
            return term(Index())
        steps = [1]
        while self.sums.has_float_sum and count > 2 * SUM_BLOCK * steps[0]:
            steps.insert(0, steps[0] * SUM_BLOCK)
        b = self.kernel.b

        def level(steps: Sequence[int], start: Value, stop: Value) -> list[Value]:
            totals = [emit.Variable(b, value) for value in self.sums.identities(lanes)]
            with self.nest.loop(count, start, stop, steps[0]) as i:
                if len(steps) == 1:
                    values = term(i)
                else:
                    values = level(
                        steps[1:],
                        self.nest.index(i),
                        emit.intrinsic(b, "umin", self.nest.index(i + steps[0]), stop),
                    )
                self.sums.accumulate(totals, values)
            return [total.get() for total in totals]

        return level(steps, i64(0), i64(count))

    def _reduce_in_order(self, bound: Bound, lanes: int, totals: list[emit.Variable]) -> None:
        nest, (*outer, last) = self.nest, self.reduced or [Variable(0, 0)]
        with ExitStack() as loops:
            bound = bound | {variable: loops.enter_context(nest.loop(variable.size)) for variable in outer}
            # In blocks as long as the vector is wide, so that rows can be transposed into its lanes.
            for piece in loop_plan.pieces(last.size, lanes if self.block_rows else 1):
                with open_piece(nest, piece) as first, nest.loop(piece.lanes) as step:
                    self.sums.accumulate(totals, self._visit(bound | {last: first + step}, lanes))

    def _visit(self, bound: Bound, lanes: int) -> list[Value]:
        """Store the plain outputs at one position, and give what it adds to the reductions."""
        writes = writes_at(self.graph, self.outputs, self.dims, self.space.at(bound))
        # An output may overwrite an operand, so everything is loaded before anything is stored.
        values = [self.nest.value(write.value, lanes) for write in writes]
        for write, value in zip(writes, values):
            if write.reduce is None:
                self._store(write, value)
        self.reduce_writes = [write for write in writes if write.reduce]
        return [values[write.leaf] for write in self.reduce_writes]

    def _store(self, write: Write, value: Value) -> None:
        self.nest.store(self.kernel.outputs[write.leaf], write.value.element, write.address, value)


class _Sums:
    """Applies the combiners of all a kernel's reductions at once, to one value for each result."""

    def __init__(self, b: IRBuilder, reduces: list[hlo.ReduceOp]):
        self.b, self.reduces = b, reduces
        found = [(hlo.simple_combiner(op.callees()[0]), op.inputs[0].shape.element) for op in reduces]
        self._simple = [(kind, element) for kind, element in found if kind]
        # Other combiners see the elements in order, as under XLA: argmax then finds the first NaN.
        self.may_reorder = len(self._simple) == len(reduces)
        self.has_float_sum = any(
            kind is hlo.AddOp and not element.is_integer for kind, element in self._simple
        )

    def identities(self, lanes: int) -> list[Value]:
        return [
            emit.literal(element, hlo.identity(kind, element).tobytes(), lanes)
            for kind, element in self._simple
        ]

    def accumulate(self, totals: Sequence[emit.Variable], values: list[Value]) -> None:
        for total, value in zip(totals, self.combine([total.get() for total in totals], values)):
            total.set(value)

    def combine(self, left: list[Value], right: list[Value]) -> list[Value]:
        lanes = max(emit.lanes_of(left[0]), emit.lanes_of(right[0]))
        left, right = self._widened(left, lanes), self._widened(right, lanes)
        results: list[Value] = []
        for op in self.reduces:
            own = slice(len(results), len(results) + op.count)
            results += scalar.call_scalar(self.b, op.callees()[0], left[own] + right[own])
        return results

    def _widened(self, values: list[Value], lanes: int) -> list[Value]:
        """With identities in the lanes that a loop's narrower last step lacks."""
        have = emit.lanes_of(values[0])
        if have == lanes:
            return values
        order = [min(lane, have) for lane in range(lanes)] if have > 1 else [0] + [2] * (lanes - 1)
        pairs = zip(values, self.identities(max(have, 2)))
        return [
            emit.shuffle(self.b, emit.splat(self.b, value, max(have, 2)), order, rest)
            for value, rest in pairs
        ]

    def across_lanes(self, values: list[Value]) -> list[Value]:
        lanes = 1 << (emit.lanes_of(values[0]) - 1).bit_length()
        values = self._widened(values, lanes)
        while lanes > 1:
            lanes //= 2
            low, high = ([emit.shuffle(self.b, x, range(i, i + lanes)) for x in values] for i in (0, lanes))
            values = self.combine(low, high)
        return values
