"""Ops with which the members of a module group talk to each other and to the host."""

from collections.abc import Iterator
from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def

from xdsl_hlo.dialects.attributes import CalleeAttr, DimsAttr, FlagAttr, GroupsAttr, NumberAttr
from xdsl_hlo.dialects.control import FusionOp
from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.dialects.instruction import Instruction
from xdsl_hlo.dialects.module import ComputationOp, HloModuleOp
from xdsl_hlo.dialects.reductions import check_combiner
from xdsl_hlo.dialects.shapes import TOKEN, U32, AnyShape, Dims, Shape, TupleShape, one_or_tuple

_CONTEXT_AND_TOKEN = (Shape(U32), Shape(TOKEN))


class GroupInstruction(Instruction):
    """An op that has a meaning only in a member of a group."""


@irdl_op_definition
class ReplicaIdOp(GroupInstruction):
    """The number of the replica that runs it, as a u32."""

    name = "hlo.replica_id"

    def infer(self) -> AnyShape:
        return Shape(U32)


@irdl_op_definition
class PartitionIdOp(GroupInstruction):
    """The number of the partition that runs it, as a u32. Each module of a group is a partition."""

    name = "hlo.partition_id"

    def infer(self) -> AnyShape:
        return Shape(U32)


class Communication(GroupInstruction):
    channel_id = opt_prop_def(NumberAttr)

    @property
    def channel(self) -> int:
        """The id, or 0 where there is none."""
        return max(0, self.channel_id.data) if self.channel_id else 0

    def has_own_effects(self) -> bool:
        """Other devices' dumps have collectives inside fusions, which have to load."""
        return not isinstance(self.computation.parent_op(), FusionOp)


class Transfer(Communication):
    """One of the four steps that take a value through a channel, or one of two to or from the host."""

    is_host_transfer = prop_def(FlagAttr, default_value=FlagAttr(False))

    def _require_token(self, number: int) -> None:
        self.require(self.inputs[number].any_shape == Shape(TOKEN), f"operand {number} is not a token")

    def _carried(self, shape: AnyShape) -> AnyShape:
        if not isinstance(shape, TupleShape) or shape.items[1:] != _CONTEXT_AND_TOKEN:
            self.fail(f"a transfer in flight is (data, u32[], token[]), not {shape}")
        return shape.items[0]

    @property
    def data_shape(self) -> AnyShape:
        return self._carried((self if isinstance(self, SendOp | RecvOp) else self.inputs[0]).any_shape)


@irdl_op_definition
class SendOp(Transfer):
    """Starts to send a value, and gives (data, context, token) for its send-done."""

    name = "hlo.send"
    operand = operand_def()
    token = operand_def()

    def infer(self) -> AnyShape:
        self._require_token(1)
        return TupleShape((self.inputs[0].any_shape, *_CONTEXT_AND_TOKEN))


@irdl_op_definition
class SendDoneOp(Transfer):
    """Waits until the value of a send has left, and gives a token."""

    name = "hlo.send_done"
    start = operand_def()

    def infer(self) -> AnyShape:
        self._carried(self.inputs[0].any_shape)
        return Shape(TOKEN)


@irdl_op_definition
class RecvOp(Transfer):
    """Makes room for a value, and gives (data, context, token) for its recv-done."""

    name = "hlo.recv"
    token = operand_def()
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        self._require_token(0)
        return TupleShape((self.data_shape, *_CONTEXT_AND_TOKEN))


@irdl_op_definition
class RecvDoneOp(Transfer):
    """Waits until the value of a recv has arrived, and gives (data, token)."""

    name = "hlo.recv_done"
    start = operand_def()

    def infer(self) -> AnyShape:
        return TupleShape((self.data_shape, Shape(TOKEN)))


class Collective(Communication):
    """An op that several members run together. Each operand has a result of its own."""

    arguments = var_operand_def()

    def listed(self) -> tuple[Dims, ...]:
        """The groups or pairs of ids that it names."""
        raise NotImplementedError

    def operand_shapes(self) -> list[Shape]:
        self.require(self.operands, "needs an operand")
        return self.arrays()


