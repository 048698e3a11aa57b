"""Replacing one operand of many in constant time."""

from typing import Any, cast

from xdsl.ir import OpOperands, SSAValue, SSAValues

# From this many operands on, an op keeps them in a list.
WIDE = 64


class _Values(list[SSAValue]):
    """A mutable stand-in for `SSAValues`."""

    def __getitem__(self, idx: Any) -> Any:
        found = super().__getitem__(idx)
        return SSAValues(cast(Any, found)) if isinstance(idx, slice) else found


class Operands(OpOperands):
    """xDSL copies all of an op's operands to change one, which is quadratic for a tuple of thousands."""

    def __setitem__(self, idx: int, operand: SSAValue) -> None:
        op = cast(Any, self._op)
        if len(op._operands) < WIDE:
            return super().__setitem__(idx, operand)
        if not isinstance(op._operands, _Values):
            op._operands = _Values(op._operands)
        op._operands[idx].remove_use(use := op._operand_uses[idx])
        operand.add_use(use)
        op._operands[idx] = operand

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpOperands) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))
