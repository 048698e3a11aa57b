"""Whether the values that must share a buffer can: each is dead before the next is written."""

from itertools import pairwise

from xdsl_hlo.analysis.dataflow import Dataflow, Flow, Value
from xdsl_hlo.analysis.ordering import Ordering, orderings
from xdsl_hlo.dialects import hlo

# The names of one array: a value, then the copies of it that have been removed.
Names = list[Value]


class Liveness:
    """The buffers of one computation, each a list of the arrays that it holds in turn."""

    def __init__(self, flow: Flow, ordering: Ordering):
        self.flow, self.ordering = flow, ordering
        self._names: dict[Value, Names] = {value: [value] for value in flow.values()}
        self._buffers: dict[Value, list[Names]] = {}
        for value, names in self._names.items():
            self._buffers[value] = self._buffers.get(value.origin, [])
            self._buffers[value].append(names)
        self._times_returned = dict.fromkeys(flow.live_out, 0)
        for leaf, result in enumerate(flow.results):
            if result and flow.fills_results:
                self._times_returned[result] += 1
                if self._buffers[home := flow.homes.get(leaf, result)] is not self._buffers[result]:
                    self._share(self._buffers[home] + self._buffers[result])
        self._removed: set[hlo.Instruction] = set()

    def conflicts(self) -> list[str]:
        """What stops the computation from running without more copies."""
        buffers = {id(buffer): buffer for buffer in self._buffers.values()}
        return [found for buffer in buffers.values() if (found := self._conflict(buffer))]

    def remove_copy(self, copy: hlo.CopyOp) -> bool:
        """Treat a copy of an array as gone, if the two buffers can then be one."""
        (source,), (result,) = self.flow.reads[copy], self.flow.defines[copy]
        ours, theirs = self._names[source], self._names[result]
        both = {id(names): names for names in self._buffers[source] + self._buffers[result]}
        merged = [ours + theirs, *(n for n in both.values() if n is not ours and n is not theirs)]
        self._removed.add(copy)
        if self._conflict(merged):
            self._removed.remove(copy)
            return False
        self._share(merged)
        return True

    def _share(self, buffer: list[Names]) -> None:
        for names in buffer:
            for value in names:
                self._names[value], self._buffers[value] = names, buffer

    def _conflict(self, buffer: list[Names]) -> str | None:
        returned = sum(self._times_returned.get(value, 0) for names in buffer for value in names)
        if len(buffer) == 1 and not returned:
            return None
        buffer = sorted(buffer, key=lambda names: self._written_at(names[0]))
        for first, *_ in buffer:
            if self.flow.is_read_only(first):
                return f"{first} is read-only, but {'is a result' if returned else 'is overwritten'}"
        if returned > 1:
            return f"two results share the buffer of {buffer[0][0]}"
        return next(filter(None, (self._overlap(old, new[0]) for old, new in pairwise(buffer))), None)

    def _written_at(self, value: Value) -> int:
        return -1 if isinstance(value.op, hlo.ParameterOp) else self.ordering.position[value.op]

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
        if self._written_at(first) >= 0 and not self.ordering.before(first.op, new.op):
            return f"{new} and {first} share a buffer, but neither is written first"
        return None


def verify_live_ranges(dataflow: Dataflow) -> None:
    """Raise unless the module can run as it is: in its schedule, or without one in any order."""
    for computation, ordering in orderings(dataflow.module).items():
        for conflict in Liveness(dataflow.flows[computation], ordering).conflicts():
            raise hlo.HloError(f"in @{computation.id}, {conflict}; run hlo-copy-insertion first")
