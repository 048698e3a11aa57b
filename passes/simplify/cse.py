"""Common subexpression elimination."""

from dataclasses import dataclass

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.sweep import Rules, sweep


@dataclass(frozen=True)
class Cse(HloPass):
    """Merges instructions that compute the same value, and equal scalar computations; removes dead code.

    Names, metadata and the order of commutative operands make no difference. Side effects, copies,
    `empty` arrays, barriers and instructions with control edges are never merged. Nor, in a scheduled
    module, is an instruction with `.remat` in its name.
    """

    name = "hlo-cse"

    def run(self, module: hlo.HloModuleOp) -> None:
        sweep(module, Rules())
