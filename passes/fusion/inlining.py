"""The first half of fusion: which values are stored, and which are computed where they are read."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from xdsl_hlo.analysis.kernels import VIEWS, is_long_reduce
from xdsl_hlo.dialects import hlo

# A value with several readers is computed by each of them if that costs at most this many
# instructions, and reads little more than the value itself would be.
MAX_REPEATED_COST = 12
SMALL_BYTES = 256
# These bound a kernel's code, and with it the time that LLVM takes.
MAX_KERNEL_OPS = 400
MAX_COPIES = 32
# The changes of index between a kernel's position and a load. One after a reshape counts as several,
# since it can double the size of the address's expression.
MAX_PATH_LENGTH = 48
AFTER_RESHAPE = 6

_COMPUTED = (hlo.Elementwise, hlo.BitcastConvertOp, hlo.PadOp, hlo.ConcatenateOp, hlo.GatherOp, hlo.ReduceOp)
_ONLY_OUTPUTS = (hlo.DotOp, hlo.DynamicUpdateSliceOp, hlo.ScatterOp)


class Access(IntEnum):
    """How a kernel's positions map to those at which it reads a value."""

    IN_STEP = 0
    PERMUTED = 1
    SOME = 2  # each element at most once
    REPEATED = 3
    BY_DOT = 4


class Read(NamedTuple):
    """One way in which the kernel of `output` reads a value."""

    output: hlo.Instruction
    access: Access
    path: int = 0  # the same for the same chain of index changes
    copies: int = 1  # how often small reduces on the way spell it out


class Recipe(NamedTuple):
    """What it takes to compute a value again."""

    cost: int
    sources: frozenset[hlo.Instruction]


def is_fusible(op: hlo.Instruction) -> bool:
    return isinstance(op, (*VIEWS, *_COMPUTED, *_ONLY_OUTPUTS, hlo.IotaOp))


def is_scalar_constant(op: hlo.Instruction) -> bool:
    return isinstance(op, hlo.ConstantOp) and op.shape.size == 1


def destinations(op: hlo.Instruction) -> list[hlo.Instruction]:
    return [op.inputs[number] for number in op.in_place().values()]


