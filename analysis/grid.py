"""The members of a group, and which of them run a collective together."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl_hlo.dialects import hlo

MAX_MEMBERS = 4096


class Grid(NamedTuple):
    """A member is one replica of one partition. Its number is `replica * partitions + partition`."""

    replicas: int
    partitions: int

    @staticmethod
    def of(modules: Sequence[hlo.HloModuleOp]) -> "Grid":
        """Several modules are one partition each. A single module is all of its `num_partitions`."""
        replicas = {_count(module, "replica_count") for module in modules}
        partitions = {_count(module, "num_partitions") for module in modules}
        if len(replicas) != 1:
            raise hlo.HloError(f"the modules of a group need one replica_count, not {sorted(replicas)}")
        if len(modules) > 1 and not partitions <= {1, len(modules)}:
            raise hlo.HloError(
                f"a group of {len(modules)} modules cannot have num_partitions={max(partitions)}"
            )
        grid = Grid(replicas.pop(), max(len(modules), *partitions))
        if grid.size > MAX_MEMBERS:
            raise hlo.HloError(f"a group of {grid.size} members is over the limit of {MAX_MEMBERS}")
        return grid

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def member(self, replica: int, partition: int) -> int:
        return replica * self.partitions + partition

    def resolve(self, op: hlo.Collective, partitions: Sequence[int]) -> list[hlo.Dims]:
        """The groups or pairs of a collective, as members. `partitions` are those that have the op."""
        replicas = range(self.replicas)
        members = [self.member(replica, p) for replica in replicas for p in partitions]
        if isinstance(op, hlo.SpanningCollective) and op.use_global_device_ids.data:
            op.require(op.channel, "use_global_device_ids needs a channel_id")
            return _listed(op, members, "device")
        if not op.channel:
            groups = _listed(op, replicas, "replica")
            return [tuple(self.member(r, p) for r in group) for p in partitions for group in groups]
        if isinstance(op, hlo.SpanningCollective):
            groups = _listed(op, replicas, "replica")
            return [tuple(self.member(r, p) for r in group for p in partitions) for group in groups]
        groups = _listed(op, partitions, "partition")
        return [tuple(self.member(r, p) for p in group) for r in replicas for group in groups]


def _listed(op: hlo.Collective, ids: Sequence[int], what: str) -> list[hlo.Dims]:
    named = sorted(id for group in op.listed() for id in group)
    if strangers := set(named) - set(ids):
        op.fail(f"it names {what} {min(strangers)}, but is run only by {list(ids)}")
    if isinstance(op, hlo.CollectivePermuteOp):
        return list(op.listed())
    if op.listed() and (named != list(ids) or not all(op.listed())):
        op.fail(f"replica_groups must name each {what} of {list(ids)} once, and have no empty group")
    return list(op.listed()) or [tuple(ids)]


def _count(module: hlo.HloModuleOp, key: str) -> int:
    text = dict(module.extras.data if module.extras else ()).get(key, "1")
    if not text.isdecimal() or len(text) > 9 or not int(text):
        raise hlo.HloError(f"@{module.id}: {key} must be a positive number, not {text}")
    return int(text)
