"""The boundary of a JAX `shard_map`, in terms of slices and collectives."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xdsl_hlo.analysis.grid import MAX_MEMBERS
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.scanner import STRING, unquote
from xdsl_hlo.passes.base import HloPass

TO_LOCAL, TO_GLOBAL = "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"
_MESH = r"<\[([^\]]*)\](?:, device_ids=\[([\d, ]*)\])?>"
_SHARDING = re.compile(rf"<(?:@([\w.$\-]+)|mesh{_MESH}), \[([^\]]*)\]")


class _Sharding(NamedTuple):
    devices: np.ndarray  # the partition at each position of the mesh
    axes: list[list[int]]  # for each dimension, the axes of the mesh that divide it, major first

    @property
    def counts(self) -> list[int]:
        """How many shards there are along each dimension."""
        return [math.prod(self.devices.shape[axis] for axis in axes) for axes in self.axes]

    def groups(self) -> np.ndarray:
        """Each row has a partition for each shard, in row-major order of the shards."""
        used = [axis for axes in self.axes for axis in axes]
        unused = [axis for axis in range(self.devices.ndim) if axis not in used]
        return self.devices.transpose(unused + used).reshape(-1, math.prod(self.counts))


def boundaries(module: hlo.HloModuleOp) -> list[hlo.CustomCallOp]:
    ops = (op for computation in module.computations() for op in computation.instructions)
    calls = (op for op in ops if isinstance(op, hlo.CustomCallOp))
    return [op for op in calls if op.custom_call_target.data in (TO_LOCAL, TO_GLOBAL)]


def _notes(op: hlo.Instruction | hlo.HloModuleOp) -> str:
    return dict(op.extras.data if op.extras else ()).get("frontend_attributes", "")


def _note(op: hlo.Instruction, key: str) -> str:
    found = re.search(rf"xla\.sdy\.{key}=({STRING})", _notes(op))
    return unquote(found[1]) if found else op.fail(f"needs the frontend attribute xla.sdy.{key}")


def _shardings(op: hlo.CustomCallOp) -> list[_Sharding]:
    """Axes that are not manual are left to the compiler, and this one repeats the work along them."""
    meshes = {
        name: mesh for name, *mesh in re.findall(rf"([\w.$\-]+) = #sdy\.mesh{_MESH}", _notes(op.module))
    }
    manual = re.findall(STRING, _note(op, "manual_axes"))
    shardings: list[_Sharding] = []
    for name, *mesh, dims in _SHARDING.findall(_note(op, "(?:in|out)_shardings")):
        op.require(not name or name in meshes, f"the module has no mesh @{name}")
        op.require(":(" not in dims, "sub-axes are not supported")
        axes, ids = meshes[name] if name else mesh
        sizes = {axis: int(size) for axis, size in re.findall(rf"({STRING})=(\d{{1,9}})", axes)}
        count = math.prod(sizes.values())
        op.require(0 < count <= MAX_MEMBERS and len(sizes) <= hlo.MAX_RANK, "its mesh is empty or too large")
        devices = [int(id) for id in re.findall(r"\d{1,9}", ids)] or list(range(count))
        op.require(
            sorted(devices) == list(range(count)), f"its mesh does not have the devices 0 to {count - 1}"
        )
        named = [
            [x for x in re.findall(STRING, dim) if x in manual] for dim in re.findall(r"\{[^}]*\}", dims)
        ]
        used = [axis for dim in named for axis in dim]
        op.require(len(sizes.keys() & used) == len(used), f"bad axes in {dims}")
        numbers = [[list(sizes).index(axis) for axis in dim] for dim in named]
        shardings.append(_Sharding(np.reshape(devices, list(sizes.values())), numbers))
    op.require(
        len(shardings) == len(op.inputs) == len(op.any_shape.leaves), "needs a sharding for each array"
    )
    return shardings


def _to_local(b: hlo.Builder, x: hlo.Instruction, sharding: _Sharding, shape: hlo.Shape) -> hlo.Instruction:
    groups, partition = sharding.groups(), b(hlo.PartitionIdOp)
    shard_of = np.argsort(groups, None) % groups.shape[1]
    starts = [
        b.reshape(b.dynamic_slice(b.constant(positions * size, hlo.S64), 0, partition, 1), ())
        for positions, size in zip(np.unravel_index(shard_of, sharding.counts), shape.dims)
    ]
    return b(hlo.DynamicSliceOp, x, *starts, dynamic_slice_sizes=shape.dims)


def _to_global(b: hlo.Builder, x: hlo.Instruction, sharding: _Sharding, channel: int) -> hlo.Instruction:
    groups, counts, dims = sharding.groups(), sharding.counts, x.shape.dims
    shards = b(
        hlo.AllGatherOp,
        b.reshape(x, (1, *dims)),
        shape=x.shape.with_dims((groups.shape[1], *dims)),
        dimensions=[0],
        channel_id=channel,
        replica_groups=tuple(map(tuple, groups.tolist())),
        use_global_device_ids=True,
    )
    interleaved = [axis for dim in range(len(dims)) for axis in (dim, len(dims) + dim)]
    whole = b.transpose(b.reshape(shards, (*counts, *dims)), interleaved)
    return b.reshape(whole, [count * size for count, size in zip(counts, dims)])


def _expand(op: hlo.CustomCallOp, shardings: list[_Sharding], channel: int) -> None:
    b, results = hlo.Builder.before(op), []
    is_entering = op.custom_call_target.data == TO_LOCAL
    for x, sharding, shape in zip(op.inputs, shardings, op.any_shape.leaves):
        whole, shard = (x.shape, shape) if is_entering else (shape, x.shape)
        sizes = [count * size for count, size in zip(sharding.counts, shard.dims)]
        if len(sharding.axes) != shard.rank or whole != shard.with_dims(sizes):
            op.fail(f"{whole} does not divide into {sharding.counts} shards of {shard}")
        if whole != shard:
            x = _to_local(b, x, sharding, shard) if is_entering else _to_global(b, x, sharding, channel)
        results.append(x)
    hlo.replace(op, b.tuple(results) if isinstance(op.any_shape, hlo.TupleShape) else results[0])


@dataclass(frozen=True)
class ExpandShardMap(HloPass):
    """Makes a JAX program with `shard_map` a group with one partition for each device of its mesh.

    Every partition takes and gives whole arrays. It slices its shards out of them where a `shard_map`
    begins, and gathers the others' shards where it ends.
    """

    name = "hlo-expand-shard-map"

    def run(self, module: hlo.HloModuleOp) -> None:
        shardings = {op: _shardings(op) for op in boundaries(module)}
        sizes = {sharding.devices.size for found in shardings.values() for sharding in found}
        if len(sizes) > 1:
            raise hlo.HloError(f"@{module.id} has meshes of different sizes: {sorted(sizes)}")
        ids = [op.channel for op in module.walk() if isinstance(op, hlo.Communication)] if sizes else []
        channel = max(ids, default=0) + 1
        pinned = {x for computation in {op.computation for op in shardings} for x in computation.pinned()}
        for op, found in shardings.items():
            op.require(op not in pinned, "cannot have control edges")
            _expand(op, found, channel)
        for size in sizes:
            extras = dict(module.extras.data if module.extras else ()) | {"num_partitions": str(size)}
            module.extras = hlo.PairsAttr(tuple(extras.items()))