class Inlining:
    """`outputs` are the fusible values that get a buffer. `inlined` are computed by their readers.

    A value can be both: a broadcast that is also a result. `reads` tells, for each value that is
    not inlined, which kernels read it and how.
    """

    def __init__(self, computation: hlo.ComputationOp):
        self.outputs: set[hlo.Instruction] = set()
        self.inlined: set[hlo.Instruction] = set()
        self.sizes: dict[hlo.Instruction, int] = {}
        instructions = computation.instructions
        self.reads: dict[hlo.Instruction, set[Read]] = {op: set() for op in instructions}
        self._paths: dict[tuple[int, hlo.Instruction, int], int] = {}
        self._path_lengths = {0: 0}
        self._reshaped_paths: set[int] = set()
        self._position = {op: i for i, op in enumerate(instructions)}
        self._updates = {target: op for op in instructions for target in destinations(op)}
        self._apart = computation.pinned()
        self._unvectorized: set[hlo.Instruction] = set()
        self._needed = {computation.root, *self._apart}
        self.recipes: dict[hlo.Instruction, Recipe] = {}
        for op in instructions:
            self._find_recipe(op)
        for op in reversed(instructions):
            self._decide(op)

    def _find_recipe(self, op: hlo.Instruction) -> None:
        if is_scalar_constant(op) or isinstance(op, hlo.IotaOp):
            self.recipes[op] = Recipe(0, frozenset())
        elif isinstance(op, (*VIEWS, hlo.Elementwise, hlo.BitcastConvertOp, hlo.PadOp, hlo.ConcatenateOp)):
            parts = {x: self.recipes.get(x) or Recipe(0, frozenset([x])) for x in op.inputs}
            # Scalars are computed once, outside the loops.
            cost = sum(part.cost for x, part in parts.items() if x.shape.size > 1 or op.shape.size == 1)
            cost += 0 if isinstance(op, VIEWS) else getattr(op, "COST", 2)
            sources = frozenset[hlo.Instruction]().union(*(part.sources for part in parts.values()))
            read = sum(min(x.shape.size, op.shape.size) * x.shape.element.bytes for x in sources)
            is_cheap = cost <= MAX_REPEATED_COST and read <= 1.25 * op.shape.bytes + SMALL_BYTES
            if (is_cheap or isinstance(op, VIEWS)) and len(sources) <= MAX_KERNEL_OPS:
                self.recipes[op] = Recipe(cost, sources)

    def _decide(self, op: hlo.Instruction) -> None:
        if is_scalar_constant(op):
            self.inlined.add(op)
            return
        if not is_fusible(op):
            self._needed.update(op.inputs)
            return
        reads = self.reads[op]
        if self._can_inline(op, reads):
            self.inlined.add(op)
            reads = self.reads.pop(op)
            for output in {read.output for read in reads}:
                self.sizes[output] += 1
        else:
            reads = set()
        if op in self._needed or op not in self.inlined:
            if isinstance(op, hlo.ReshapeOp):  # needs no kernel, as it shares its operand's buffer
                self._needed.add(op.inputs[0])
            else:
                self.outputs.add(op)
                self.sizes[op] = 1
                reads = reads | {Read(op, Access.IN_STEP)}
        self._pass_on(op, reads)

    def _can_inline(self, op: hlo.Instruction, reads: set[Read]) -> bool:
        if op in self._apart or not reads or isinstance(op, _ONLY_OUTPUTS) or is_long_reduce(op):
            return False
        if self._would_outlive_its_operand(op, reads):
            return False
        if op.operands and any(self._path_lengths[read.path] >= MAX_PATH_LENGTH for read in reads):
            return False
        if isinstance(op, (*VIEWS, hlo.IotaOp)):
            return len(reads) <= 16 * MAX_KERNEL_OPS and not _is_better_stored(op, reads)
        if any(read.access is Access.BY_DOT for read in reads):
            return isinstance(op, hlo.ConvertOp) and op.inputs[0].shape.bytes < op.shape.bytes
        if op.shape.size > 1 and any(read.output in self._unvectorized for read in reads):
            return False
        if any(self.sizes[read.output] >= MAX_KERNEL_OPS for read in reads):
            return False
        if op in self.recipes:
            is_free = not self.recipes[op].sources
            per_kernel = len(reads) / len({read.output for read in reads})
            return is_free or (op not in self._needed and per_kernel <= 4)
        read, *others = reads
        fits = read.copies * _copies(op) <= MAX_COPIES
        return not others and op not in self._needed and read.access < Access.REPEATED and fits

    def _would_outlive_its_operand(self, op: hlo.Instruction, reads: set[Read]) -> bool:
        """A small part of an array is taken before that is updated in place, or all of it would be copied."""
        if not isinstance(op, hlo.SliceOp | hlo.DynamicSliceOp | hlo.GatherOp):
            return False
        update = self._updates.get(op.inputs[0])
        if update is None or 4 * op.shape.size > op.inputs[0].shape.size:
            return False
        return any(self._position[read.output] > self._position[update] for read in reads)

    def _pass_on(self, op: hlo.Instruction, reads: set[Read]) -> None:
        updated = op.in_place().values()
        if updated:
            self._keep_readers_apart(op)
        if isinstance(op, hlo.ScatterOp) and _scatters_single_elements(op):
            self._unvectorized.add(op)
        if isinstance(op, hlo.ReshapeOp):
            self._reshaped_paths.update(read.path for read in reads)
        for number, operand in enumerate(op.inputs):
            if number in updated:
                self._needed.add(operand)
            elif (access := _access(op, number, operand.shape)) is Access.IN_STEP:
                self.reads[operand] |= reads
            else:
                for read in reads:
                    path = self._paths.setdefault((read.path, op, number), len(self._paths) + 1)
                    step = AFTER_RESHAPE if read.path in self._reshaped_paths else 1
                    self._path_lengths[path] = self._path_lengths[read.path] + step
                    self.reads[operand].add(
                        Read(read.output, max(access, read.access), path, read.copies * _copies(op))
                    )

    def _keep_readers_apart(self, update: hlo.Instruction) -> None:
        """What reads the array that an update overwrites has to finish before the update starts."""
        targets = destinations(update)
        for operand in update.inputs[len(targets) :]:
            if is_fusible(operand) and _may_read(operand, targets, update):
                self._apart.add(operand)


