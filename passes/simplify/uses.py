"""Replacing many instructions in linear time."""

from xdsl.ir import Operation, SSAValue, Use

from xdsl_hlo.dialects import hlo

# xDSL copies all of an op's operands to change one, which is quadratic for a tuple of thousands.
WIDE = 256


class Replacements:
    """Replaces instructions at once for most users, and for wide ones when they `settle`."""

    def __init__(self) -> None:
        self._waiting: dict[Operation, list[tuple[Use, SSAValue]]] = {}

    def replace(self, old: hlo.Instruction, new: hlo.Instruction) -> None:
        value = new.results[0]
        for use in list(old.results[0].uses):
            user = use.operation
            if len(user.operands) < WIDE:
                user.operands[use.index] = value
            else:  # Meanwhile a stand-in use keeps the new value alive, and its count of users true.
                value.add_use(stand_in := Use(user, use.index))
                self._waiting.setdefault(user, []).append((stand_in, value))
        hlo.erase(old)

    def settle(self, user: Operation) -> None:
        """Call this before reading an instruction's operands."""
        if self._waiting and user in self._waiting:
            operands = list(user.operands)
            for stand_in, value in self._waiting.pop(user):
                value.remove_use(stand_in)
                operands[stand_in.index] = value
            user.operands = operands

    def settle_all(self) -> None:
        for user in list(self._waiting):
            self.settle(user)
