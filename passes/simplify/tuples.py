"""Identities of tuples."""

from dataclasses import dataclass
from typing import cast

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep, sweep

TUPLES = Rules()


@TUPLES.on(hlo.GetTupleElementOp)
def item_of_tuple(b: Sweep, op: hlo.GetTupleElementOp) -> Rewritten:
    # (x, y)[1] = y
    (source,) = op.inputs
    if not isinstance(source, hlo.TupleOp):
        return None
    return cast(hlo.Instruction, source.operands[op.index.data].owner)


@TUPLES.on(hlo.TupleOp)
def tuple_of_items(b: Sweep, op: hlo.TupleOp) -> Rewritten:
    # (t[0], t[1]) = t
    items = [x for i, x in enumerate(op.inputs) if isinstance(x, hlo.GetTupleElementOp) and x.index.data == i]
    if not items or len(items) < len(op.operands):
        return None
    (source,) = items[0].inputs
    return source if source.any_shape == op.any_shape and all(x.inputs[0] is source for x in items) else None


@dataclass(frozen=True)
class TupleSimplifier(HloPass):
    """Reads the items of a tuple from where they were made, and drops a tuple that rebuilds another."""

    name = "hlo-tuple-simplifier"

    def run(self, module: hlo.HloModuleOp) -> None:
        sweep(module, TUPLES)
