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
    taken: Value = None  # points to the count for `take`

    def take(self) -> Value:
        """The number of a task that no thread has had. A faster thread takes more of them."""
        return self.b.atomic_rmw("add", self.taken, i64(1), "monotonic")

    def share(self, count: int) -> tuple[Value, Value]:
        """The start and the end of this thread's share of `count` tasks."""
        return share(self.b, count, self.part, self.parts)


def share(b: IRBuilder, count: int, part: Value, parts: int) -> tuple[Value, Value]:
    if parts == 1:
        return i64(0), i64(count)
    start = b.mul(part, i64(count))
    return b.udiv(start, i64(parts)), b.udiv(b.add(start, i64(count)), i64(parts))
