"""Fusions that go on computing with the rows that they have reduced."""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl_hlo.analysis.gpu import Reduction, long_reduces, reduces_rows
from xdsl_hlo.analysis.kernels import loop_shape
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.fusion.inlining import MAX_KERNEL_OPS

MAX_REDUCES = 8
_NEVER = (hlo.DotOp, hlo.ScatterOp, hlo.DynamicUpdateSliceOp, hlo.UnfoldOp)


class Rows(NamedTuple):
    number: int
    length: int


@dataclass(frozen=True)
class FuseRows(HloPass):
    """Merges a fusion that reduces rows with those that use each row's result in that row alone.

    Softmax and layer norm become one GPU kernel each, which keeps a row in registers between its
    reductions. It runs after `hlo-fuse`, and only the GPU back end can emit what it makes.
    """

    name = "hlo-fuse-rows"

    def run(self, module: hlo.HloModuleOp) -> None:
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            _Merger(computation).run()


class _Merger:
    def __init__(self, computation: hlo.ComputationOp):
        self.computation, self.pinned = computation, computation.pinned()
        self.position = {op: i for i, op in enumerate(computation.instructions)}
        self.rows: dict[hlo.Instruction, Rows] = {}

    def run(self) -> None:
        for op in self.computation.instructions:
            if not isinstance(op, hlo.FusionOp) or op in self.pinned:
                continue
            while producer := self._producer_to_merge(op):
                rows, op = self.rows.pop(producer), self._merge(producer, op)
                self.rows[op] = rows
            if op not in self.rows and (rows := _own_rows(op)):
                self.rows[op] = rows

    def _producer_to_merge(self, op: hlo.FusionOp) -> hlo.FusionOp | None:
        body, sources = op.body.instructions, [_source(x) for x in op.inputs]
        for producer in dict.fromkeys(sources):
            if not isinstance(producer, hlo.FusionOp) or producer not in self.rows or producer.is_root:
                continue
            before, rows = producer.body.instructions, self.rows[producer]
            if len(before) + len(body) > MAX_KERNEL_OPS or not _has_loops_of(op, rows):
                continue
            passed = [p for p, source in zip(op.body.parameters, sources) if source is producer]
            readers = (user for value in _results(producer) for user in value.users if user is not op)
            if (
                len(long_reduces(before + body)) <= MAX_REDUCES
                and _stays_in_its_row(op, passed, rows)
                and all(self.position[user] > self.position[op] for user in readers)
            ):
                return producer
        return None

    def _merge(self, first: hlo.FusionOp, second: hlo.FusionOp) -> hlo.FusionOp:
        """The new fusion takes the place of the second."""
        b = hlo.Builder.before(second)
        inner = hlo.Builder.new_computation(second.module, f"rows.{second.id}")
        operands = list(dict.fromkeys(x for x in first.inputs + second.inputs if _source(x) is not first))
        inside = {x: inner.parameter(i, x.any_shape) for i, x in enumerate(operands)}
        old = _results(first) + _results(second)
        for fusion in (first, second):
            twins: dict[hlo.Instruction, hlo.Instruction] = {}
            for op in fusion.body.instructions:
                if isinstance(op, hlo.ParameterOp):
                    twins[op] = inside[fusion.inputs[op.number.data]]
                elif not isinstance(op, hlo.TupleOp):
                    twins[op] = inner.copy(op, [twins[x] for x in op.inputs])
            for value in _results(fusion):
                leaf = value.index.data if isinstance(value, hlo.GetTupleElementOp) else 0
                inside[value] = twins[fusion.outputs()[leaf]]

        kept = [x for x in old if x.is_root or any(user is not second for user in x.users)]
        results = [inside[x] for x in kept]
        body = inner.finish(results[0] if len(kept) == 1 else inner.tuple(results))
        merged = b(hlo.FusionOp, *operands, body=body, kind="kInput", name=second.id)
        self.position[merged] = self.position[second]
        for leaf, value in enumerate(kept):
            value.result.replace_all_uses_with((b.item(merged, leaf) if len(kept) > 1 else merged).result)
        for fusion in (second, first):
            for op in (*fusion.users, fusion):
                hlo.erase(op)
        return merged


def _source(op: hlo.Instruction) -> hlo.Instruction:
    return op.inputs[0] if isinstance(op, hlo.GetTupleElementOp) else op


def _results(fusion: hlo.FusionOp) -> list[hlo.Instruction]:
    return fusion.users if isinstance(fusion.any_shape, hlo.TupleShape) else [fusion]


def _own_rows(op: hlo.FusionOp) -> Rows | None:
    """The rows that it reduces, unless they are so few and long that several blocks should share each.

    A sum over pairs is faster in the kernel of reductions, and its result is small.
    """
    if not long_reduces(op.outputs()):
        return None
    reduction = Reduction.of(op)
    rows = Rows(reduction.results, reduction.length)
    return rows if reduction.parts <= 4 and not reduction.over_pairs and _has_loops_of(op, rows) else None


def _has_loops_of(op: hlo.FusionOp, rows: Rows) -> bool:
    body, size = op.body.instructions, rows.number * rows.length
    by_item = not op.is_root and all(isinstance(user, hlo.GetTupleElementOp) for user in op.users)
    return (
        (by_item or isinstance(op.any_shape, hlo.Shape))
        and not any(isinstance(inner, _NEVER) for inner in body)
        and all(loop_shape(output).size in (rows.number, size) for output in op.outputs())
        and all(
            hlo.simple_combiner(reduce.callees()[0])
            and reduces_rows(reduce)
            and (reduce.shape.size, reduce.inputs[0].shape.size) == (rows.number, size)
            for reduce in long_reduces(body)
        )
    )


def _stays_in_its_row(op: hlo.FusionOp, parameters: list[hlo.ParameterOp], rows: Rows) -> bool:
    """Whether these parameters are read only at the current position, or once for the current row."""
    reached: set[hlo.Instruction] = set(parameters)
    for inner in op.body.instructions:
        if reached.isdisjoint(inner.inputs) or isinstance(inner, hlo.TupleOp):
            continue
        reached.add(inner)
        if isinstance(inner, hlo.BroadcastOp):
            is_new = [d not in inner.dimensions.data for d, size in enumerate(inner.shape.dims) if size > 1]
            in_order = is_new == sorted(is_new) and inner.dimensions.data == tuple(
                sorted(inner.dimensions.data)
            )
            if not in_order or inner.shape.size not in (rows.number, rows.number * rows.length):
                return False
        elif long_reduces([inner]):
            if inner.inputs[1] in reached:
                return False
        elif not isinstance(inner, hlo.Elementwise | hlo.ReshapeOp):
            return False
    return True
