"""The function that every kernel is."""

from dataclasses import dataclass

from xdsl_hlo.analysis.target import Target
from xdsl_hlo.lowering.emit import IRBuilder, Value, i64


@dataclass
class Kernel:
    """One instruction's code. `parts` threads run it at once, each with its own `part` and scratch."""

    b: IRBuilder
    target: Target
    inputs: list[Value]  # a pointer for each operand
    outputs: list[Value]  # and one for each leaf of the result
    scratch: Value
    part: Value
    parts: int

    def share(self, count: int) -> tuple[Value, Value]:
        """The start and the end of this thread's share of `count` tasks."""
        if self.parts == 1:
            return i64(0), i64(count)
        b, parts = self.b, i64(self.parts)
        start = b.mul(self.part, i64(count))
        return b.udiv(start, parts), b.udiv(b.add(start, i64(count)), parts)
