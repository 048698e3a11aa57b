"""Replacing an instruction by the computation that it runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.dce import remove_dead_computations

# Nested calls can stand for exponentially many instructions.
MAX_COPIED = 1_000_000


class Site(NamedTuple):
    """An instruction, the computation to put in its place, and the operand that is its first argument."""

    op: hlo.Instruction
    callee: hlo.ComputationOp
    first: int = 0


class Inliner:
    """Copies computations into `target`. Copies keep their names where those are free."""

    def __init__(self, target: hlo.ComputationOp, nested: tuple[type[hlo.Instruction], ...] = ()):
        self._nested = nested
        self._taken = {op.id for op in target.instructions}
        self._successors: dict[str, list[hlo.Instruction]] = {}
        for earlier, later in target.control_edges():
            self._successors.setdefault(earlier.id, []).append(later)

    def inline(self, sites: Iterable[Site]) -> None:
        """Take the sites in the order of the block. Their control edges go to each of the copies."""
        for op, callee, first in sites:
            result, order = self._expand(hlo.Builder.before(op), callee, op.inputs[first:], _after(op))
            for later in self._successors.get(op.id, ()):
                later.set(after=[*(name for name in _after(later) if name != op.id), *order] or None)
            hlo.redirect(op, result)

    def _expand(
        self,
        b: hlo.Builder,
        callee: hlo.ComputationOp,
        arguments: Sequence[hlo.Instruction],
        after: Sequence[str],
    ) -> tuple[hlo.Instruction, list[str]]:
        """The root's copy, and the names that a control successor of the whole has to follow."""
        values: dict[hlo.Instruction, hlo.Instruction] = {}
        renamed: dict[str, list[str]] = {}
        for op in callee.instructions:
            inputs = [values[x] for x in op.inputs]
            earlier = [*after, *(new for old in _after(op) for new in renamed[old])]
            if isinstance(op, hlo.ParameterOp):
                values[op], renamed[op.id] = arguments[op.number.data], earlier
            elif isinstance(op, self._nested):
                values[op], renamed[op.id] = self._expand(b, op.callees()[0], inputs, earlier)
            else:
                values[op] = self._copy_one(b, op, inputs, earlier)
                renamed[op.id] = [values[op].id]
        order = dict.fromkeys(name for names in renamed.values() for name in names)
        return values[callee.root], list(order)

    def _copy_one(
        self, b: hlo.Builder, op: hlo.Instruction, inputs: list[hlo.Instruction], after: list[str]
    ) -> hlo.Instruction:
        twin = b.copy(op, inputs)
        if op.id not in self._taken:
            self._taken.add(op.id)
            twin.label = op.label
        if after:
            twin.set(after=list(dict.fromkeys(after)))
        if twin.metadata is None and b.origin is not None:
            twin.metadata = b.origin.metadata
        return twin


def _after(op: hlo.Instruction) -> tuple[str, ...]:
    return op.after.data if op.after else ()


def _inline_all(module: hlo.HloModuleOp, kind: type[hlo.Instruction]) -> None:
    computations = module.computations()
    sizes: dict[hlo.ComputationOp, int] = {}
    sites: dict[hlo.ComputationOp, list[hlo.Instruction]] = {}
    staying = {module.entry}
    for computation in computations:
        instructions = computation.instructions
        sites[computation] = [op for op in instructions if isinstance(op, kind)]
        sizes[computation] = len(instructions) + sum(sizes[op.callees()[0]] for op in sites[computation])
        callers = (op for op in instructions if (op.regions or op.callee_keys()) and not isinstance(op, kind))
        staying.update(callee for op in callers for callee in op.callees())

    # Callees come first, so a region is done before the instruction that holds it is copied.
    targets = [c for c in computations if c in staying and sites[c]]
    copied = {op: sizes[op.callees()[0]] for c in targets for op in sites[c]}
    if sum(copied.values()) > MAX_COPIED:
        worst = max(copied, key=copied.__getitem__)
        raise hlo.HloError(
            f"inlining would copy {sum(copied.values()):,} instructions, over the limit of {MAX_COPIED:,}; "
            f"%{worst.id} in @{worst.computation.id} alone expands to {copied[worst]:,}"
        )
    for computation in targets:
        Inliner(computation, (kind,)).inline(Site(op, op.callees()[0]) for op in sites[computation])
    if targets:
        remove_dead_computations(module)


@dataclass(frozen=True)
class Inline(HloPass):
    """Replaces every call by the instructions of its callee.

    Calls that would expand to more than 1,000,000 instructions are an error.
    """

    name = "hlo-inline"

    def run(self, module: hlo.HloModuleOp) -> None:
        _inline_all(module, hlo.CallOp)


@dataclass(frozen=True)
class Unfuse(HloPass):
    """Replaces every fusion by the instructions of its body."""

    name = "hlo-unfuse"

    def run(self, module: hlo.HloModuleOp) -> None:
        _inline_all(module, hlo.FusionOp)