class _OverGroups(Collective):
    replica_groups = prop_def(GroupsAttr, default_value=GroupsAttr(()))

    def listed(self) -> tuple[Dims, ...]:
        return self.replica_groups.data

    def _along(self, dimensions: Dims) -> int:
        self.require(len(dimensions) == 1, "takes one dimension")
        self.require_dims(dimensions, min(shape.rank for shape in self.operand_shapes()))
        return dimensions[0]

    def _resized(self, dimensions: Dims) -> AnyShape:
        """The group's size decides the length of one dimension, so the group's verifier checks that."""
        dim, operands, results = self._along(dimensions), self.arrays(), self.any_shape.leaves
        if [x.rank for x in operands] != [x.rank for x in results]:
            self.fail(f"{self.any_shape} cannot be the result for {one_or_tuple(operands)}")
        return one_or_tuple([x.with_dim(dim, result.dims[dim]) for x, result in zip(operands, results)])


class SpanningCollective(_OverGroups):
    """A collective whose groups can span both replicas and partitions."""

    use_global_device_ids = prop_def(FlagAttr, default_value=FlagAttr(False))


class ReducingCollective(SpanningCollective):
    to_apply = prop_def(CalleeAttr)

    def check_callees(self) -> None:
        for shape in self.arrays():
            check_combiner(self, self.callees()[0], [shape])


@irdl_op_definition
class AllReduceOp(ReducingCollective):
    """The members' operands, combined element by element in the order of their group."""

    name = "hlo.all_reduce"

    def infer(self) -> AnyShape:
        return one_or_tuple(self.operand_shapes())


@irdl_op_definition
class ReduceScatterOp(ReducingCollective):
    """An all-reduce of which the k-th member of a group gets the k-th slice along a dimension."""

    name = "hlo.reduce_scatter"
    dimensions = prop_def(DimsAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        return self._resized(self.dimensions.data)


@irdl_op_definition
class AllGatherOp(SpanningCollective):
    """The members' operands, concatenated along a dimension in the order of their group."""

    name = "hlo.all_gather"
    dimensions = prop_def(DimsAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        return self._resized(self.dimensions.data)


@irdl_op_definition
class AllToAllOp(_OverGroups):
    """Piece k goes to the k-th member of the group, and piece k of the result comes from it.

    The pieces are equal slices of one operand along a dimension, or else the operands themselves.
    """

    name = "hlo.all_to_all"
    dimensions = opt_prop_def(DimsAttr)

    def infer(self) -> AnyShape:
        shapes = self.operand_shapes()
        if self.dimensions is None:
            self.require(len(set(shapes)) == 1, f"the operands differ: {shapes}")
            return TupleShape(tuple(shapes))
        self._along(self.dimensions.data)
        self.require(len(shapes) == 1, "takes one operand where it has a dimension")
        return shapes[0]


@irdl_op_definition
class CollectivePermuteOp(Collective):
    """Each target gets its source's operand. A member that is no target gets zeros."""

    name = "hlo.collective_permute"
    source_target_pairs = prop_def(GroupsAttr)

    def listed(self) -> tuple[Dims, ...]:
        return self.source_target_pairs.data

    def infer(self) -> AnyShape:
        self.require(all(len(pair) == 2 for pair in self.listed()), "takes pairs of a source and a target")
        for ends in zip(*self.listed()):
            self.require(len(set(ends)) == len(ends), "names a source or a target twice")
        return one_or_tuple(self.operand_shapes())


def talks_to_peers(op: Instruction) -> bool:
    return isinstance(op, Collective) or (isinstance(op, Transfer) and not op.is_host_transfer.data)


def communication_in(op: Instruction) -> Iterator[Communication]:
    """The instructions that talk to peers, among an op and all that it calls."""
    seen: set[ComputationOp] = set()
    pending = [op]
    while pending:
        if isinstance(op := pending.pop(), Communication) and talks_to_peers(op):
            yield op
        for callee in op.callees() if op.callee_keys() else ():
            if callee not in seen:
                seen.add(callee)
                pending += callee.instructions


def communicates(op: Instruction) -> bool:
    """Peers mirror a loop or a branch that communicates, so passes leave it in place."""
    return next(communication_in(op), None) is not None


def refuse_group_instructions(module: HloModuleOp) -> None:
    """Check that a module can run on its own."""
    for computation in module.computations():
        for op in computation.instructions:
            if isinstance(op, GroupInstruction):
                raise HloError(f"{op.opcode()} %{op.id} needs a group: use compile_group or evaluate_group")
