"""The rules of a module group, beyond those without which its metadata cannot be built."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xdsl_hlo.analysis.group_order import group_order
from xdsl_hlo.analysis.module_group import Channel, ModuleGroup, place
from xdsl_hlo.dialects import hlo


def verify_group(group: ModuleGroup) -> hlo.Sequences:
    """Check every rule, and give the order which shows that there is no deadlock."""
    _verify_host_transfers(group.host_transfers)
    for id, channel in group.channels.items():
        _verify_channel(group, id, channel)
    for ops in group.collectives:
        _verify_collectives(group, ops)
    for ops in group.companions:
        _verify_companions(group, ops)
    return group_order(group)


def _verify_host_transfers(transfers: Sequence[hlo.Communication]) -> None:
    starts: dict[tuple[hlo.HloModuleOp, int], hlo.Instruction] = {}
    for op in transfers:
        is_start = isinstance(op, hlo.SendOp | hlo.RecvOp)
        if is_start and (first := starts.setdefault((op.module, op.channel), op)) is not op:
            raise hlo.HloError(f"two host transfers share id {op.channel}: {place(first)} and {place(op)}")


def _verify_channel(group: ModuleGroup, id: int, channel: Channel) -> None:
    send, send_done, recv, recv_done = channel
    if send.data_shape != recv.data_shape:
        raise hlo.HloError(
            f"channel {id}: {place(send)} sends {send.data_shape}, "
            f"but {place(recv)} receives {recv.data_shape}"
        )
    for start, done in (send, send_done), (recv, recv_done):
        if group.device(start) != group.device(done):
            raise hlo.HloError(
                f"channel {id}: {place(start)} is on device {group.device(start)}, "
                f"but %{done.id} is on device {group.device(done)}"
            )
    if group.device(send) == group.device(recv):
        raise hlo.HloError(
            f"channel {id}: {place(send)} and {place(recv)} are both on device {group.device(send)}"
        )
    # A second caller would make a second send of the same channel.
    sites = group.sites(send.computation)
    while len(sites) == 1:
        sites = group.sites(sites[0].op.computation)
    if sites:
        raise hlo.HloError(
            f"channel {id} is run from two places: {place(sites[0].op)} and {place(sites[1].op)}"
        )


def _verify_collectives(group: ModuleGroup, ops: Sequence[hlo.Collective]) -> None:
    first = ops[0]
    ours = _facts(group, first)
    for op in ops[1:]:
        for (what, a), b in zip(ours.items(), _facts(group, op).values()):
            if a != b:
                values = "" if what == "to_apply" else f": {a} and {b}"
                raise hlo.HloError(
                    f"group {first.channel}: {place(first)} and {place(op)} differ in {what}{values}"
                )
    for size in sorted({len(members) for members in group.members(first)}):
        _verify_size(first, size)


def _facts(group: ModuleGroup, op: hlo.Collective) -> dict[str, object]:
    """What all the instructions of a group have to agree on."""
    return {
        "opcode": op.opcode(),
        "operand shapes": op.arrays(),
        "result shape": op.any_shape,
        "dimensions": dict(op.meaning()).get("dimensions"),
        "members": group.members(op),
        "to_apply": [hlo.simple_combiner(callee) or _outline(callee) for callee in op.callees()],
    }


def _outline(computation: hlo.ComputationOp) -> Hashable:
    """The same for computations that differ only in names."""
    numbers = {op: number for number, op in enumerate(computation.instructions)}
    return numbers[computation.root], *(
        (
            type(op),
            op.any_shape,
            *(numbers[x] for x in op.inputs),
            *(item for item in op.meaning() if item[0] not in op.callee_keys()),
            *map(_outline, op.callees()),
        )
        for op in numbers
    )


def _verify_size(op: hlo.Collective, size: int) -> None:
    for operand, result in zip(op.arrays(), op.any_shape.leaves):
        match op:
            case hlo.AllGatherOp():
                fits = result.dims[op.dimensions.data[0]] == size * operand.dims[op.dimensions.data[0]]
            case hlo.ReduceScatterOp():
                fits = operand.dims[op.dimensions.data[0]] == size * result.dims[op.dimensions.data[0]]
            case hlo.AllToAllOp():
                fits = (
                    operand.dims[op.dimensions.data[0]] % size == 0
                    if op.dimensions
                    else len(op.inputs) == size
                )
            case _:
                fits = True
        if not fits:
            raise hlo.HloError(
                f"{place(op)} cannot take {op.arrays()} to {op.any_shape} in a group of {size}"
            )


def _verify_companions(group: ModuleGroup, ops: Sequence[hlo.Instruction]) -> None:
    by_device: dict[int, hlo.Instruction] = {}
    for op in ops:
        if (first := by_device.setdefault(group.device(op), op)) is not op:
            raise hlo.HloError(
                f"{place(first)} and {place(op)} are companions, but both are on device {group.device(op)}"
            )


@dataclass(frozen=True)
class VerifyModuleGroup(ModulePass):
    """Checks the modules of a file as one group, and prints a deadlock as its cycle of instructions.

    [groups.md](groups.md) lists the rules.
    """

    name = "hlo-verify-module-group"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        verify_group(ModuleGroup(hlo.hlo_modules(op)))
