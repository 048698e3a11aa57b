"""Ops that run other computations, and ops that reach outside the module."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import checked_leaves, flatten, unflatten
from xdsl_hlo.evaluator.custom_calls import resolve
from xdsl_hlo.evaluator.semantics import Array, Value, semantics, token

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator


@semantics(hlo.CallOp, hlo.FusionOp)
def call(evaluator: Evaluator, op: hlo.Instruction, *arguments: Value) -> Value:
    return evaluator.run(op.callees()[0], *arguments)


@semantics(hlo.WhileOp)
def while_op(evaluator: Evaluator, op: hlo.WhileOp, state: Value) -> Value:
    condition, body = op.callees()
    while evaluator.run(condition, state):
        state = evaluator.run(body, state)
        if evaluator.peers is not None:
            evaluator.peers.check()
    return state


@semantics(hlo.ConditionalOp)
def conditional(evaluator: Evaluator, op: hlo.ConditionalOp, selector: Array, *arguments: Value) -> Value:
    index = int(not selector) if selector.dtype == bool else int(selector)
    if not 0 <= index < len(arguments):
        index = -1
    return evaluator.run(op.callees()[index], arguments[index])


@semantics(hlo.TileLoopOp)
def tile_loop(evaluator: Evaluator, op: hlo.TileLoopOp, *operands: Array) -> Value:
    results = operands[: op.count]
    for tile in range(op.trips.data):
        results = evaluator.run(op.body, np.array(tile, np.int32), *results, *operands[op.count :])
    return results


@semantics(hlo.AfterAllOp)
def after_all(_: Evaluator, op: hlo.AfterAllOp, *tokens: Value) -> Value:
    return token()


@semantics(hlo.InfeedOp)
def infeed(evaluator: Evaluator, op: hlo.InfeedOp, _: Array) -> Value:
    for value in evaluator.infeed:
        shape = cast(hlo.TupleShape, op.any_shape).items[0]
        return unflatten(shape, [x.copy() for x in checked_leaves(shape, value, f"infeed %{op.id}")]), token()
    raise hlo.HloError(f"infeed %{op.id}: there are no more values to read")


@semantics(hlo.OutfeedOp)
def outfeed(evaluator: Evaluator, op: hlo.OutfeedOp, value: Value, _: Array) -> Value:
    if evaluator.outfeed is not None:
        evaluator.outfeed(unflatten(op.inputs[0].any_shape, [leaf.copy() for leaf in flatten(value)]))
    return token()


@semantics(hlo.CustomCallOp)
def custom_call(evaluator: Evaluator, op: hlo.CustomCallOp, *operands: Value) -> Value:
    results = resolve(op, evaluator.custom_calls)(flatten(operands))
    return unflatten(op.any_shape, [leaf.copy() for leaf in results])  # the function may reuse its arrays
