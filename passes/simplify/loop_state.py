"""Changing what a while loop carries, and running such changes over a module."""

from collections.abc import Callable, Iterator, Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.rewriter import Rewriter

from xdsl_hlo.analysis.loops import Loop, is_read_by_item, items_read, sole_callers
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.simplify.dce import remove_dead

# A step rewrites one loop, and says whether it did.
Step = Callable[[Loop, hlo.Effects], bool]


class CopyBudget:
    """Bounds the copying of callees: shared ones that nest can stand for exponentially many instructions."""

    def __init__(self, module: hlo.HloModuleOp):
        self._module = module
        self._left: int | None = None

    def allows(self, computation: hlo.ComputationOp) -> bool:
        """Take one copy out of the budget, if that is still possible."""
        if self._left is None:
            self._left = 2000 + 8 * sum(len(c.instructions) for c in self._module.computations())
        if self._left > 0:
            self._left -= len(computation.instructions)
            return True
        return False


def builder_after(op: hlo.Instruction) -> hlo.Builder:
    b = hlo.Builder(op.module, op.computation, op)
    b.anchor = op.next_op if isinstance(op.next_op, hlo.Instruction) else None
    return b


def _retype(op: hlo.Instruction, shape: hlo.AnyShape) -> None:
    if shape != op.any_shape:
        Rewriter.replace_value_with_new_type(op.result, hlo.type_of(shape))
        op.layouts = None


def set_values(op: hlo.WhileOp, inits: Sequence[hlo.Instruction], nexts: Sequence[hlo.Instruction]) -> None:
    """Give the loop new tuples to start from and to go on with."""
    body = op.callees()[1]
    old = op.inputs[0], body.root
    op.operands = [hlo.Builder.before(op).tuple(inits).result]
    body.root = hlo.Builder(op.module, body, op).tuple(nexts)
    for before, after in zip(old, (op.inputs[0], body.root)):
        if isinstance(before, hlo.TupleOp) and not before.result.uses:
            after.label = before.label
            hlo.erase(before)


def _leaves(b: hlo.Builder, value: hlo.Instruction) -> list[hlo.Instruction]:
    shape = value.any_shape
    if isinstance(shape, hlo.Shape):
        return [value]
    return [leaf for i in range(len(shape.items)) for leaf in _leaves(b, b.item(value, i))]


def _nested(b: hlo.Builder, shape: hlo.AnyShape, leaves: Iterator[hlo.Instruction]) -> hlo.Instruction:
    if isinstance(shape, hlo.Shape):
        return next(leaves)
    return b.tuple([_nested(b, item, leaves) for item in shape.items])


def flatten_state(op: hlo.WhileOp) -> Loop:
    """Make the state a flat tuple that is built and taken apart item by item, the result included."""
    (condition, body), shape = op.callees(), op.any_shape
    flat = hlo.TupleShape(shape.leaves)
    for holder in (condition.parameters[0], body.parameters[0], op):
        if flat == shape and is_read_by_item(holder):
            continue
        uses = [(use.operation, use.index) for use in holder.result.uses]
        _retype(holder, flat)
        b = builder_after(holder)
        whole = _nested(b, shape, iter([b.item(holder, i) for i in range(len(flat.items))]))
        for user, index in uses:
            if flat != shape or not isinstance(user, hlo.GetTupleElementOp):
                user.operands[index] = whole.result
    init, root = op.inputs[0], body.root
    if flat != shape or not isinstance(init, hlo.TupleOp) or not isinstance(root, hlo.TupleOp):
        set_values(op, _leaves(hlo.Builder.before(op), init), _leaves(hlo.Builder(op.module, body, op), root))
    return Loop(op)


def set_init(loop: Loop, inits: Sequence[hlo.Instruction]) -> None:
    set_values(loop.op, inits, loop.nexts)


def keep_slots(loop: Loop, kept: Sequence[int], effects: hlo.Effects) -> None:
    """Remove the other slots. Only the computation of their own next values may still read them."""
    set_values(loop.op, [loop.inits[slot] for slot in kept], [loop.nexts[slot] for slot in kept])
    remove_dead(loop.condition, effects)
    remove_dead(loop.body, effects)
    numbers = {slot: number for number, slot in enumerate(kept)}
    for holder in loop.holders:
        for slot, reads in items_read(holder).items():
            for read in reads:
                if slot in numbers:
                    read.set(index=numbers[slot])
                else:
                    hlo.erase(read)
        _retype(holder, loop.op.inputs[0].any_shape)


def add_slots(
    loop: Loop, inits: Sequence[hlo.Instruction], nexts: Sequence[hlo.Instruction] = ()
) -> list[hlo.Instruction]:
    """Carry more values, and give their reads in the body. Without `nexts`, they are invariant."""
    shape = hlo.TupleShape(tuple(x.any_shape for x in [*loop.inits, *inits]))
    for holder in loop.holders:
        _retype(holder, shape)
    state = loop.body.parameters[0]
    b = builder_after(state)
    reads = [b.item(state, len(loop.inits) + i) for i in range(len(inits))]
    set_values(loop.op, [*loop.inits, *inits], [*loop.body.root.inputs, *(nexts or reads)])
    return reads


def _clone(module: hlo.HloModuleOp, computation: hlo.ComputationOp) -> hlo.ComputationOp:
    twin = computation.clone()
    for inner in twin.walk():
        if isinstance(inner, hlo.ComputationOp):
            inner.sym_name = StringAttr(module.names.fresh(inner.id))
    return module.add(twin)


def _whiles(module: hlo.HloModuleOp) -> list[hlo.WhileOp]:
    computations = module.computations(hlo.Role.SEQUENTIAL)
    return [op for c in computations for op in c.instructions if isinstance(op, hlo.WhileOp)]


def unshare_loops(module: hlo.HloModuleOp, budget: CopyBudget) -> bool:
    """Give each while its own condition and body. The loops inside the copies then share theirs."""
    loops, changed = _whiles(module), False
    callers = sole_callers(module) if loops else {}
    for op in loops:
        for key, callee in zip(op.callee_keys(), op.callees()):
            if callee not in callers and budget.allows(callee):
                op.set(**{key: _clone(module, callee).id})
                changed = True
    return changed


def _changeable_loops(module: hlo.HloModuleOp) -> list[hlo.WhileOp]:
    """The whiles that own their computations and are clear of control edges, innermost first."""
    loops = _whiles(module)
    callers = sole_callers(module) if loops else {}
    pinned = {c for c in {c for op in loops for c in (op.computation, *op.callees())} if c.control_edges()}
    return [
        op
        for op in loops
        if op.computation not in pinned and all(c in callers and c not in pinned for c in op.callees())
    ]


def rewrite_loops(module: hlo.HloModuleOp, steps: Sequence[Step], budget: CopyBudget | None = None) -> bool:
    """Take each loop through the steps, and say whether anything changed."""
    changed = unshare_loops(module, budget or CopyBudget(module))
    loops = _changeable_loops(module)
    if not loops:
        return changed
    effects = hlo.Effects(module)
    for op in loops:
        shape = op.any_shape
        loop = flatten_state(op)
        changed |= op.any_shape != shape
        for step in steps:
            if step(loop, effects):
                changed = True
                if op.parent is None:
                    break
                loop = Loop(op)
    return changed
