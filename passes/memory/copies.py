"""Copy insertion: a copy wherever a value is still needed when its buffer is overwritten.

Without a schedule, a copy is the last resort. The readers of the old value are first ordered before
the op that overwrites it, by control edges, and only a reader that depends on that op forces a copy.
"""

from collections import Counter, deque
from dataclasses import dataclass

from xdsl_hlo.analysis.dataflow import Dataflow, Flow, Value
from xdsl_hlo.analysis.ordering import Ordering, orderings
from xdsl_hlo.analysis.overwrite import reads_what_it_updates
from xdsl_hlo.analysis.slots import is_threaded
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.memory.edits import erase_unused, leaf_of, remove_copies, with_leaves
from xdsl_hlo.passes.memory.elision import is_plain_copy
from xdsl_hlo.passes.memory.flatten import flatten_call_graph

READ_ONLY = "a read-only value is overwritten"
STILL_NEEDED = "the value is needed after it is overwritten"
SELF_READ = "the op reads what it overwrites"
NOT_COMPUTED = "a constant or an argument is a result"
REPEATED = "one value is several results"
OCCUPIED = "the result's buffer is still in use when it is computed"
CYCLE = "results swap buffers"


def insert_copies(module: hlo.HloModuleOp, special_cases_only: bool = False) -> Dataflow:
    """Add the copies that the module needs, and give its dataflow afterwards."""
    flatten_call_graph(module)
    is_scheduled = module.schedule is not None
    if is_scheduled:
        hlo.write_schedule(module, hlo.read_schedule(module))
    for computation in () if special_cases_only else module.computations(hlo.Role.SEQUENTIAL):
        remove_copies(computation, filter(is_plain_copy, computation.instructions))
    # A copy starts a new chain of updates, and may change what a conditional updates in place.
    while True:
        if is_scheduled:
            hlo.write_schedule(module)
        dataflow = Dataflow(module)
        changes = [
            _Inserter(dataflow.flows[computation], ordering, not special_cases_only).run()
            for computation, ordering in orderings(module).items()
        ]
        if not any(changes):
            return dataflow


