"""All the local rules, in one sweep."""

from dataclasses import dataclass

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.arithmetic import ARITHMETIC
from xdsl_hlo.passes.simplify.contractions import CONTRACTIONS, TRANSPOSE_FOLDING
from xdsl_hlo.passes.simplify.folding import TINY, folding
from xdsl_hlo.passes.simplify.movement import EMPTY, MOVEMENT
from xdsl_hlo.passes.simplify.reductions import REDUCTIONS
from xdsl_hlo.passes.simplify.reshape_mover import RESHAPE_MOVER
from xdsl_hlo.passes.simplify.slicing import SLICING
from xdsl_hlo.passes.simplify.sweep import Rules, sweep
from xdsl_hlo.passes.simplify.tuples import TUPLES


def identities(max_folded: int) -> Rules:
    """The rules that only remove work. Shapes come first, since the others expect their canonical form."""
    return Rules(TUPLES, EMPTY, MOVEMENT, SLICING, folding(max_folded), ARITHMETIC, REDUCTIONS, CONTRACTIONS)


# The rules that choose where transposes and reshapes happen.
MOTION = Rules(TRANSPOSE_FOLDING, RESHAPE_MOVER)

_LIGHT = Rules(identities(TINY), MOTION)


@dataclass(frozen=True)
class AlgebraicSimplifier(HloPass):
    """One sweep of algebraic identities, with CSE, DCE and the folding of tiny constants.

    No rewrite hides an overflow or a NaN, or changes the sign of a zero. Loops keep their state,
    and a tile loop's body keeps its root and the instructions that update its results.
    """

    name = "hlo-algebraic-simplifier"

    def run(self, module: hlo.HloModuleOp) -> None:
        sweep(module, _LIGHT)
