"""All the simplifications together."""

from dataclasses import dataclass

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.algebraic import MOTION, identities
from xdsl_hlo.passes.simplify.folding import LARGEST
from xdsl_hlo.passes.simplify.hoist import hoist_invariants
from xdsl_hlo.passes.simplify.sweep import Rules, sweep
from xdsl_hlo.passes.simplify.unroll import unrolling
from xdsl_hlo.passes.simplify.while_loops import STATE_STEPS, drop_unused_slots, simplify_control_flow

_IDENTITIES = identities(LARGEST)
_ALL = Rules(_IDENTITIES, MOTION)


@dataclass(frozen=True)
class Simplify(HloPass):
    """Algebra, constant folding, CSE, DCE and the simplification of tuples and loops, until little changes.

    With `hoist=false`, invariant work stays in its loop, which is slower and can need less memory.
    """

    name = "hlo-simplify"

    hoist: bool = True

    def run(self, module: hlo.HloModuleOp) -> None:
        # In a loop, a transpose stays where it is until it has had its chance to be hoisted.
        def clean_up() -> None:
            sweep(module, _ALL, in_loops=_IDENTITIES)

        clean_up()
        hoisting = [hoist_invariants, drop_unused_slots] if self.hoist else []
        simplify_control_flow(module, [unrolling(), *STATE_STEPS, *hoisting], clean_up)
        sweep(module, _ALL)
