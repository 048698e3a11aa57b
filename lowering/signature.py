"""Which instructions can share a kernel."""

from collections.abc import Hashable

from xdsl_hlo.dialects import hlo


class Signatures:
    """Gives equal keys to instructions that compute the same from the same shapes, whatever their names."""

    def __init__(self) -> None:
        self._structures: dict[hlo.ComputationOp, Hashable] = {}

    def __call__(self, op: hlo.Instruction) -> Hashable:
        return self._signature(op), tuple(x.any_shape for x in op.inputs)

    def _signature(self, op: hlo.Instruction) -> Hashable:
        callees = tuple(map(self._structure, op.callees())) if op.regions or op.callee_keys() else ()
        return type(op), op.any_shape, op.meaning(), callees

    def _structure(self, computation: hlo.ComputationOp) -> Hashable:
        if computation not in self._structures:
            numbers = {op: i for i, op in enumerate(computation.instructions)}
            body = tuple((self._signature(op), *map(numbers.__getitem__, op.inputs)) for op in numbers)
            self._structures[computation] = body, numbers[computation.root]
        return self._structures[computation]
