"""The walk over a planned module that every back end makes.

Tuples exist only here. Each instruction's value is a list of places, one for each leaf.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from xdsl_hlo.dialects import hlo

KERNELS = (hlo.FusionOp, hlo.CopyOp, hlo.SortOp, hlo.TopKOp, hlo.PrefixReduceOp)
_FORWARDING = (hlo.ReshapeOp, hlo.OptBarrierOp, hlo.AddDependencyOp)

Scope = TypeVar("Scope")


class Place(NamedTuple):
    """An offset from one of the addresses that a call is given."""

    entry: int
    offset: int = 0


class HostCall(NamedTuple):
    op: hlo.Instruction
    inputs: list[Place]
    outputs: list[Place]


class ScheduleWalk(Generic[Scope]):
    """Finds the places of values, and leaves loops and the instructions that do something to a back end."""

    def __init__(self, module: hlo.HloModuleOp, constants: Place, nowhere: Place):
        self.module, self.sequences = module, hlo.read_schedule(module)
        self.pool = bytearray()  # the constants
        self._pool_place, self._nowhere = constants, nowhere
        self._constants: dict[bytes, Place] = {}

    def _instruction(self, scope: Scope, op: hlo.Instruction, inputs: list[list[Place]]) -> list[Place]:
        raise NotImplementedError

    def _while(self, scope: Scope, op: hlo.WhileOp, state: list[Place], /) -> None:
        raise NotImplementedError

    def _tiles(self, scope: Scope, op: hlo.TileLoopOp, operands: list[Place], /) -> None:
        raise NotImplementedError

    def _computation(
        self, scope: Scope, computation: hlo.ComputationOp, arguments: Sequence[list[Place]]
    ) -> list[Place]:
        places: dict[hlo.Instruction, list[Place]] = {}
        for op in self.sequences[computation]:
            if isinstance(op, hlo.ParameterOp):
                places[op] = arguments[op.number.data]
            else:
                places[op] = self._value(scope, op, [places[x] for x in op.inputs])
        return places[computation.root]

    def _value(self, scope: Scope, op: hlo.Instruction, inputs: list[list[Place]]) -> list[Place]:
        match op:
            case hlo.ConstantOp():
                return [self._constant(op)]
            case hlo.TupleOp():
                return [place for places in inputs for place in places]
            case hlo.GetTupleElementOp():
                whole = op.inputs[0].any_shape
                assert isinstance(whole, hlo.TupleShape)
                return inputs[0][whole.leaf_range(op.index.data)]
            case hlo.AfterAllOp():
                return [self._nowhere]
            case hlo.CallOp():
                return self._computation(scope, op.callees()[0], inputs)
            case hlo.WhileOp():
                self._while(scope, op, inputs[0])
                return inputs[0]
            case hlo.TileLoopOp():
                operands = [place for (place,) in inputs]
                self._tiles(scope, op, operands)
                return operands[: op.count]
        return inputs[0] if isinstance(op, _FORWARDING) else self._instruction(scope, op, inputs)

    def _constant(self, op: hlo.ConstantOp) -> Place:
        data = op.array().tobytes()
        if data not in self._constants:
            self._constants[data] = self._pooled(data)
        return self._constants[data]

    def _pooled(self, data: bytes) -> Place:
        self.pool += bytes(-len(self.pool) % min(64, 1 << max(0, len(data) - 1).bit_length()))
        place = self._pool_place._replace(offset=len(self.pool))
        self.pool += data
        return place
