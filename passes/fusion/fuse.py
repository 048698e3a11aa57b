"""Instruction fusion."""

from dataclasses import dataclass

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.fusion.grouping import Group, find_groups
from xdsl_hlo.passes.fusion.inlining import Inlining, destinations, is_scalar_constant
from xdsl_hlo.passes.simplify.dce import remove_dead
from xdsl_hlo.passes.simplify.inline import Unfuse


@dataclass(frozen=True)
class Fuse(HloPass):
    """Groups instructions into fusions, each of which is one kernel.

    A value with one reader is computed inside that reader's kernel, and a cheap one inside each
    reader's. Kernels with the same loops then merge into one with several outputs: elementwise
    ops, reductions over the same dimensions, in-place updates, and what follows a dot.
    """

    name = "hlo-fuse"

    def run(self, module: hlo.HloModuleOp) -> None:
        effects = hlo.Effects(module)
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            remove_dead(computation, effects)
            inlining = Inlining(computation)
            _Rewriter(computation, inlining).rewrite(find_groups(computation, inlining, effects))
            remove_dead(computation, effects)


@dataclass(frozen=True)
class MergeFusions(HloPass):
    """Merges fusions into their readers and with their siblings, by the rules of `hlo-fuse`."""

    name = "hlo-fusion-merger"

    def run(self, module: hlo.HloModuleOp) -> None:
        Unfuse().run(module)
        Fuse().run(module)


class _Rewriter:
    def __init__(self, computation: hlo.ComputationOp, inlining: Inlining):
        self.computation, self.module, self.inlining = computation, computation.module, inlining
        self.position = {op: i for i, op in enumerate(computation.instructions)}
        self.pinned = computation.pinned()
        self.stored: dict[hlo.Instruction, hlo.Instruction] = {}

    def rewrite(self, groups: list[Group]) -> None:
        outputs = self.inlining.outputs
        bodies = {group: self._contents(group) for group in groups if group.members[0] in outputs}
        others = [group.members[0] for group in groups if group not in bodies]
        kept = [
            op
            for op in others
            if op not in self.inlining.inlined or is_scalar_constant(op) or isinstance(op, hlo.ReshapeOp)
        ]
        wanted = {
            self.computation.root,
            *self.pinned,
            *(x for _, operands in bodies.values() for x in operands),
        }
        for op in reversed(kept):
            if op in wanted or op not in self.inlining.inlined:
                wanted.update([op, *op.inputs])

        b = hlo.Builder(self.module, self.computation)
        for group in groups:
            if group in bodies:
                self._fuse(b, *bodies[group], [op for op in group.members if op in wanted])
            elif (op := group.members[0]) in wanted:
                b.insert(op.detach() or op)
        # Only now, since a reshape that stays may also be copied into a later kernel.
        for op in filter(wanted.__contains__, others):
            op.operands = [self.stored.get(x, x).result for x in op.inputs]
        self.computation.root = self.stored.get(self.computation.root, self.computation.root)
        for op in reversed(self.position):
            if op in outputs or op not in wanted:
                hlo.erase(op)

    def _contents(self, group: Group) -> tuple[list[hlo.Instruction], list[hlo.Instruction]]:
        """A kernel's instructions in order, and its operands in order of first need."""
        inside, pending = set(group.members), list(group.members)
        while pending:
            op = pending.pop()
            for x in op.inputs[len(destinations(op)) :]:
                if x in self.inlining.inlined and x not in inside:
                    inside.add(x)
                    pending.append(x)
        ordered = sorted(inside, key=self.position.__getitem__)
        needs = [
            x
            for op in reversed(ordered)
            for i, x in enumerate(op.inputs)
            if x not in inside or i < len(destinations(op))
        ]
        return ordered, list(dict.fromkeys(needs))

    def _fuse(
        self,
        b: hlo.Builder,
        inside: list[hlo.Instruction],
        operands: list[hlo.Instruction],
        outputs: list[hlo.Instruction],
    ) -> None:
        main = next((op for op in inside if isinstance(op, hlo.DotOp)), outputs[-1])
        inner = hlo.Builder.new_computation(self.module, f"fused.{main.id}")
        parameters = {x: inner.parameter(i, x.any_shape) for i, x in enumerate(operands)}
        twins = dict(parameters)
        for op in inside:
            updated = len(destinations(op))
            inputs = [(parameters if i < updated else twins)[x] for i, x in enumerate(op.inputs)]
            twins[op] = inner.insert(op.copy(inputs))
            twins[op].after = None
        results = [twins[op] for op in outputs]
        body = inner.finish(results[0] if len(results) == 1 else inner.tuple(results))

        b.origin = main
        kind = (
            "kOutput"
            if isinstance(main, hlo.DotOp)
            else "kInput"
            if any(isinstance(op, hlo.ReduceOp) for op in outputs)
            else "kLoop"
        )
        fusion = b(
            hlo.FusionOp,
            *(self.stored.get(x, x) for x in operands),
            body=body,
            kind=kind,
            name=f"fusion.{main.id}",
        )
        if main in self.pinned:
            fusion.label, fusion.after = main.label, main.after
        for number, op in enumerate(outputs):
            b.origin = op
            self.stored[op] = b.item(fusion, number) if len(outputs) > 1 else fusion
