"""What the report says, as sentences and tables of plain text. The page and the summary both show these."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from xdsl_hlo.analysis.cost import Cost, cost, runs, seconds
from xdsl_hlo.analysis.memory import format_bytes, parse_bytes
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.pipelines import CpuPipeline
from xdsl_hlo.tools.report.timeline import Buffer, Step, Timeline

# The rematerializer and the loop checkpointer name what they add.
_CLONE = re.compile(r"\.remat(\.\d+)?$")
_RECORDER = re.compile(r"record(\.\d+)?$")

Item = TypeVar("Item")


class Table(NamedTuple):
    """Columns whose heading ends with a space hold numbers. The last column is the source op and line."""

    key: str
    title: str
    lead: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass
class Findings:
    """`before` is the plan without a limit. `after` is the one under it, or else the lowest there is."""

    limit: int | None
    before: Timeline
    after: Timeline

    @staticmethod
    def of(module: hlo.HloModuleOp, memory_limit: int | str | None, threads: int | None) -> "Findings":
        def planned(limit: int | None) -> Timeline:
            clone = module.clone()
            CpuPipeline(limit, threads).run(clone)
            return Timeline(clone)

        limit = None if memory_limit is None else parse_bytes(memory_limit)
        before = planned(None)
        if limit is None or before.memory.peak_bytes <= limit:
            return Findings(limit, before, before)
        try:
            return Findings(limit, before, planned(limit))
        except hlo.MemoryLimitError as error:
            return Findings(limit, before, planned(error.lowest_peak))

    @property
    def fits(self) -> bool:
        return self.limit is None or self.after.memory.peak_bytes <= self.limit

    @property
    def plans(self) -> dict[str, Timeline]:
        if self.after is self.before:
            return {"The plan": self.after}
        return {"Without a limit": self.before, "Under the limit" if self.fits else "Lowest plan": self.after}

    def verdict(self) -> str:
        peak = self.after.memory.peak_bytes
        if self.limit is None:
            return f"Needs {format_bytes(peak)}, with no limit given."
        limit, free = format_bytes(self.limit), format_bytes(self.before.memory.peak_bytes)
        if not self.fits:
            return f"Does not fit in {limit}. The lowest peak found is {format_bytes(peak)} ({peak} bytes)."
        if self.after is self.before:
            return f"Fits in {limit} as it is: the peak is {free}."
        return f"Fits in {limit}: the peak goes from {free} to {format_bytes(peak)}."

    def totals(self) -> Table:
        rows: list[list[str]] = []
        for name, plan in self.plans.items():
            memory, work = plan.memory, Cost()
            for op in plan.module.entry.instructions:
                work.add(cost(op))
            sizes = memory.peak_bytes, memory.argument_bytes, memory.constant_bytes, memory.output_bytes
            arena = format_bytes(memory.temp_bytes)
            rows.append(
                [name, *map(format_bytes, sizes), arena, _flops(work.flops), _time(seconds(plan.module))]
            )
        columns = ["", "peak ", "arguments ", "constants ", "outputs ", "arena ", "arithmetic ", "time "]
        return Table("totals", "Totals", "Times are the cost model's estimates: nothing ran.", columns, rows)

    def tables(self, most: int) -> list[Table]:
        """Each with the `most` rows that matter most."""
        added = [] if self.after is self.before else [self._added(most)]
        return [self._peak(most), self._recomputed(most), self._tiled(most), *added, self._copies(most)]

    def _peak(self, most: int) -> Table:
        plan, step, buffers = self.after, self.after.peak_step, self.after.at_peak()
        ranks = {id(buffer): rank for rank, buffer in enumerate(buffers, 1)}

        def row(buffer: Buffer) -> list[str]:
            name, shape, source = describe(buffer, step)
            steps = f"{buffer.first}-{buffer.last}"
            return [str(ranks[id(buffer)]), format_bytes(buffer.bytes), name, shape, steps, source]

        lead = "There are no temporaries."
        if buffers:
            lead = (
                f"At step {step}, %{plan.steps[step].op.id}, the arena holds "
                f"{format_bytes(plan.profile[step])} in {_count(buffers, 'buffer')}. "
                f"Arguments, constants and outputs add {format_bytes(plan.fixed_bytes)}."
            )
        columns = ["# ", "size ", "buffer", "shape", "steps ", "source"]
        return Table("peak", "Alive at the peak", lead, columns, _rows(buffers, row, most))

    @cached_property
    def recomputing(self) -> list[Step]:
        """The steps that only the limit brought, slowest first. Those inside another count with it."""
        known, plan = {step.op.id for step in self.before.steps}, self.after
        found: list[Step] = []
        covered = -1
        for number, step in enumerate(plan.steps):
            op = step.op
            is_added = _CLONE.search(op.id) or (isinstance(op, hlo.WhileOp) and _RECORDER.match(op.id))
            if is_added and op.id not in known and number > covered:
                found.append(step)
                covered = plan.spans.get(op, (number, number))[1]
        return sorted(found, key=lambda step: -step.seconds)

    def _recomputed(self, most: int) -> Table:
        def row(step: Step) -> list[str]:
            op = step.op
            result = "a segment, from its checkpoint" if isinstance(op, hlo.WhileOp) else _shape(op.any_shape)
            work = _flops(cost(op).flops * step.runs)
            return [f"%{op.id}", result, _runs(step.runs), work, _time(step.seconds), op.source()]

        steps = self.recomputing
        lead = "No kernel or loop runs a second time."
        if steps:
            total = _time(sum(step.seconds for step in steps))
            lead = f"Run again so that their results need not be kept: {_count(steps, 'op')}, taking {total}."
        columns = ["op", "result", "runs ", "arithmetic ", "time ", "source"]
        return Table("recomputed", "Recomputed", lead, columns, _rows(steps, row, most))

    def _tiled(self, most: int) -> Table:
        def row(step: Step) -> list[str]:
            op = step.op
            assert isinstance(op, hlo.TileLoopOp)
            first, last = self.after.spans[op]
            inside = (b for b in self.after.buffers if first < b.first <= last and b.tenants)
            largest = max(inside, key=lambda buffer: buffer.size, default=None)
            tile = describe(largest, largest.first)[1] if largest else ""
            counts = _runs(runs(op)[op.body]), str(op.threads.data), _runs(step.runs)
            work = _flops(cost(op).flops * step.runs)
            return [f"%{op.id}", tile, *counts, work, _time(step.seconds), op.source()]

        loops = sorted(_steps(self.after, hlo.TileLoopOp), key=lambda step: -step.seconds)
        lead = "Nothing is tiled."
        if loops:
            lead = f"Large arrays are computed one slice at a time in {_count(loops, 'loop')}."
        if self.after is not self.before:
            lead += f" The plan without a limit has {len(_steps(self.before, hlo.TileLoopOp))}, for speed."
        columns = ["loop", "largest tile", "tiles ", "threads ", "runs ", "arithmetic ", "time ", "source"]
        return Table("tiled", "Tiled", lead, columns, _rows(loops, row, most))

    def _added(self, most: int) -> Table:
        def row(source: str) -> list[str]:
            return [*map(_flops, (after[source] - before[source], before[source], after[source])), source]

        before, after = _flops_by_source(self.before), _flops_by_source(self.after)
        grown = [source for source in after if after[source] > 1.01 * before[source]]
        grown.sort(key=lambda source: before[source] - after[source])
        lead = "By source op. This includes what tile loops compute again for themselves."
        columns = ["added ", "before ", "after ", "source"]
        rows = _rows(grown, row, most)
        return Table("added", "Arithmetic that the limit adds", lead if rows else "None.", columns, rows)

    def _copies(self, most: int) -> Table:
        def row(step: Step) -> list[str]:
            op = step.op
            assert isinstance(op, hlo.CopyOp)
            why = op.reason.data if op.reason else "the module asks for it"
            size = format_bytes(op.any_shape.bytes)
            return [f"%{op.id}", _shape(op.any_shape), size, _runs(step.runs), why, op.source()]

        copies = sorted(_steps(self.after, hlo.CopyOp), key=lambda step: -step.op.any_shape.bytes * step.runs)
        total = format_bytes(int(sum(step.op.any_shape.bytes * step.runs for step in copies)))
        lead = f"{_count(copies, 'copy', 'copies')}, moving {total} a call." if copies else "No copy remains."
        columns = ["copy", "shape", "size ", "runs ", "why it remains", "source"]
        return Table("copies", "Copies", lead, columns, _rows(copies, row, most))


def describe(buffer: Buffer, step: int) -> tuple[str, str, str]:
    """The name, the shape and the source of what a buffer holds at a step."""
    threads = f" on {len(buffer.offsets)} threads" * (len(buffer.offsets) > 1)
    if value := buffer.value_at(step):
        shape = value.op.any_shape.leaves[value.leaf]
        return str(value), f"{shape}{threads}", _source(value.op, value.leaf)
    what = "threads' accumulators" if isinstance(buffer.op, hlo.TileLoopOp) else "scratch"
    return f"%{buffer.op.id}", what + threads, buffer.op.source()


def _source(op: hlo.Instruction, leaf: int) -> str:
    """Each result of a tile loop or a fusion comes from an op of its own inside."""
    source = op.source()
    while isinstance(op, hlo.TileLoopOp | hlo.FusionOp) and isinstance(op.any_shape, hlo.TupleShape):
        if len(outputs := op.outputs()) != len(op.any_shape.leaves):
            break
        op = outputs[leaf]
        while isinstance(op, hlo.GetTupleElementOp | hlo.ReshapeOp):
            op, leaf = op.inputs[0], op.index.data if isinstance(op, hlo.GetTupleElementOp) else 0
        source = op.source() or source
    return source


def _flops_by_source(plan: Timeline) -> defaultdict[str, float]:
    """Ops without metadata are grouped by their opcode."""
    flops = defaultdict[str, float](float)
    for op, times, _ in plan.steps:
        if not isinstance(op, hlo.ControlFlow):
            for inner in op.body.instructions if isinstance(op, hlo.FusionOp) else [op]:
                flops[inner.source() or inner.opcode()] += cost(inner).flops * times
    return flops


def printable(text: str) -> str:
    """Names from the input may hold anything, such as a terminal's escape codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _steps(plan: Timeline, kind: type[hlo.Instruction]) -> list[Step]:
    return [step for step in plan.steps if isinstance(step.op, kind)]


