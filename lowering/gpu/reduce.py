"""The kernel of a fusion whose outputs include long reductions.

A block's threads are laid out as [results, group, columns]. Each thread sums some terms of one
result, and then the group combines its sums. Along rows there is one column, so that neighbouring
threads read neighbouring terms; otherwise up to a warp of neighbouring threads take a result each.
A sum over pairs of points is laid out that second way, so that a warp loads each term's point once.
Where that leaves too few blocks, the sums are cut into parts, and a second launch adds those up.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from xdsl_hlo.analysis.gpu import FULL_GRID, THREADS, WARP, Reduction, ceil_div, long_reduces, partial_offsets
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import Value
from xdsl_hlo.lowering.expression import Graph
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, power_of_two
from xdsl_hlo.lowering.gpu.sums import Sums, commute
from xdsl_hlo.lowering.gpu.vectors import choose_lanes
from xdsl_hlo.lowering.index import Index, Variable, delinearize
from xdsl_hlo.lowering.space import Write, writes_at

# Threads are added to a group while each keeps at least this many steps.
MIN_STEPS = 4
PAIR_LANES = PAIR_STEPS = 4

# From a kernel, a result, a term and whether the thread has work, to that term's values.
Terms: TypeAlias = Callable[[Kernel, Index, Index, Value], list[Value]]


class _Layout(NamedTuple):
    """`results` and `length` count vectors."""

    results: int
    length: int
    result_lanes: int
    term_lanes: int
    columns: int
    group: int
    steps: int  # for each thread

    @staticmethod
    def choose(reduction: Reduction, lanes: int, parts: int) -> "_Layout":
        result_lanes, term_lanes = (1, lanes) if reduction.along_rows else (lanes, 1)
        results, length = reduction.results // result_lanes, reduction.length // term_lanes
        columns = 1 if reduction.along_rows else min(WARP, power_of_two(results))
        group = min(THREADS // columns, power_of_two(ceil_div(length, parts * MIN_STEPS)))
        while group * columns > WARP and results * group > 2 * FULL_GRID * THREADS:
            group //= 2
        steps = ceil_div(length, parts * group)
        return _Layout(results, length, result_lanes, term_lanes, columns, group, steps)

    @property
    def parts(self) -> int:
        """None of them is empty."""
        return ceil_div(self.length, self.group * self.steps)


def emit_reduce(new_kernel: NewKernel, fusion: hlo.FusionOp) -> list[Pass]:
    return _Reduce(new_kernel, fusion).passes()


class _Reduce:
    def __init__(self, new_kernel: NewKernel, fusion: hlo.FusionOp):
        self.new_kernel, self.outputs, self.reduction = new_kernel, fusion.outputs(), Reduction.of(fusion)
        self.reduces = long_reduces(self.outputs)
        self.shapes = [leaf for op in self.reduces for leaf in op.any_shape.leaves]
        owners = [op for op in self.outputs for _ in op.any_shape.leaves]
        self.leaves = [leaf for leaf, op in enumerate(owners) if op in self.reduces]

    def passes(self) -> list[Pass]:
        layout = _Layout.choose(self.reduction, self._lanes(), self.reduction.parts)
        first = self._emit(layout, self._terms, is_first=True)
        if layout.parts == 1:
            return [Pass(first)]
        second = _Layout.choose(Reduction(self.reduction.results, layout.parts, False), 1, 1)
        return [Pass(first), Pass(self._emit(second, self._partial_terms, is_first=False))]

    def _lanes(self) -> int:
        results, length, along_rows, over_pairs = self.reduction
        if over_pairs:
            return math.gcd(results, PAIR_LANES)
        other = Index.of(Variable(0, (results if along_rows else length) - 1))

        def visit(graph: Graph, vector: Index) -> list[Index]:
            writes = self._writes(graph, *((other, vector) if along_rows else (vector, other)))
            return [write.address for write in writes]

        count = length if along_rows else results
        return choose_lanes(count, visit) if count >= 2 * WARP else 1

    def _writes(self, graph: Graph, result: Index, term: Index) -> list[Write]:
        op = self.reduces[0]
        dims, position = op.inputs[0].shape.dims, dict[int, Index]()
        for number, group in ((result, op.kept), (term, sorted(op.dimensions.data))):
            position.update(zip(group, delinearize(number, [dims[d] for d in group])))
        return writes_at(graph, self.outputs, dims, tuple(position[d] for d in range(len(dims))))

    def _terms(self, kernel: Kernel, result: Index, term: Index, mask: Value) -> list[Value]:
        """This also stores the outputs that are not reduced."""
        writes = self._writes(Graph(), result, term)
        lanes = max((v.size for v in result.variables | term.variables if v.is_lane), default=1)
        values = [kernel.nest.value(write.value, lanes) for write in writes if write.reduce]
        kernel.write([write for write in writes if not write.reduce], lanes, mask)
        return values

    def _partial_terms(self, kernel: Kernel, result: Index, part: Index, mask: Value) -> list[Value]:
        address = part * self.reduction.results + result
        return [kernel.nest.load(x, shape.element, address) for x, shape in zip(self.partials, self.shapes)]

    def _steps(self, kernel: Kernel, count: int) -> Iterator[Index]:
        """A sum over pairs has too few warps to hide its loads, so it starts several steps at once."""
        together = math.gcd(count, PAIR_STEPS) if self.reduction.over_pairs else 1
        with kernel.nest.loop(count // together) as turn:
            yield from (turn * together + step for step in range(together))

    def _emit(self, layout: _Layout, terms: Terms, is_first: bool) -> Kernel:
        per_block = THREADS // layout.group
        grid = layout.parts, ceil_div(layout.results, per_block)
        kernel = self.new_kernel(grid[0] * grid[1])
        b, nest, sums = kernel.b, kernel.nest, Sums(kernel, self.reduces, layout.result_lanes)
        offsets = partial_offsets(self.shapes, self.reduction.parts)[:-1]
        self.partials = [emit.address(b, kernel.scratch, hlo.U8, offset) for offset in offsets]
        part, block = delinearize(kernel.block, grid)
        threads = per_block // layout.columns, layout.group, layout.columns
        outer, member, column = delinearize(kernel.thread, threads)
        vector, has_result = kernel.clamp(block * per_block + outer * layout.columns + column, layout.results)
        result = vector * layout.result_lanes + nest.lanes(layout.result_lanes)

        start = sums.empty()
        if is_first:
            inits = [Graph().read(init, ()) for op in self.reduces for init in op.inputs[op.count :]]
            values = [nest.value(init, layout.result_lanes) for init in inits]
            start = sums.of(values, kernel.is_below(part + member, 1))
        totals = sums.variables(start)
        for step in self._steps(kernel, layout.steps):
            own = step * layout.group + member if commute(self.reduces) else member * layout.steps + step
            term, has_term = kernel.clamp(part * (layout.group * layout.steps) + own, layout.length)
            term = term * layout.term_lanes + nest.lanes(layout.term_lanes)
            sums.accumulate(
                totals, sums.of_terms(terms(kernel, result, term, b.and_(has_result, has_term)), has_term)
            )
        values = sums.across_threads([total.get() for total in totals], layout.columns, layout.group)

        arrays = self.partials if layout.parts > 1 else [kernel.outputs[n] for n in self.leaves]
        with nest.when(b.and_(has_result, kernel.is_below(member, 1))):
            for array, shape, value in zip(arrays, self.shapes, values):
                nest.store(array, shape.element, part * self.reduction.results + result, value)
        return kernel