class _Inserter:
    """Decides on the copies of one computation, then adds them."""

    def __init__(self, flow: Flow, ordering: Ordering, checks_ranges: bool):
        self.flow, self.ordering, self.checks_ranges = flow, ordering, checks_ranges
        self.module = flow.computation.module
        self.overwritten_by: dict[Value, Value] = {}
        self.replaced: list[hlo.Instruction] = []

    def run(self) -> bool:
        """Whether it added a copy. The largest arrays choose first, and among equals the last update."""
        flow = self.flow
        updates = sorted((v for v in reversed(flow.values()) if v.updates), key=lambda v: -v.bytes)
        destinations = {v: reason for v in updates if v.updates and (reason := self._claim(v, v.updates))}
        results = {} if destinations or not flow.fills_results else self._result_copies()
        flow.ops.sort(key=self.ordering.position.__getitem__)
        flow.computation.reorder(flow.ops)
        by_op: dict[hlo.Instruction, dict[Value, str]] = {}
        for value, reason in destinations.items():
            by_op.setdefault(value.op, {})[value] = reason
        for op, reasons in by_op.items():
            self._copy_destinations(op, reasons)
        if results:
            self._copy_results(results)
        if self.replaced:
            erase_unused(self.replaced, flow.computation.pinned())
            self._keep_threads_apart([*destinations, *(flow.results[leaf] for leaf in results)], results)
        return bool(self.replaced)

    # Deciding

    def _claim(self, new: Value, old: Value) -> str | None:
        """Let `new` overwrite `old` in place, or say why a copy is needed."""
        flow, op = self.flow, new.op
        if flow.is_read_only(old):
            return READ_ONLY
        if self.checks_ranges:
            is_shared = len(old.readers) > 1
            if old in self.overwritten_by or old in flow.live_out or (is_shared and _is_cheap_to_redo(old)):
                return STILL_NEEDED
            if len(uses := flow.reads[op][old]) > len(new.destination):
                written = {use for v in flow.defines[op] if v.updates is old for use in v.destination}
                if not written.issuperset(uses):
                    return SELF_READ
            if not self.ordering.arrange([reader for reader in old.readers if reader is not op], op):
                return STILL_NEEDED
        self.overwritten_by[old] = new
        return SELF_READ if self.checks_ranges and not flow.safe_uses(new) else None

    def _result_copies(self) -> dict[int, str]:
        flow = self.flow
        reasons: dict[int, str] = {}
        placed: set[Value] = set()
        results = [(leaf, value) for leaf, value in enumerate(flow.results) if value]
        for leaf, value in sorted(results, key=lambda result: -result[1].bytes):
            first, home = value.origin, flow.homes.get(leaf)
            if first is home:
                continue
            if isinstance(first.op, hlo.ParameterOp | hlo.ConstantOp):
                reasons[leaf] = NOT_COMPUTED
            elif first in placed:
                reasons[leaf] = REPEATED
            elif home and self.checks_ranges and not self._vacate(self._last_in(home), first):
                reasons[leaf] = OCCUPIED
            else:
                placed.add(first)
        return reasons

    def _last_in(self, value: Value) -> Value:
        while value in self.overwritten_by:
            value = self.overwritten_by[value]
        return value

    def _vacate(self, old: Value, new: Value) -> bool:
        """Try to finish with `old` before `new` is written over it."""
        if old in self.flow.live_out or old.op is new.op:
            return False
        if new.op in old.readers and not self.flow.may_overwrite(new, old):
            return False
        return self.ordering.arrange([op for op in _touching(old) if op is not new.op], new.op)

    # Rewriting

    def _copy_destinations(self, op: hlo.Instruction, reasons: dict[Value, str]) -> None:
        build, inputs = hlo.Builder.before(op), op.inputs
        if isinstance(op, hlo.FusionOp):
            updates = [output for output in op.outputs() if output.in_place()]
            op.require(len(set(updates)) == len(updates), "one in-place update is several of its outputs")
        self.replaced += inputs
        new_leaves: list[dict[int, hlo.Instruction]] = [{} for _ in inputs]
        for new, reason in reasons.items():
            assert new.updates is not None
            number, leaf = new.destination[0]
            original = leaf_of(build, inputs[number], leaf)
            copy = _copy(build, original, new.updates, reason)
            if isinstance(op, hlo.FusionOp) and reads_what_it_updates(op, number):
                # Where the buffer is the fusion's to overwrite, it is the reads that get the copy.
                keeps_buffer = self.overwritten_by.get(new.updates) is new
                _split_parameter(op, new.leaf, original if keeps_buffer else copy)
                if not keeps_buffer:
                    continue
            for number, leaf in new.destination:
                new_leaves[number][leaf] = copy
        for number, (x, leaves) in enumerate(zip(inputs, new_leaves)):
            op.operands[number] = with_leaves(build, x, leaves).result

    def _copy_results(self, reasons: dict[int, str]) -> None:
        """Copy at the end, as a parallel move: no buffer is written while a pending copy reads it."""
        flow, root = self.flow, self.flow.computation.root
        build = hlo.Builder(self.module, flow.computation, root)
        sources = {leaf: leaf_of(build, root, leaf) for leaf in reasons}
        pending = {leaf: flow.results[leaf] for leaf in reasons}
        tenants = {leaf: self._last_in(flow.homes[leaf]) for leaf in reasons if leaf in flow.homes}
        unread, blocked = Counter(pending.values()), {value: leaf for leaf, value in tenants.items()}
        ready = deque(leaf for leaf in pending if leaf not in tenants or not unread[tenants[leaf]])
        copies: dict[int, hlo.Instruction] = {}

        def copy(leaf: int, reason: str) -> hlo.Instruction:
            made = _copy(build, sources[leaf], value := pending[leaf], reason)
            if value:
                value.readers.append(made)
                unread[value] -= 1
                if not unread[value] and value in blocked:
                    ready.append(blocked[value])
            return made

        for unfinished in reasons:
            while ready or unfinished in pending:
                if not ready:
                    sources[unfinished], pending[unfinished] = copy(unfinished, CYCLE), None
                    continue
                leaf = ready.popleft()
                copies[leaf] = copy(leaf, reasons[leaf])
                del pending[leaf]
                if leaf in tenants and self.module.schedule is None:
                    copies[leaf].set(after=[op.id for op in _touching(tenants[leaf])] or None)
        flow.computation.root = with_leaves(build, root, copies)
        self.replaced += [root, *sources.values()]

    def _keep_threads_apart(self, copied: list[Value | None], results: dict[int, str]) -> None:
        """Threads share a concatenated result, so a body that has to copy one runs on one thread."""
        loop = self.flow.computation.parent_op()
        if isinstance(loop, hlo.Instruction) and is_threaded(loop):
            for leaf, home in self.flow.homes.items():
                is_copied = leaf in results or any(value and value.origin is home for value in copied)
                if is_copied and loop.combiners.data[leaf] == loop.CONCATENATE:
                    loop.set(threads=1)


