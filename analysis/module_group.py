"""Who talks to whom in a group of modules."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, cast

from xdsl.utils.disjoint_set import DisjointSet

from xdsl_hlo.analysis.call_graph import CallGraph
from xdsl_hlo.analysis.grid import Grid
from xdsl_hlo.dialects import hlo

_STEPS = (hlo.SendOp, hlo.SendDoneOp, hlo.RecvOp, hlo.RecvDoneOp)
_SINGLE_DEVICE = re.compile(r"\{\s*maximal\s+device=(\d{1,9})\b")


class Channel(NamedTuple):
    send: hlo.SendOp
    send_done: hlo.SendDoneOp
    recv: hlo.RecvOp
    recv_done: hlo.RecvDoneOp


class Site(NamedTuple):
    """An instruction that runs a computation, and as what."""

    op: hlo.Instruction
    role: str


def place(op: hlo.Instruction) -> str:
    return f"{op.opcode()} %{op.id} in @{op.module.id}"


class ModuleGroup:
    """The metadata of a group. It raises HloError where communication cannot be matched up.

    `channels` has the four instructions for each id; host transfers form none. `collectives` has the
    instructions that run together, one for each device. Those with the same id are matched by
    occurrence, because JAX gives one id to all. `companions` has the sets of loops, conditionals and
    calls whose computations talk to each other. `max_id` is -1 where there is no channel or group.
    """

    def __init__(self, modules: Sequence[hlo.HloModuleOp]):
        if not modules:
            raise hlo.HloError("a group needs a module")
        self.modules, self.grid = list(modules), Grid.of(modules)
        self._indices = {module: index for index, module in enumerate(modules)}
        self._sites: dict[hlo.ComputationOp, list[Site]] = {}
        found = [op for module in modules for op in self._visit(module)]
        for module in modules:
            self._check_placement(module)

        self.host_transfers = [op for op in found if not hlo.talks_to_peers(op)]
        self.channels = _channels([op for op in found if isinstance(op, hlo.Transfer)])
        self.collectives = self._collectives([op for op in found if isinstance(op, hlo.Collective)])
        ids = {ops[0].channel for ops in self.collectives if ops[0].channel}
        for id in sorted(ids & self.channels.keys()):
            raise hlo.HloError(f"id {id} names both a channel and a group of collectives")
        self.max_id = max([*ids, *self.channels], default=-1)
        self.companions = self._companions()
        self._together = {op: ops for ops in (*self.collectives, *self.companions) for op in ops}

    def index(self, op: hlo.Instruction) -> int:
        """The position in the group of the op's module."""
        return self._indices[op.module]

    def device(self, op: hlo.Instruction) -> int:
        """The single device of the op's sharding, or else its module's index."""
        found = _SINGLE_DEVICE.match(dict(op.extras.data if op.extras else ()).get("sharding", ""))
        return int(found[1]) if found else self.index(op)

    def peer(self, op: hlo.Transfer) -> hlo.Transfer:
        """The recv of a send, the recv-done of a send-done, and the other way round."""
        op.require(hlo.talks_to_peers(op), "a host transfer has no peer")
        channel = self.channels[op.channel]
        return channel[(channel.index(op) + 2) % 4]

    def together(self, op: hlo.Instruction) -> Sequence[hlo.Instruction]:
        """The op's companion set or group of collectives, or else the op alone."""
        return self._together.get(op, [op])

    def is_communicating(self, op: hlo.Instruction) -> bool:
        return hlo.talks_to_peers(op) or op in self._together

    def sites(self, computation: hlo.ComputationOp) -> list[Site]:
        """What runs a sequential computation, in program order."""
        return self._sites[computation]

    def members(self, op: hlo.Collective) -> list[hlo.Dims]:
        """The members that run a collective together, as groups or as (source, target) pairs."""
        if len(self.modules) == 1:
            return self.grid.resolve(op, range(self.grid.partitions))
        return self.grid.resolve(op, sorted({self.index(other) for other in self.together(op)}))

    def _visit(self, module: hlo.HloModuleOp) -> list[hlo.Communication]:
        """The module's communication in program order. A computation counts where it is first called."""
        sequences = hlo.read_schedule(module) if module.schedule is not None else {}

        def walk(computation: hlo.ComputationOp) -> Iterator[hlo.Communication]:
            for op in sequences.get(computation) or computation.instructions:
                if isinstance(op, hlo.Communication):
                    yield op
                for role, callee in _roles(op):
                    self._sites[callee].append(Site(op, role))
                    if len(self._sites[callee]) == 1:
                        yield from walk(callee)

        self._sites |= {computation: [] for computation in CallGraph(module).computations}
        return list(walk(module.entry))

    def _check_placement(self, module: hlo.HloModuleOp) -> None:
        in_kernels = set(module.computations(hlo.Role.FUSION, hlo.Role.SCALAR))
        for computation in module.all_computations():
            is_called = computation in self._sites
            for op in computation.instructions if computation in in_kernels or not is_called else ():
                if isinstance(op, hlo.Transfer if computation not in in_kernels else hlo.Communication):
                    raise hlo.HloError(
                        f"{place(op)} is in @{computation.id}, but only entry, while, conditional "
                        "and call computations may communicate"
                    )

    def _collectives(self, ops: Sequence[hlo.Collective]) -> list[list[hlo.Collective]]:
        by_id: dict[int, dict[int, list[hlo.Collective]]] = {}
        groups = [[op] for op in ops if not op.channel]  # across replicas, which run the same instruction
        for op in ops:
            if op.channel:
                by_id.setdefault(op.channel, {}).setdefault(self.device(op), []).append(op)
        for id, by_device in by_id.items():
            if len({len(own) for own in by_device.values()}) > 1:
                counts = ", ".join(f"{len(own)} on device {device}" for device, own in by_device.items())
                raise hlo.HloError(f"group {id}: its devices have different numbers of collectives: {counts}")
            groups += map(list, zip(*by_device.values()))
        return groups

    def _companions(self) -> list[list[hlo.Instruction]]:
        """Match the callers of computations that talk to each other, and then their callers in turn."""
        pending: deque[tuple[str, hlo.Instruction, hlo.Instruction]] = deque()
        for id, channel in self.channels.items():
            pending += [(f"channel {id}", channel.send, op) for op in channel]
        for ops in self.collectives:
            pending += [(f"group {ops[0].channel}", ops[0], op) for op in ops]
        sets: DisjointSet[hlo.Instruction] = DisjointSet()
        found: dict[hlo.Instruction, None] = {}
        matched: set[tuple[hlo.ComputationOp, hlo.ComputationOp]] = set()
        while pending:
            what, a, b = pending.popleft()
            if (a.computation, b.computation) in matched:
                continue
            matched.add((a.computation, b.computation))
            for ours, theirs in zip_longest(self._sites[a.computation], self._sites[b.computation]):
                if not ours or not theirs or ours.role != theirs.role:
                    raise hlo.HloError(f"{what}: the nesting differs: {self._nest(a)}, but {self._nest(b)}")
                for op in (ours.op, theirs.op):
                    if op not in found:
                        found[op] = None
                        sets.add(op)
                sets.union(ours.op, theirs.op)
                pending.append((what, ours.op, theirs.op))
        companions: dict[hlo.Instruction, list[hlo.Instruction]] = {}
        for op in found:
            companions.setdefault(sets.find(op), []).append(op)
        return list(companions.values())

    def _nest(self, op: hlo.Instruction) -> str:
        roles = [f"{site.role} of %{site.op.id}" for site in self._sites[op.computation]]
        return f"{place(op)} is in {' and '.join(roles) or 'the entry'}"


