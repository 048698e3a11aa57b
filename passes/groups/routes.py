"""A group made ready to run: ordered, and with an id for each meeting that says who takes part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.utils.disjoint_set import IntDisjointSet

from xdsl_hlo.analysis.module_group import ModuleGroup, place
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.groups.schedule import order_communication


class Route(NamedTuple):
    name: str  # what errors call it
    tag: int  # counts from 1
    # For each member that takes part, its group, or the (source, target) pairs that it is in.
    groups: dict[int, list[hlo.Dims]]


class Routes(dict[int, Route]):
    """By channel id. A route outlasts the inlining and renaming of its instructions."""

    def add(self, id: int, name: str, groups: Sequence[hlo.Dims]) -> None:
        self[id] = route = Route(name, len(self) + 1, {})
        for group in groups:
            for member in set(group):
                route.groups.setdefault(member, []).append(group)


def assign_routes(group: ModuleGroup) -> Routes:
    """Order the blocks, and give each group of collectives its own id. That leaves the metadata stale."""
    order_communication(group)
    _check_one_device_each(group)
    for module in group.modules:
        module.schedule = None
    routes, grid = Routes(), group.grid
    for id, channel in group.channels.items():
        ends = group.index(channel.send), group.index(channel.recv)
        pairs = [tuple(grid.member(replica, end) for end in ends) for replica in range(grid.replicas)]
        routes.add(id, f"channel {id}", pairs)
    first_id = max([0, group.max_id, *(op.channel for op in group.host_transfers)]) + 1
    for id, ops in enumerate(group.collectives, first_id):
        op = ops[0]
        where = f"on channel {op.channel}" if op.channel else "across replicas"
        routes.add(id, f"{op.opcode()} %{op.id} {where}", group.members(op))
        for op in ops:
            op.set(channel_id=id)
    nested = [ops for ops in group.companions if isinstance(ops[0], hlo.WhileOp) and _repeats(group, ops[0])]
    for id, loops in enumerate(nested, first_id + len(group.collectives)):
        _add_fence(loops, id, routes, grid.size)
    return routes


def _check_one_device_each(group: ModuleGroup) -> None:
    firsts: dict[hlo.HloModuleOp, hlo.Instruction] = {}
    for op in (op for ops in (*group.channels.values(), *group.collectives) for op in ops):
        if group.device(first := firsts.setdefault(op.module, op)) != group.device(op):
            raise hlo.HloError(f"{place(first)} and {place(op)} are on two devices, but a module runs on one")


def _repeats(group: ModuleGroup, op: hlo.Instruction) -> bool:
    """Whether an instruction can run more than once in a call."""
    sites = group.sites(op.computation)
    return len(sites) > 1 or any(isinstance(s.op, hlo.WhileOp) or _repeats(group, s.op) for s in sites)


def _add_fence(loops: Sequence[hlo.Instruction], id: int, routes: Routes, size: int) -> None:
    """Have peers meet after an inner loop. Otherwise 3 and 2 trips would pass for 2 and 3."""
    connected = IntDisjointSet(size=size)
    inside = [routes[op.channel] for loop in loops for op in hlo.communication_in(loop)]
    for route in inside:
        for member, groups in route.groups.items():
            for group in groups:
                connected.union(member, group[0])
    parts: dict[int, list[int]] = {}
    for member in range(size):
        parts.setdefault(connected[member], []).append(member)
    name = f"the end of the loop %{loops[0].id} around {inside[0].name}"
    routes.add(id, name, [tuple(part) for part in parts.values()])
    for loop in loops:
        b = hlo.Builder(loop.module, loop.computation, loop)
        b.anchor = loop.next_op if isinstance(loop.next_op, hlo.Instruction) else None
        nothing = b.constant(np.empty(0, np.uint8))
        b(hlo.AllGatherOp, nothing, name="fence", shape=nothing.shape, dimensions=[0], channel_id=id)