def _touching(value: Value) -> list[hlo.Instruction]:
    """The instructions that must be done before a value's buffer is free."""
    return value.readers or ([] if isinstance(value.op, hlo.ParameterOp) else [value.op])


def _is_cheap_to_redo(value: Value) -> bool:
    """Whether it is filled from scalars, which is faster than copying it and keeps nothing alive."""
    op = value.op
    if isinstance(op, hlo.FusionOp):
        inner = [x for x in op.body.instructions if x.any_shape.leaves[0].dims]
        is_fill = inner == [op.body.root] and isinstance(inner[0], hlo.BroadcastOp)
    else:
        is_fill = isinstance(op, hlo.EmptyOp | hlo.BroadcastOp)
    return is_fill and all(isinstance(x, hlo.ConstantOp) for x in op.inputs)


def _copy(build: hlo.Builder, x: hlo.Instruction, value: Value | None, reason: str) -> hlo.Instruction:
    if value and _is_cheap_to_redo(value):
        return build.copy(value.op, value.op.inputs)
    return build(hlo.CopyOp, x, reason=reason)


def _split_parameter(fusion: hlo.FusionOp, leaf: int, destination: hlo.Instruction) -> None:
    """Have one in-place output update a parameter of its own."""
    outputs = [(x, number) for x in fusion.outputs() for number in range(len(x.any_shape.leaves))]
    update, number = outputs[leaf]
    if isinstance(update, hlo.GetTupleElementOp):
        update, number = update.inputs[0], update.index.data
    operand = update.in_place()[number]
    shape = update.inputs[operand].shape
    update.operands[operand] = hlo.Builder.before(update).parameter(len(fusion.operands), shape).result
    destination = hlo.Builder.before(fusion).reshape(destination, shape.dims)
    fusion.operands = [*fusion.operands, destination.result]


@dataclass(frozen=True)
class CopyInsertion(HloPass):
    """Leaves just the copies that loops, branches, in-place updates and aliased outputs need.

    Each says why in `reason`. A schedule is kept. Without one, control edges put the readers of a
    value before the op that overwrites it wherever that saves a copy.
    """

    name = "hlo-copy-insertion"

    def run(self, module: hlo.HloModuleOp) -> None:
        insert_copies(module)


@dataclass(frozen=True)
class AddSpecialCaseCopies(HloPass):
    """Adds the copies that no order can avoid: of read-only values that are overwritten, of constants
    and arguments that are results, and of a value that is several results.
    """

    name = "hlo-add-special-case-copies"

    def run(self, module: hlo.HloModuleOp) -> None:
        insert_copies(module, special_cases_only=True)
