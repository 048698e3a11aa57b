"""What the members of a group compute together. Each collective sees all its group's operands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Protocol

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import flatten, unflatten
from xdsl_hlo.evaluator.semantics import Array, Value, one_or_tuple, semantics, token

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator


class Peers(Protocol):
    """A member's connection to the rest of its group."""

    member: int
    replica: int
    partition: int

    def group(self, op: hlo.Collective) -> Sequence[int]:
        """The members that run a collective with this one, in order, itself included."""
        ...

    def gather(self, op: hlo.Collective, array: Array, rows: Sequence[Array]) -> None:
        """Fill each row with the array of the member at that place in the group."""

    def permute(self, op: hlo.Collective, array: Array, result: Array) -> None: ...

    def start(self, op: hlo.Transfer, leaves: Sequence[Array]) -> None:
        """Start to send these arrays or to receive into them. They stay in use until `finish`."""

    def finish(self, op: hlo.Transfer) -> None: ...

    def check(self) -> None:
        """Raise an error if the group has to stop."""


def _peers(evaluator: Evaluator) -> Peers:
    if evaluator.peers is None:
        raise hlo.HloError("only a member of a group can communicate")
    return evaluator.peers


def _gathered(evaluator: Evaluator, op: hlo.Collective, x: Array) -> list[Array]:
    peers = _peers(evaluator)
    rows = [np.empty(x.shape, x.dtype) for _ in peers.group(op)]
    peers.gather(op, x.copy(), rows)
    return rows


def _own_slice(evaluator: Evaluator, op: hlo.Collective, x: Array, dim: int) -> Array:
    peers = _peers(evaluator)
    group = peers.group(op)
    return np.split(x, len(group), dim)[group.index(peers.member)]


def _reduced(evaluator: Evaluator, op: hlo.Collective, x: Array) -> Array:
    return reduce(lambda a, b: evaluator.apply(op.callees()[0], a, b)[0], _gathered(evaluator, op, x))


@semantics(hlo.ReplicaIdOp)
def replica_id(evaluator: Evaluator, op: hlo.Instruction) -> Value:
    return np.array(_peers(evaluator).replica, np.uint32)


@semantics(hlo.PartitionIdOp)
def partition_id(evaluator: Evaluator, op: hlo.Instruction) -> Value:
    return np.array(_peers(evaluator).partition, np.uint32)


@semantics(hlo.AllReduceOp)
def all_reduce(evaluator: Evaluator, op: hlo.AllReduceOp, *arrays: Array) -> Value:
    return one_or_tuple([_reduced(evaluator, op, x) for x in arrays])


@semantics(hlo.ReduceScatterOp)
def reduce_scatter(evaluator: Evaluator, op: hlo.ReduceScatterOp, *arrays: Array) -> Value:
    (dim,) = op.dimensions.data
    return one_or_tuple([_own_slice(evaluator, op, _reduced(evaluator, op, x), dim) for x in arrays])


@semantics(hlo.AllGatherOp)
def all_gather(evaluator: Evaluator, op: hlo.AllGatherOp, *arrays: Array) -> Value:
    (dim,) = op.dimensions.data
    return one_or_tuple([np.concatenate(_gathered(evaluator, op, x), dim) for x in arrays])


@semantics(hlo.AllToAllOp)
def all_to_all(evaluator: Evaluator, op: hlo.AllToAllOp, *arrays: Array) -> Value:
    whole, dim = (arrays[0], op.dimensions.data[0]) if op.dimensions else (np.stack(arrays), 0)
    pieces = [_own_slice(evaluator, op, x, dim) for x in _gathered(evaluator, op, whole)]
    return np.concatenate(pieces, dim) if op.dimensions else tuple(piece[0, ...] for piece in pieces)


@semantics(hlo.CollectivePermuteOp)
def collective_permute(evaluator: Evaluator, op: hlo.CollectivePermuteOp, *arrays: Array) -> Value:
    results = [np.empty(x.shape, x.dtype) for x in arrays]
    for x, result in zip(arrays, results):
        _peers(evaluator).permute(op, x.copy(), result)
    return one_or_tuple(results)


@semantics(hlo.SendOp, hlo.RecvOp)
def start(evaluator: Evaluator, op: hlo.Transfer, *operands: Value) -> Value:
    if isinstance(op, hlo.SendOp):
        leaves = [leaf.copy() for leaf in flatten(operands[0])]
    else:
        leaves = [np.empty(leaf.dims, leaf.element.dtype) for leaf in op.data_shape.leaves]
    _peers(evaluator).start(op, leaves)
    return unflatten(op.data_shape, leaves), np.zeros((), np.uint32), token()


@semantics(hlo.SendDoneOp, hlo.RecvDoneOp)
def done(evaluator: Evaluator, op: hlo.Transfer, started: tuple[Value, ...]) -> Value:
    _peers(evaluator).finish(op)
    return token() if isinstance(op, hlo.SendDoneOp) else (started[0], token())
