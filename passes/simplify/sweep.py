"""The engine of the simplifiers: one forward walk that rewrites, merges and removes instructions.

By the time the walk reaches an instruction, its operands are in their simplest form. What a rule
builds is simplified as it is built, so one walk does the work of many rounds.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from xdsl_hlo.analysis.loops import Loop, sole_callers
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.simplify.dce import is_dead, remove_dead_computations
from xdsl_hlo.passes.simplify.numbering import computation_key, value_key
from xdsl_hlo.passes.simplify.ranges import Interval, Ranges

# A rule gives a simpler equal of an instruction, or None.
Rewritten = hlo.Instruction | None
Rule = Callable[["Sweep", Any], Rewritten]
AnyRule = TypeVar("AnyRule", bound=Rule)

# How deep the rules may nest, each rewriting what the one before built.
MAX_DEPTH = 24

_VIEWS = (hlo.ReshapeOp, hlo.BroadcastOp, hlo.TransposeOp)


class Rules:
    """Rules in order of priority, indexed by the class of instruction that they rewrite."""

    def __init__(self, *parts: Rules):
        self._rules: list[tuple[tuple[type, ...], Rule]] = [rule for part in parts for rule in part._rules]
        self._by_class: dict[type, list[Rule]] = {}

    @staticmethod
    def of(kind: type[hlo.Instruction], rule: Rule) -> Rules:
        rules = Rules()
        rules.on(kind)(rule)
        return rules

    def on(self, *kinds: type[hlo.Instruction]) -> Callable[[AnyRule], AnyRule]:
        def add(rule: AnyRule) -> AnyRule:
            self._rules.append((kinds, rule))
            return rule

        return add

    def __getitem__(self, kind: type) -> list[Rule]:
        if kind not in self._by_class:
            self._by_class[kind] = [rule for kinds, rule in self._rules if issubclass(kind, kinds)]
        return self._by_class[kind]


class Sweep(hlo.Builder):
    """The walk over one computation, and the builder that its rules use.

    Building gives the simplest form of what was asked for, which may be any kind of instruction.
    """

    def __init__(
        self,
        module: hlo.HloModuleOp,
        computation: hlo.ComputationOp,
        rules: Rules,
        effects: hlo.Effects,
        ranges: Ranges,
    ):
        super().__init__(module, computation)
        self.ranges = ranges
        self._rules = rules
        self._effects = effects
        self._pinned = computation.pinned()
        # Each instruction seen, which keeps its key valid, and its simplest form.
        self._known: dict[Hashable, tuple[hlo.Instruction, hlo.Instruction]] = {}
        self._maybe_dead: list[hlo.Instruction] = []
        self._built: set[hlo.Instruction] = set()
        self._depth = 0

    def run(self, frozen: Iterable[hlo.Instruction]) -> None:
        """Simplify everything but the `frozen` instructions."""
        untouched = self._pinned.union(frozen)
        for op in self.computation.instructions:
            if not op.results[0].uses:
                self._maybe_dead.append(op)
            elif not (untouched and op in untouched) and op not in self._effects:
                self._visit(op)
            # Removing at once keeps the use counts true, which some rules read.
            self._remove_dead()

    def _visit(self, op: hlo.Instruction) -> None:
        self.anchor = self.origin = op
        self._built.clear()
        if (simplest := self._simplest(op)) is op:
            return
        self._maybe_dead += op.inputs
        hlo.redirect(op, simplest)
        # The name goes to what now does the work, since the reshapes around that tend to cancel.
        heir = simplest
        while isinstance(heir, _VIEWS) and not isinstance(op, _VIEWS) and heir.inputs[0] in self._built:
            heir = heir.inputs[0]
        if heir in self._built:
            heir.label = op.label

    def insert(self, op: Any) -> Any:
        simplest = self._simplest(super().insert(op))
        if simplest is op:
            self._built.add(op)
            self._maybe_dead.append(op)
        else:
            self._maybe_dead += op.inputs
            hlo.erase(op)
        return simplest

    def _simplest(self, op: hlo.Instruction) -> hlo.Instruction:
        key = value_key(op)
        known = self._known.get(key)
        if known is not None and known[1].parent is not None:
            return known[1]
        simplest = self._rewritten(op) or op
        if key is not None:
            self._known[key] = op, simplest
        return simplest

    def _rewritten(self, op: hlo.Instruction) -> Rewritten:
        result = None
        self._depth += 1
        for rule in self._rules[type(op)] if self._depth <= MAX_DEPTH else ():
            if (result := rule(self, op)) is not None:
                break
        self._depth -= 1
        return result

    def _remove_dead(self) -> None:
        while self._maybe_dead:
            op = self._maybe_dead.pop()
            if op.parent is not None and is_dead(op, self._effects) and op not in self._pinned:
                self._maybe_dead += op.inputs
                hlo.erase(op)


def sweep(module: hlo.HloModuleOp, rules: Rules, in_loops: Rules | None = None) -> None:
    """Apply rules, CSE and DCE everywhere but in fusions. Bodies of whiles may have rules of their own."""
    _merge_scalar_computations(module)
    effects, callers = hlo.Effects(module), sole_callers(module)
    for computation in module.computations(hlo.Role.SEQUENTIAL, hlo.Role.SCALAR):
        caller = callers.get(computation)
        chosen = in_loops if in_loops and isinstance(caller, hlo.WhileOp) else rules
        ranges = Ranges(_counter_ranges(computation, caller))
        Sweep(module, computation, chosen, effects, ranges).run(frozen_instructions(computation, caller))
    remove_dead_computations(module)


def frozen_instructions(
    computation: hlo.ComputationOp, caller: hlo.Instruction | None
) -> set[hlo.Instruction]:
    """What has to keep its form: a tile loop's updates, and the recomputations that a schedule relies on."""
    frozen = _accumulations(caller) if isinstance(caller, hlo.TileLoopOp) else set()
    if computation.module.schedule is not None:
        frozen.update(op for op in computation.instructions if ".remat" in op.id)
    return frozen


def _accumulations(loop: hlo.TileLoopOp) -> set[hlo.Instruction]:
    """The root, and all that touches the results so far."""
    found: set[hlo.Instruction] = {loop.body.root, *loop.body.parameters[1 : 1 + loop.count]}
    for op in loop.body.instructions:
        if not found.isdisjoint(op.inputs):
            found.add(op)
    return found


def _counter_ranges(
    computation: hlo.ComputationOp, caller: hlo.Instruction | None
) -> dict[hlo.Instruction, Interval]:
    if isinstance(caller, hlo.TileLoopOp):
        return {computation.parameters[0]: (0, caller.trips.data - 1)}
    loop = Loop.of(caller) if isinstance(caller, hlo.WhileOp) else None
    return loop.counter_ranges() if loop and loop.body is computation else {}


def _merge_scalar_computations(module: hlo.HloModuleOp) -> None:
    """Have all users of equal scalar computations name the first, so that they can be equal too."""
    scalar = set(module.computations(hlo.Role.SCALAR))
    first: dict[Hashable, str] = {}
    renamed: dict[str, str] = {}
    for computation in module.computations():
        for op in computation.instructions if renamed else ():
            for key in op.callee_keys():
                callee = op.properties.get(key)
                if isinstance(callee, hlo.CalleeAttr) and callee.data in renamed:
                    op.set(**{key: renamed[callee.data]})
        if computation in scalar and computation.parent_op() is module:
            name = first.setdefault(computation_key(computation), computation.id)
            if name != computation.id:
                renamed[computation.id] = name