def _roles(op: hlo.Instruction) -> Iterator[tuple[str, hlo.ComputationOp]]:
    for number, callee in enumerate(op.callees() if isinstance(op, hlo.ControlFlow) else ()):
        if isinstance(op, hlo.WhileOp):
            yield ("the condition", "the body")[number], callee
        else:
            yield f"branch {number}" if isinstance(op, hlo.ConditionalOp) else "the callee", callee


def _channels(transfers: Sequence[hlo.Transfer]) -> dict[int, Channel]:
    by_id: dict[int, list[hlo.Transfer]] = {}
    for op in transfers:
        _check_pair(op)
        if hlo.talks_to_peers(op):
            by_id.setdefault(op.channel, []).append(op)
    channels: dict[int, Channel] = {}
    for id, ops in by_id.items():
        counts = Counter(map(type, ops))
        for kind in _STEPS:
            if counts[kind] != 1:
                found = ", ".join(map(place, ops))
                raise hlo.HloError(
                    f"channel {id} needs one {kind.opcode()}, not {counts[kind]}: it has {found}"
                )
        channels[id] = cast(Channel, Channel._make(sorted(ops, key=lambda op: _STEPS.index(type(op)))))
    return channels


def _check_pair(op: hlo.Transfer) -> None:
    """A start and its done hold a buffer between them, which nothing else may see."""
    if op.channel_id is None or op.channel_id.data < 0:
        raise hlo.HloError(f"{place(op)} needs a channel_id that is not negative")
    step = _STEPS.index(type(op))
    start, done = _STEPS[step - step % 2], _STEPS[step - step % 2 + 1]
    if type(op) is done:
        if type(op.inputs[0]) is not start:
            raise hlo.HloError(f"{place(op)}: its operand must be a {start.opcode()}")
        return
    if op.is_root or [type(user) for user in op.users] != [done]:
        raise hlo.HloError(f"{place(op)}: its only user must be a {done.opcode()}")
    user = cast(hlo.Transfer, op.users[0])
    if user.channel != op.channel:
        raise hlo.HloError(f"{place(op)} has id {op.channel}, but %{user.id} has id {user.channel}")
    if user.is_host_transfer != op.is_host_transfer:
        raise hlo.HloError(f"{place(op)} and %{user.id} differ in is_host_transfer")
