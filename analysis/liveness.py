"""Whether the values that must share a buffer can: each is dead before the next is written."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise

from xdsl_hlo.analysis.dataflow import Dataflow, Flow, Value
from xdsl_hlo.analysis.ordering import Ordering, orderings
from xdsl_hlo.dialects import hlo

# The names of one array: a value, then the copies of it that have been removed.
Names = list[Value]


@dataclass(eq=False, slots=True)
class _Buffer:
    arrays: list[Names]  # in the order in which they are written
    returned: int = 0  # how many results are in it
    is_sound: bool = False  # known to be free of conflicts


class Liveness:
    """The buffers of one computation, and the arrays that each holds in turn."""

    def __init__(self, flow: Flow, ordering: Ordering):
        self.flow, self.ordering = flow, ordering
        self._names: dict[Value, Names] = {value: [value] for value in flow.values()}
        self._buffers: dict[Value, _Buffer] = {}
        for value, names in self._names.items():
            self._buffers[value] = self._buffers.get(value.origin) or _Buffer([])
            self._buffers[value].arrays.append(names)
        for leaf, result in enumerate(flow.results):
            if result and flow.fills_results:
                buffer, home = self._buffers[result], self._buffers[flow.homes.get(leaf, result)]
                buffer.returned += 1
                if home is not buffer:
                    home.arrays += buffer.arrays
                    self._absorb(home, buffer)
        for buffer in set(self._buffers.values()):
            buffer.arrays.sort(key=self._written_at)
        self._removed: set[hlo.Instruction] = set()

    def conflicts(self) -> list[str]:
        """What stops the computation from running without more copies."""
        buffers = dict.fromkeys(self._buffers.values())
        return [found for buffer in buffers if (found := self._conflict(buffer.arrays, buffer.returned))]

    def remove_copy(self, copy: hlo.CopyOp) -> bool:
        """Treat a copy of an array as gone, if the two buffers can then be one."""
        (source,), (result,) = self.flow.reads[copy], self.flow.defines[copy]
        buffer, other = self._buffers[source], self._buffers[result]
        ours, theirs = self._names[source], self._names[result]
        incoming = _Buffer([]) if other is buffer else other
        window = self._around(buffer, [ours, theirs, *incoming.arrays])
        rest = [x for x in buffer.arrays[window] + incoming.arrays if x is not ours and x is not theirs]
        merged = sorted([ours, *rest], key=self._written_at)
        ours += theirs
        self._removed.add(copy)
        if self._conflict(merged, buffer.returned + incoming.returned):
            self._removed.remove(copy)
            del ours[-len(theirs) :]
            return False
        buffer.arrays[window] = merged
        self._names.update(dict.fromkeys(theirs, ours))
        self._absorb(buffer, incoming)
        return True

    def _around(self, buffer: _Buffer, arrays: list[Names]) -> slice:
        """The stretch of a buffer to check when these arrays change: for a sound one, their neighbours."""
        buffer.is_sound = buffer.is_sound or not self._conflict(buffer.arrays, buffer.returned)
        if not buffer.is_sound:
            return slice(None)
        times = [self._written_at(names) for names in arrays]
        first = bisect_left(buffer.arrays, min(times), key=self._written_at)
        return slice(max(0, first - 1), bisect_right(buffer.arrays, max(times), key=self._written_at) + 1)

    def _absorb(self, buffer: _Buffer, other: _Buffer) -> None:
        buffer.returned += other.returned
        self._buffers.update((value, buffer) for names in other.arrays for value in names)

    def _conflict(self, arrays: list[Names], returned: int) -> str | None:
        if len(arrays) == 1 and not returned:
            return None
        for first in (names[0] for names in arrays):
            if self.flow.is_read_only(first):
                return f"{first} is read-only, but {'is a result' if returned else 'is overwritten'}"
        if returned > 1:
            return f"two results share the buffer of {arrays[0][0]}"
        return next(filter(None, (self._overlap(old, new[0]) for old, new in pairwise(arrays))), None)

    def _written_at(self, names: Names) -> int:
        return -1 if isinstance(op := names[0].op, hlo.ParameterOp) else self.ordering.position[op]

    def _overlap(self, old: Names, new: Value) -> str | None:
        first = old[0]
        if not self.flow.live_out.isdisjoint(old):
            return f"{new} overwrites {first}, which is a result"
        for value in old:
            if value in self.flow.reads[new.op] and not self.flow.may_overwrite(new, value):
                return f"{new} overwrites {first} while it still reads it"
            # The last reader is the likeliest to be late.
            others = (op for op in reversed(value.readers) if op is not new.op and op not in self._removed)
            if reader := self.ordering.straggler(others, new.op):
                return f"{new} overwrites {first}, which %{reader.id} still reads"
        # This comes last, because its search can be as long as the computation.
        if self._written_at(old) >= 0 and not self.ordering.before(first.op, new.op):
            return f"{new} and {first} share a buffer, but neither is written first"
        return None


def verify_live_ranges(dataflow: Dataflow) -> None:
    """Raise unless the module can run as it is: in its schedule, or without one in any order."""
    for computation, ordering in orderings(dataflow.module).items():
        for conflict in Liveness(dataflow.flows[computation], ordering).conflicts():
            raise hlo.HloError(f"in @{computation.id}, {conflict}; run hlo-copy-insertion first")