def _may_read(start: hlo.Instruction, targets: list[hlo.Instruction], update: hlo.Instruction) -> bool:
    """Whether a kernel that computes `start` could read a target, other than right where it writes."""
    pending, seen = [(start, True)], set[tuple[hlo.Instruction, bool]]()
    while pending and len(seen) < MAX_KERNEL_OPS:
        op, in_step = pending.pop()
        if op in targets:
            return True
        same_slice = isinstance(op, hlo.DynamicSliceOp) and op.inputs == [targets[0], *update.inputs[2:]]
        if same_slice and in_step and op.shape == update.inputs[1].shape:
            continue
        if (op, in_step) not in seen and is_fusible(op) and not isinstance(op, _ONLY_OUTPUTS):
            seen.add((op, in_step))
            pending += [(x, in_step and isinstance(op, hlo.Elementwise | hlo.ReshapeOp)) for x in op.inputs]
    return False


def _scatters_single_elements(op: hlo.ScatterOp) -> bool:
    dims = op.inputs[-1].shape.dims
    return op.inputs[-1].shape.size >= 64 and all(dims[d] == 1 for d in op.update_window_dims.data)


def _is_better_stored(view: hlo.Instruction, reads: set[Read]) -> bool:
    """A dot writes its result transposed for nothing. Otherwise a real transpose is done only once."""
    if not isinstance(view, hlo.TransposeOp) or not view.shape.dims:
        return False
    source = view.inputs[0]
    while isinstance(source, hlo.Elementwise | hlo.ReshapeOp) and source.result.has_one_use():
        source = source.inputs[0]
    if isinstance(source, hlo.DotOp) and source.result.has_one_use():
        return True
    moves_minor = view.dimensions.data[-1] != view.shape.rank - 1
    passes = sum({Access.BY_DOT: 0, Access.REPEATED: 2}.get(read.access, 1) for read in reads)
    return moves_minor and passes > 1


def _copies(op: hlo.Instruction) -> int:
    if isinstance(op, hlo.ReduceOp) and not is_long_reduce(op):
        return op.inputs[0].shape.size // max(1, op.shape.size)
    return 1


def _access(op: hlo.Instruction, number: int, operand: hlo.Shape) -> Access:
    match op:
        case hlo.Elementwise() | hlo.BitcastConvertOp() | hlo.ReshapeOp():
            return Access.IN_STEP if operand.size == op.shape.size else Access.REPEATED
        case hlo.DotOp():
            return Access.BY_DOT
        case hlo.TransposeOp():
            return Access.PERMUTED
        case hlo.ReduceOp() if number < op.count:
            return Access.IN_STEP if is_long_reduce(op) else Access.SOME
        case hlo.DynamicUpdateSliceOp() if number == 1:
            return Access.IN_STEP
        case hlo.ScatterOp() if number > op.count:
            return Access.SOME
        case hlo.ConcatenateOp():
            return Access.SOME
        case hlo.SliceOp() | hlo.DynamicSliceOp() | hlo.ReverseOp() | hlo.PadOp() if number == 0:
            return Access.SOME
        case hlo.UnfoldOp() | hlo.BroadcastOp() if operand.size >= op.shape.size:
            return Access.SOME
        case _:
            return Access.REPEATED