def _rows(items: Sequence[Item], row: Callable[[Item], Iterable[str]], most: int) -> list[list[str]]:
    """A last row of one cell says how many were left out."""
    rest = [[f"and {len(items) - most:,} more"]] * (len(items) > most)
    return [list(row(item)) for item in items[:most]] + rest


def _count(items: Sequence[object], one: str, many: str = "") -> str:
    return f"1 {one}" if len(items) == 1 else f"{len(items):,} {many or one + 's'}"


def _shape(shape: hlo.AnyShape) -> str:
    largest = max(shape.leaves, key=lambda leaf: leaf.bytes, default=shape)
    return str(largest) + f" and {len(shape.leaves) - 1} more" * (len(shape.leaves) > 1)


def _runs(count: float) -> str:
    return f"{count:,.0f}" if count == int(count) else f"{count:,.2f}"


def _scaled(number: float, units: dict[str, float]) -> str:
    unit = next((unit for unit, scale in units.items() if number >= scale), list(units)[-1])
    return f"{number / units[unit]:,.1f} {unit}"


def _flops(count: float) -> str:
    return _scaled(count, {"PFLOP": 1e15, "TFLOP": 1e12, "GFLOP": 1e9, "MFLOP": 1e6, "kFLOP": 1e3})


def _time(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "us": 1e-6})
