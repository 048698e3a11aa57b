"""The passes that replace rare ops, and the loop that applies their rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.expand import (
    batch_norm,
    empty,
    fft,
    linear,
    movement,
    reductions,
    rng,
    select_and_scatter,
)
from xdsl_hlo.passes.expand.formulas import Formulas
from xdsl_hlo.passes.simplify.inline import MAX_COPIED

# A rule builds an op's replacement, or builds nothing and gives None.
Rule: TypeAlias = Callable[[Formulas, Any], hlo.Instruction | None]
Rules: TypeAlias = Mapping[type[hlo.Instruction], Rule]

BATCH_NORM: Rules = {
    hlo.BatchNormInferenceOp: batch_norm.inference,
    hlo.BatchNormTrainingOp: batch_norm.training,
    hlo.BatchNormGradOp: batch_norm.gradient,
}

RULES: Rules = {
    **BATCH_NORM,
    hlo.BitcastOp: movement.bitcast,
    hlo.BitcastConvertOp: movement.bitcast_convert,
    hlo.ConcatenateOp: movement.long_concatenate,
    hlo.CopyOp: movement.tuple_copy,
    hlo.SelectOp: movement.scalar_operands,
    hlo.ClampOp: movement.scalar_operands,
    hlo.SortOp: movement.sort_last_dimension,
    hlo.CustomCallOp: movement.custom_call,
    hlo.MapOp: reductions.map_op,
    hlo.ReduceOp: reductions.accumulate_in_f32,
    hlo.ReduceWindowOp: reductions.reduce_window,
    hlo.PrefixReduceOp: reductions.accumulate_in_f32,
    hlo.SelectAndScatterOp: select_and_scatter.select_and_scatter,
    hlo.DotOp: linear.narrow_result,
    hlo.ConvolutionOp: linear.narrow_result,
    hlo.CholeskyOp: linear.cholesky,
    hlo.TriangularSolveOp: linear.triangular_solve,
    hlo.FftOp: fft.fft,
    hlo.RngBitGeneratorOp: rng.bit_generator,
    hlo.RngOp: rng.rng,
}


@dataclass(frozen=True)
class Expand(HloPass):
    """Rewrites rare ops into simpler ones, so that back ends see a small core.

    Afterwards there is no bitcast, map, batch-norm, select-and-scatter, cholesky, triangular-solve,
    fft, rng, rng-bit-generator or TopK custom call. Bitcast-convert keeps the width, copy takes arrays,
    select and clamp have no scalar operands, sort runs along the last dimension, sums and products of
    small floats accumulate in f32, a contraction's result is as wide as its operands, a reduce-window
    may pad with its initial value, a concatenate has at most 256 parts, and no op computes on an array
    without elements.
    """

    name = "hlo-expand"

    def run(self, module: hlo.HloModuleOp) -> None:
        _check_scalar_computations(module)
        expand_module(module, rule_for)


@dataclass(frozen=True)
class BatchNormExpander(HloPass):
    """Rewrites the three batch-norm ops into reductions and elementwise ops."""

    name = "hlo-batch-norm-expander"

    def run(self, module: hlo.HloModuleOp) -> None:
        expand_module(module, lambda op: BATCH_NORM.get(type(op)))


def rule_for(op: hlo.Instruction) -> Rule | None:
    return empty.rule_for(op) or RULES.get(type(op))


def _check_scalar_computations(module: hlo.HloModuleOp) -> None:
    """A map's rule and a kernel both copy all that such a computation calls, once for each call."""
    sizes: dict[hlo.ComputationOp, int] = {}
    for computation in module.computations():
        sizes[computation] = sum(1 + sum(sizes[c] for c in op.callees()) for op in computation.instructions)
    for computation in module.computations(hlo.Role.SCALAR):
        if (size := sizes[computation]) > MAX_COPIED:
            raise hlo.HloError(
                f"@{computation.id} expands to {size:,} instructions, over the limit of {MAX_COPIED:,}"
            )


def expand_module(module: hlo.HloModuleOp, choose: Callable[[hlo.Instruction], Rule | None]) -> None:
    """Rules may use rare ops themselves, also in new computations, so this goes on until none is left."""
    done: set[hlo.ComputationOp] = set()
    while waiting := [computation for computation in module.computations() if computation not in done]:
        for computation in waiting:
            _expand_computation(computation, choose)
        done.update(waiting)


def _expand_computation(
    computation: hlo.ComputationOp, choose: Callable[[hlo.Instruction], Rule | None]
) -> None:
    awaited = {earlier.id for earlier, _ in computation.control_edges()}
    pending = computation.instructions[::-1]
    while pending:
        op = pending.pop()
        if op.parent is None or (rule := choose(op)) is None:
            continue
        builder, previous = Formulas.at(op), op.prev_op
        with op.being_rewritten():
            result = rule(builder, op)
        if result is None:
            continue
        if (op.after or op.id in awaited) and result not in _between(previous, op):
            result = builder(hlo.OptBarrierOp, result)  # something has to carry the control edges
        new, operands = _between(previous, op), op.inputs
        for instruction in new:
            instruction.after = op.after
        if new and not result.result.uses:
            result.layouts = op.layouts
        hlo.replace(op, result)
        _erase_unused([*operands, *(x for x in new if x is not result)], awaited)
        pending += new


def _between(first: object, last: hlo.Instruction) -> list[hlo.Instruction]:
    """The instructions after `first` and before `last`, backwards."""
    found = [last]
    while found[-1].prev_op is not first:
        found.append(cast(hlo.Instruction, found[-1].prev_op))
    return found[1:]


def _erase_unused(candidates: list[hlo.Instruction], awaited: set[str]) -> None:
    """A fusion's body may not keep unused instructions."""
    while candidates:
        op = candidates.pop()
        if op.parent and isinstance(op, hlo.PureInstruction) and not op.result.uses and op.id not in awaited:
            candidates += op.inputs
            hlo.erase(op)
