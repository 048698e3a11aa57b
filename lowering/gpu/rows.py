"""The kernel of a fusion that goes on computing with the rows that it has reduced.

A group of threads takes a row, and sweeps over it once for each level of reductions and once more
for the outputs. For a short row the sweeps are unrolled and share one graph, so each element is
loaded once and stays in a register. A longer row is read again, from the cache.
"""

from collections.abc import Iterator

from xdsl_hlo.analysis.gpu import THREADS, ceil_div, long_reduces
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.emit import Value
from xdsl_hlo.lowering.expression import Graph, Node, Product
from xdsl_hlo.lowering.gpu.kernel import NewKernel, Pass, power_of_two
from xdsl_hlo.lowering.gpu.sums import Sums
from xdsl_hlo.lowering.gpu.vectors import choose_lanes
from xdsl_hlo.lowering.index import Index, Variable, delinearize
from xdsl_hlo.lowering.space import Write

STEPS = 4  # for each thread, where the block has enough of them
MAX_UNROLLED = 4


def emit_rows(new_kernel: NewKernel, fusion: hlo.FusionOp) -> list[Pass]:
    rows = _Rows(new_kernel, fusion)
    rows.emit()
    return [Pass(rows.kernel)]


def _levels(fusion: hlo.FusionOp) -> list[list[hlo.ReduceOp]]:
    """The reduces, each in the first sweep that comes after those that it needs."""
    depth: dict[hlo.Instruction, int] = {}
    levels: dict[int, list[hlo.ReduceOp]] = {}
    for op in fusion.body.instructions:
        depth[op] = max((depth[x] for x in op.inputs), default=0)
        for reduce in long_reduces([op]):
            depth[op] += 1
            levels.setdefault(depth[op], []).append(reduce)
    return [levels[level] for level in sorted(levels)]


def _read(graph: Graph, op: hlo.Instruction, number: Index) -> Node:
    return graph.read(op, delinearize(number, op.shape.dims))


class _Rows:
    def __init__(self, new_kernel: NewKernel, fusion: hlo.FusionOp):
        self.outputs, self.levels = fusion.outputs(), _levels(fusion)
        self.reduces = [op for level in self.levels for op in level]
        arrays = [*self.outputs, *self.reduces, *(op.inputs[0] for op in self.reduces)]
        sizes = {op.shape.size for op in arrays}
        fusion.require(len(sizes) == 2 and max(sizes) % min(sizes) == 0, "its outputs need different loops")
        self.rows, self.length = min(sizes), max(sizes) // min(sizes)
        self.swept = [op for op in arrays if op.shape.size > self.rows]

        self.lanes = choose_lanes(self.length, self._probe)
        self.vectors = self.length // self.lanes
        self.group = min(THREADS, power_of_two(ceil_div(self.vectors, STEPS)))
        self.steps = ceil_div(self.vectors, self.group)
        self.kernel = kernel = new_kernel(ceil_div(self.rows * self.group, THREADS))
        row, self.member = divmod(kernel.block * THREADS + kernel.thread, self.group)
        self.row, self.has_row = kernel.clamp(row, self.rows)
        self.graph, self.lane = Graph(), kernel.nest.lanes(self.lanes)
        self.unrolled = [
            self._locate(Index(step)) for step in range(self.steps) if self.steps <= MAX_UNROLLED
        ]

    def _probe(self, graph: Graph, column: Index) -> list[Index]:
        row = Index.of(Variable(0, self.rows - 1))
        graph.given = {op: Product(op.shape.element, (row,)) for op in self.reduces}
        for op in self.swept:
            _read(graph, op, row * self.length + column)
        return []

    def _locate(self, step: Index) -> tuple[Index, Value]:
        vector, is_inside = self.kernel.clamp(step * self.group + self.member, self.vectors)
        return self.row * self.length + vector * self.lanes + self.lane, is_inside

    def _sweep(self) -> Iterator[tuple[Index, Value]]:
        """This thread's elements of its row, and whether each is really there."""
        if self.unrolled:
            yield from self.unrolled
        else:
            with self.kernel.nest.loop(self.steps) as step:
                yield self._locate(step)

    def _reduce(self, reduces: list[hlo.ReduceOp]) -> None:
        kernel, nest, sums = self.kernel, self.kernel.nest, Sums(self.kernel, reduces)
        inits = [nest.value(self.graph.read(op.inputs[1], ())) for op in reduces]
        totals = sums.variables(sums.of(inits, kernel.is_below(self.member, 1)))
        for number, is_inside in self._sweep():
            terms = [nest.value(_read(self.graph, op.inputs[0], number), self.lanes) for op in reduces]
            sums.accumulate(totals, sums.of_terms(terms, is_inside))
        for op, value in zip(reduces, sums.across_threads([total.get() for total in totals], 1, self.group)):
            self.graph.given[op] = Product(op.shape.element, (self.row,))
            nest.supply(self.graph.given[op], value)

    def _writes(self, number: Index, of_rows: bool) -> list[Write]:
        return [
            Write(leaf, number, _read(self.graph, op, number))
            for leaf, op in enumerate(self.outputs)
            if (op.shape.size == self.rows) == of_rows
        ]

    def emit(self) -> None:
        kernel, b = self.kernel, self.kernel.b
        for reduces in self.levels:
            self._reduce(reduces)
        for number, is_inside in self._sweep():
            kernel.write(self._writes(number, of_rows=False), self.lanes, b.and_(self.has_row, is_inside))
        is_first = kernel.is_below(self.member, 1)
        kernel.write(self._writes(self.row, of_rows=True), mask=b.and_(self.has_row, is_first))
