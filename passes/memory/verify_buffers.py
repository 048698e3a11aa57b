"""A check of assigned buffers that shares no logic with the allocator.

It runs the schedule on paper, noting which array each range of bytes holds, and every array that
is read must still be there. It knows nothing of live ranges, so it also judges hand-edited slots.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl_hlo.analysis.call_graph import CallGraph
from xdsl_hlo.analysis.overwrite import overwritable, reads_what_it_updates
from xdsl_hlo.analysis.slots import ALIGNMENT, NO_SLOT, Slot, partial_offsets
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves
from xdsl_hlo.passes.base import HloPass

_READ_ONLY: Slot = ("constant", 0)
_HAS_OFFSETS = ("arena", "private")


@dataclass(eq=False)
class _Array:
    name: str
    slot: Slot
    size: int
    overwritten_by: str | None = None

    @property
    def block(self) -> Slot:
        """The allocation that it lies in."""
        return (self.slot[0], 0) if self.slot[0] in _HAS_OFFSETS else self.slot

    @property
    def start(self) -> int:
        return self.slot[1] if self.slot[0] in _HAS_OFFSETS else 0


Arrays = list[_Array]


@dataclass(frozen=True)
class _Rights:
    """The size of each block that may be written, and the slots that may only be updated in place."""

    blocks: dict[Slot, int]
    shared: set[Slot] = field(default_factory=set)
    is_threaded: bool = False


def verify_buffers(module: hlo.HloModuleOp) -> None:
    """Raise unless every instruction stays within its memory and reads what it should."""
    if module.arena_bytes is None or module.arena_bytes.data < 0:
        raise hlo.HloError(f"module @{module.id} has no buffers; run hlo-assign-buffers first")
    if not CallGraph(module).is_flat:
        raise hlo.HloError(f"module @{module.id} has buffers in a computation with several callers")
    entry, aliased, machine = module.entry, aliased_leaves(module), _Machine(module)
    shapes = entry.root.any_shape.leaves
    ends = [("argument", aliased[n]) if n in aliased else ("output", n) for n in range(len(shapes))]
    blocks = {("arena", 0): module.arena_bytes.data} | {end: x.bytes for end, x in zip(ends, shapes)}
    leaves = [(f"%{p.id}", leaf) for p in entry.parameters for leaf in p.any_shape.leaves]
    arguments = [
        machine.store(_Array(name, ("argument", n) if leaf.bytes else NO_SLOT, leaf.bytes))
        for n, (name, leaf) in enumerate(leaves)
    ]
    machine.run_into(entry, arguments, ends, _Rights(blocks))


class _Machine:
    def __init__(self, module: hlo.HloModuleOp):
        self.sequences = hlo.read_schedule(module)
        # What each block holds now, by offset.
        self.contents: dict[Slot, Arrays] = {}
        # Each change to a block: the place in it, what went, and what came.
        self.changes: list[tuple[Arrays, int, Arrays, Arrays]] = []

    def store(self, array: _Array) -> _Array:
        if array.size:
            self._overwrite(array, array.name, [array])
        return array

    def _overwrite(self, place: _Array, writer: str, new: Arrays) -> None:
        held = self.contents.setdefault(place.block, [])
        first = bisect_left(held, place.start + 1, key=lambda x: x.start + x.size)
        last = bisect_left(held, place.start + place.size, key=lambda x: x.start)
        self.changes.append((held, first, held[first:last], new))
        for old in held[first:last]:
            old.overwritten_by = writer
        held[first:last] = new

    def _undo(self, count: int) -> dict[_Array, str]:
        """Go back to when there were `count` changes. Gives what they overwrote, and by what."""
        lost: dict[_Array, str] = {}
        while len(self.changes) > count:
            held, first, gone, new = self.changes.pop()
            held[first : first + len(new)] = gone
            for array in new:
                lost.pop(array, None)
            for array in gone:
                lost[array], array.overwritten_by = array.overwritten_by or "", None
        return lost

    def write(self, op: hlo.Instruction, name: str, slot: Slot, size: int, rights: _Rights) -> _Array:
        array = _Array(name, slot, size)
        if size:
            room = rights.blocks.get(array.block)
            op.require(room is not None, f"may not write to {slot}")
            is_inside = 0 <= array.start <= (room or 0) - size
            op.require(is_inside, f"{size} bytes at {slot} leave the {room} bytes that there are")
            op.require(array.start % ALIGNMENT == 0, f"{slot} is not aligned to {ALIGNMENT} bytes")
        return self.store(array)

    def read(self, op: hlo.Instruction, arrays: Sequence[_Array]) -> None:
        for x in arrays:
            if x.overwritten_by:
                op.fail(f"{x.name} at {x.slot} is overwritten by {x.overwritten_by} while it is needed")

    def run(self, computation: hlo.ComputationOp, arguments: Arrays, rights: _Rights) -> Arrays:
        values: dict[hlo.Instruction, Arrays] = {}
        remaining = iter(arguments)
        for parameter in computation.parameters:
            values[parameter] = [next(remaining) for _ in parameter.any_shape.leaves]
        for op in self.sequences[computation]:
            if op not in values:
                values[op] = self._step(op, [values[x] for x in op.inputs], rights)
        self.read(computation.root, values[computation.root])
        return values[computation.root]

    def run_into(
        self, computation: hlo.ComputationOp, arguments: Arrays, ends: Sequence[Slot], rights: _Rights
    ) -> Arrays:
        results = self.run(computation, arguments, rights)
        for leaf, (result, end) in enumerate(zip(results, ends)):
            if result.size and result.slot != end:
                computation.root.fail(
                    f"result {leaf} must end in {end}, but {result.name} is in {result.slot}"
                )
        return results

    def _step(self, op: hlo.Instruction, inputs: list[Arrays], rights: _Rights) -> Arrays:
        match op:
            case hlo.ConstantOp():
                return [_Array(f"%{op.id}", _READ_ONLY, op.shape.bytes)]
            case hlo.GetTupleElementOp():
                whole = op.inputs[0].any_shape
                assert isinstance(whole, hlo.TupleShape)
                return inputs[0][whole.leaf_range(op.index.data)]
            case hlo.ReshapeOp() | hlo.OptBarrierOp() | hlo.AddDependencyOp():
                return inputs[0]
        leaves = [array for arrays in inputs for array in arrays]
        if isinstance(op, hlo.TupleOp):
            return leaves
        self.read(op, leaves)
        match op:
            case hlo.CallOp():
                return self.run(op.callees()[0], leaves, rights)
            case hlo.WhileOp():
                self.run(op.callees()[0], leaves, rights)
                self.read(op, leaves)
                return self.run_into(op.callees()[1], leaves, [x.slot for x in leaves], rights)
            case hlo.TileLoopOp():
                return self._tiles(op, leaves, rights)
        slots = op.slots.data if op.slots else ()
        op.require(len(slots) == len(op.any_shape.leaves), "needs a slot for each array of its result")
        for slot, shape in zip(slots, op.any_shape.leaves):
            op.require((slot == NO_SLOT) == (not shape.bytes), f"{shape} cannot be stored in {slot}")
        if isinstance(op, hlo.ConditionalOp):
            return self._branches(op, inputs[1:], slots, rights)
        return self._kernel(op, inputs, slots, rights)

    def _scratch(self, op: hlo.Instruction, rights: _Rights) -> _Array:
        size, slots = op.scratch.data if op.scratch else 0, op.scratch_slot.data if op.scratch_slot else ()
        op.require(size == 0 or (size > 0 and len(slots) == 1), "needs one slot for its scratch")
        return self.write(op, f"the scratch of %{op.id}", next(iter(slots), NO_SLOT), size, rights)

    def _kernel(
        self, op: hlo.Instruction, inputs: list[Arrays], slots: Sequence[Slot], rights: _Rights
    ) -> Arrays:
        updated, reusable = op.in_place(), overwritable(op)
        scratch = self._scratch(op, rights)
        results: Arrays = []
        finished: set[int] = set()
        for leaf, (slot, shape) in enumerate(zip(slots, op.any_shape.leaves)):
            if leaf in updated:
                old = inputs[updated[leaf]][0]
                op.require(
                    not old.size or old.slot == slot, f"must update {old.name} in {old.slot}, not {slot}"
                )
                if not isinstance(op, hlo.FusionOp) or not reads_what_it_updates(op, updated[leaf]):
                    finished.add(updated[leaf])
            else:
                finished.update(n for n in reusable.get(leaf, ()) if inputs[n][0].slot == slot)
            if leaf in updated and slot in rights.shared:
                results.append(self.store(_Array(f"%{op.id}", slot, shape.bytes)))
            else:
                results.append(self.write(op, f"%{op.id}", slot, shape.bytes, rights))
        self.read(
            op, [scratch, *results, *(x for n, xs in enumerate(inputs) if n not in finished for x in xs)]
        )
        return results

    def _branches(
        self, op: hlo.ConditionalOp, inputs: list[Arrays], slots: Sequence[Slot], rights: _Rights
    ) -> Arrays:
        """Each branch starts from the same memory, and what any of them overwrites is lost."""
        before, lost = len(self.changes), dict[_Array, str]()
        for branch, arguments in zip(op.callees(), inputs):
            self.run_into(branch, arguments, slots, rights)
            lost |= self._undo(before)
        for array, writer in lost.items():
            self._overwrite(array, writer, [])
        return [self.store(_Array(f"%{op.id}", slot, x.bytes)) for slot, x in zip(slots, op.any_shape.leaves)]

    def _tiles(self, op: hlo.TileLoopOp, leaves: Arrays, rights: _Rights) -> Arrays:
        index, carried, others = (
            _Array("the tile's number", _READ_ONLY, 4),
            leaves[: op.count],
            leaves[op.count :],
        )
        if op.threads.data == 1:
            results = self.run_into(op.body, [index, *leaves], [x.slot for x in carried], rights)
            self.read(op, others)
            return results
        op.require(not rights.is_threaded, "has threads inside a loop that has threads")
        private = op.private_bytes.data if op.private_bytes else 0
        op.require(private >= 0 and private % ALIGNMENT == 0, f"private_bytes is no multiple of {ALIGNMENT}")
        scratch, (partials, block) = self._scratch(op, rights), partial_offsets(op)
        needed = op.threads.data * private + (op.threads.data - 1) * block
        op.require(scratch.size >= needed, f"needs {needed} bytes of scratch for its threads")
        self.read(op, leaves)
        state = [
            self.store(_Array(x.name, ("partial", k), x.size)) if k in partials else x
            for k, x in enumerate(carried)
        ]
        blocks = {("private", 0): private} | {state[k].slot: state[k].size for k in partials}
        shared = {x.slot for k, x in enumerate(state) if k not in partials}
        self.run_into(
            op.body, [index, *state, *others], [x.slot for x in state], _Rights(blocks, shared, True)
        )
        results = [self.write(op, f"%{op.id}", x.slot, x.size, rights) for x in carried]
        self.read(op, [scratch, *results, *others])
        return results


@dataclass(frozen=True)
class VerifyBuffers(HloPass):
    """Fails if a slot leaves its memory, or a buffer is overwritten while it is still needed."""

    name = "hlo-verify-buffers"

    def run(self, module: hlo.HloModuleOp) -> None:
        verify_buffers(module)
