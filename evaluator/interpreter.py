"""Runs HLO on NumPy arrays, through xDSL's interpreter. It is the oracle for everything else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls

from xdsl_hlo.dialects import hlo

# Importing the op families fills SEMANTICS.
from xdsl_hlo.evaluator import control, elementwise, indexed, linear, movement, reductions, rng, sorting  # noqa: F401
from xdsl_hlo.evaluator.arguments import flatten, flatten_arguments, unflatten
from xdsl_hlo.evaluator.communication import Peers
from xdsl_hlo.evaluator.semantics import SEMANTICS, Array, Value


def evaluate(
    module: hlo.HloModuleOp,
    *arguments: Any,
    infeed: Iterable[Any] = (),
    outfeed: Callable[[Any], object] | None = None,
    custom_calls: Mapping[str, Any] | None = None,
    peers: Peers | None = None,
) -> Any:
    """The entry computation's result: an array, or nested tuples of arrays.

    Each `infeed` op takes the next of `infeed`, and each `outfeed` op calls `outfeed` with its value.
    `custom_calls` adds to the registered custom-call targets. A member of a group has `peers`.
    """
    hlo.refuse_opaque(module)
    if peers is None:
        hlo.refuse_group_instructions(module)
    shapes = tuple(parameter.any_shape for parameter in module.entry.parameters)
    values = unflatten(hlo.TupleShape(shapes), flatten_arguments(shapes, arguments))
    evaluator = Evaluator(hlo.read_schedule(module) if module.schedule else {}, infeed, outfeed, custom_calls)
    evaluator.peers = peers
    with np.errstate(all="ignore"):
        return _owned(module.entry.root, evaluator.run(module.entry, *values))


def evaluate_op(op: hlo.Instruction, operands: Sequence[Value]) -> Any:
    """The value of one instruction, given those of its operands."""
    with np.errstate(all="ignore"):
        return _owned(op, Evaluator().value_of(op, tuple(operands)))


def _owned(op: hlo.Instruction, value: Value) -> Value:
    try:
        return unflatten(op.any_shape, [leaf.copy() for leaf in flatten(value)])
    except MemoryError:
        raise _out_of_memory(op) from None


def _out_of_memory(op: hlo.Instruction) -> hlo.HloError:
    return hlo.HloError(f"{op.opcode()} %{op.id}: out of memory while evaluating {op.any_shape}")


def _run(
    _: InterpreterFunctions, evaluator: Any, op: hlo.Instruction, operands: PythonValues
) -> PythonValues:
    try:
        value = SEMANTICS[type(op)](evaluator, op, *operands)
    except Exception as error:
        # xDSL would print the whole module into the error. `value_of` raises it as it is.
        return (error,)
    return (value if isinstance(value, tuple) else np.asarray(value),)


# One implementation for each op in the table.
HloFunctions = register_impls(
    type("HloFunctions", (InterpreterFunctions,), {kind.name: impl(kind)(_run) for kind in SEMANTICS})
)

# Ops whose semantics still hold where each scalar stands for a whole array.
_LIFTABLE = (
    hlo.Elementwise,
    hlo.ParameterOp,
    hlo.ConstantOp,
    hlo.TupleOp,
    hlo.GetTupleElementOp,
    hlo.CopyOp,
    hlo.BroadcastOp,
    hlo.ReshapeOp,
    hlo.BitcastOp,
    hlo.BitcastConvertOp,
    hlo.CallOp,
    hlo.FusionOp,
)


class Step(NamedTuple):
    op: hlo.Instruction
    inputs: list[hlo.Instruction]
    dead: list[hlo.Instruction]  # the values that nothing reads afterwards


class Evaluator(Interpreter):
    """An interpreter that runs computations in scheduled order, and drops values once they are dead."""

    def __init__(
        self,
        schedule: hlo.Sequences | None = None,
        infeed: Iterable[Any] = (),
        outfeed: Callable[[Any], object] | None = None,
        custom_calls: Mapping[str, Any] | None = None,
    ):
        super().__init__(ModuleOp([]))  # callees are found through their `hlo.module`
        self.register_implementations(HloFunctions())
        self.infeed, self.outfeed, self.custom_calls = iter(infeed), outfeed, custom_calls
        self.peers: Peers | None = None
        self._schedule = schedule or {}
        self._steps: dict[hlo.ComputationOp, list[Step]] = {}
        self._liftable: dict[hlo.ComputationOp, bool] = {}

    def value_of(self, op: hlo.Instruction, operands: tuple[Value, ...]) -> Value:
        if type(op) not in SEMANTICS:
            raise hlo.HloError(f"{op.opcode()} %{op.id} cannot be evaluated")
        (value,) = self.run_op(op, operands)
        if isinstance(value, Exception):
            raise _out_of_memory(op) if isinstance(value, MemoryError) else value
        return value

    def run(self, computation: hlo.ComputationOp, *arguments: Value) -> Any:
        if computation not in self._steps:
            self._steps[computation] = _plan(self._schedule.get(computation) or computation.instructions)
        values: dict[hlo.Instruction, Value] = {}
        for op, inputs, dead in self._steps[computation]:
            if type(op) is hlo.ParameterOp:
                values[op] = arguments[op.number.data]
            else:
                values[op] = self.value_of(op, tuple([values[operand] for operand in inputs]))
            for operand in dead:
                del values[operand]
        return values[computation.root]

    def apply(self, computation: hlo.ComputationOp, *arrays: Array) -> list[Array]:
        """A scalar computation's results at each index of some arrays, which broadcast."""
        dims = np.broadcast_shapes(*(x.shape for x in arrays))
        if self._is_liftable(computation):
            return [np.broadcast_to(x, dims) for x in flatten(self.run(computation, *arrays))]
        results = [np.empty(dims, leaf.element.dtype) for leaf in computation.root.any_shape.leaves]
        full = np.broadcast_arrays(*arrays)
        for index in np.ndindex(dims):
            for result, x in zip(results, flatten(self.run(computation, *(x[(*index, ...)] for x in full)))):
                result[index] = x
        return results

    def _is_liftable(self, computation: hlo.ComputationOp) -> bool:
        if computation not in self._liftable:
            self._liftable[computation] = all(
                isinstance(op, _LIFTABLE)
                and not any(leaf.rank for leaf in op.any_shape.leaves)
                and all(map(self._is_liftable, op.callees()))
                for op in computation.instructions
            )
        return self._liftable[computation]


def _plan(sequence: Sequence[hlo.Instruction]) -> list[Step]:
    needed, steps = {sequence[0].computation.root}, []
    for op in reversed(sequence):
        dead = [value for value in dict.fromkeys([op, *op.inputs]) if value not in needed]
        needed.update(dead)
        steps.append(Step(op, op.inputs, dead))
    return steps[::-1]
