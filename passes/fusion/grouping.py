"""The second half of fusion: which stored values one kernel computes together."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl_hlo.analysis.kernels import is_long_reduce, loop_shape
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.fusion.inlining import MAX_KERNEL_OPS, Access, Inlining, Read, destinations

MAX_OUTPUTS = 24
MAX_SIBLINGS = 3  # the earlier readers of an array that a kernel tries to join
# A merge is given up when proving that it makes no cycle would visit more groups than this.
MAX_SEARCH = 64
MAX_EDGES = 2048  # or one group with more operands than this


@dataclass(eq=False)
class Group:
    """The outputs of one kernel, or one instruction that stays as it is."""

    members: list[hlo.Instruction]
    order: float  # greater than that of each group it depends on
    size: int = 0
    # The loops: their sizes, leaving out ones, and those that are reduced. None if it cannot merge.
    dims: hlo.Dims | None = None
    reduced: hlo.Dims | None = None
    has_dot: bool = False
    reads: dict[hlo.Instruction, set[Read]] = field(default_factory=dict)
    waits_for: set[hlo.Instruction] = field(default_factory=set)


def find_groups(computation: hlo.ComputationOp, inlining: Inlining, effects: hlo.Effects) -> list[Group]:
    """The groups, in an order in which they can run."""
    return _Grouping(computation, inlining, effects).merged()


class _Grouping:
    def __init__(self, computation: hlo.ComputationOp, inlining: Inlining, effects: hlo.Effects):
        pinned = computation.pinned()
        before = hlo.predecessors(computation, effects)
        self.position = {op: i for i, op in enumerate(before)}
        self.groups = {op: Group([op], i) for op, i in self.position.items()}
        for op, group in self.groups.items():
            if op in inlining.outputs:
                group.size = inlining.sizes[op]
                group.waits_for = {*destinations(op), *(x for x in before[op] if x in pinned)}
                if op not in pinned and not isinstance(op, hlo.ScatterOp):
                    _describe_loops(group, op)
            else:
                group.waits_for = set(before[op])
        for op, reads in inlining.reads.items():
            for read in reads if op not in inlining.inlined else ():
                self.groups[read.output].reads.setdefault(op, set()).add(read)
                self.groups[read.output].waits_for.add(op)

    def merged(self) -> list[Group]:
        readers: dict[tuple[hlo.Instruction, int], list[hlo.Instruction]] = {}
        for op in self.position:
            if self.groups[op].dims is None:
                continue
            reads = sorted(self.groups[op].reads.items(), key=lambda item: -self.position[item[0]])
            for source, _ in reads:
                self._try_merge(self.groups[source], self.groups[op])
            for source, how in reads:
                # Kernels that read the same elements at the same positions can read them once.
                for path in sorted({read.path for read in how if read.access <= Access.SOME}):
                    siblings = readers.setdefault((source, path), [])
                    for sibling in siblings[: -1 - MAX_SIBLINGS : -1]:
                        self._try_merge(self.groups[sibling], self.groups[op])
                    siblings.append(op)
        return sorted(dict.fromkeys(self.groups.values()), key=lambda group: group.order)

    def _try_merge(self, first: Group, second: Group) -> None:
        if first.order > second.order:
            first, second = second, first
        if first is second or not _can_share_a_kernel(first, second) or not self._move_ahead(first, second):
            return
        first.members = sorted(first.members + second.members, key=self.position.__getitem__)
        first.size, first.dims = first.size + second.size, second.dims
        first.reduced, first.has_dot = first.reduced or second.reduced, first.has_dot or second.has_dot
        first.waits_for |= second.waits_for
        for source, reads in second.reads.items():
            first.reads.setdefault(source, set()).update(reads)
        self.groups |= dict.fromkeys(second.members, first)

    def _move_ahead(self, first: Group, second: Group) -> bool:
        """Put all that `second` waits for ahead of `first`. That fails if some of it waits for `first`."""
        between: dict[Group, None] = {}
        pending, floor = [second], first.order - 1
        while pending:
            if len((group := pending.pop()).waits_for) > MAX_EDGES:
                return False
            for earlier in map(self.groups.__getitem__, group.waits_for):
                if earlier is first and group is not second:
                    return False
                if earlier.order < first.order:
                    floor = max(floor, earlier.order)
                elif earlier not in (first, group) and earlier not in between:
                    between[earlier] = None
                    pending.append(earlier)
            if len(between) > MAX_SEARCH:
                return False
        step = (first.order - floor) / (len(between) + 1)
        if step < 1e-9:
            return False
        for i, group in enumerate(
            sorted(between, key=lambda group: (group.order, self.position[group.members[0]]))
        ):
            group.order = floor + (i + 1) * step
        return True


def _describe_loops(group: Group, output: hlo.Instruction) -> None:
    dims = output.inputs[1].shape.dims if output.in_place() else loop_shape(output).dims
    moving = [d for d, size in enumerate(dims) if size > 1]
    group.has_dot = isinstance(output, hlo.DotOp)
    if isinstance(output, hlo.ReduceOp) and is_long_reduce(output):
        if not hlo.simple_combiner(output.callees()[0]):
            return
        group.reduced = tuple(i for i, d in enumerate(moving) if d in output.dimensions.data)
    group.dims = tuple(dims[d] for d in moving)


def _can_share_a_kernel(first: Group, second: Group) -> bool:
    if first.dims is None or second.dims is None:
        return False
    if first.size + second.size > MAX_KERNEL_OPS or len(first.members + second.members) > MAX_OUTPUTS:
        return False
    # A kernel has one dot, or reductions over one set of loops.
    if first.has_dot + second.has_dot + len({first.reduced, second.reduced} - {None}) > 1:
        return False
    if _overwrites_what_is_read(first, second) or _overwrites_what_is_read(second, first):
        return False
    passed = {op: second.reads[op] for op in first.members if op in second.reads}
    if any(op.in_place() or is_long_reduce(op) for op in passed):
        return False
    reads = [read for how in passed.values() for read in how]
    if first.dims == second.dims and all(read.access is Access.IN_STEP for read in reads):
        return True
    return _is_transposed_product(first, second, reads)


def _is_transposed_product(first: Group, second: Group, reads: list[Read]) -> bool:
    """A dot whose only reader transposes or reshapes it takes on that reader's loops."""
    dot = first.members[0]
    if not first.has_dot or len(first.members) > 1 or len(reads) != 1 or reads[0].access > Access.PERMUTED:
        return False
    chain = [dot]
    while chain[-1].result.has_one_use() and chain[-1] not in second.members and chain[-1].users:
        chain += chain[-1].users
    reshapes = [op for op in chain if isinstance(op, hlo.ReshapeOp)]
    runs = [run for op in reshapes for run in hlo.reshape_groups(op.inputs[0].shape.dims, op.shape.dims)]
    return chain[-1] in second.members and all(min(map(len, run)) == 1 for run in runs)


def _overwrites_what_is_read(writer: Group, other: Group) -> bool:
    targets = [target for op in writer.members for target in destinations(op)]
    return any(
        target in other.reads or any(target is op or target in destinations(op) for op in other.members)
        for target in targets
    )
