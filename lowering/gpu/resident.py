"""Loops and branches over small arrays, as one kernel of one block.

A launch takes microseconds, and so does showing the host a loop's condition. Here the block runs
each kernel's blocks in turn, with a barrier after each, and tests the conditions itself. A loop keeps
as many of its arrays as fit in shared memory.
"""

import math
from collections.abc import Sequence
from functools import partial

from llvmlite import ir

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.gpu.kernel import MAX_SHARED_BYTES, Kernel
from xdsl_hlo.lowering.gpu.plan import (
    Control,
    Launch,
    Repeat,
    Span,
    Step,
    Switch,
    While,
    all_steps,
    inside_changed,
)
from xdsl_hlo.lowering.gpu.vectors import VECTOR_BYTES
from xdsl_hlo.lowering.walk import Place

MAX_BLOCKS = 4  # of each kernel inside
MAX_LAUNCHES = 200


def with_residents(module: ir.Module, steps: Sequence[Step]) -> list[Step]:
    """With a launch in place of each outermost loop or branch that one block can run."""
    return [
        _resident_launch(module, step)
        if isinstance(step, Control) and _can_reside(step)
        else inside_changed(step, partial(with_residents, module))
        for step in steps
    ]


def _can_reside(step: Control) -> bool:
    inside = [x for x in all_steps([step]) if not isinstance(x, Control)]
    is_small = (isinstance(x, Launch) and x.kernel.blocks <= MAX_BLOCKS for x in inside)
    return len(inside) <= MAX_LAUNCHES and all(is_small)


def _resident_launch(module: ir.Module, step: Control) -> Launch:
    """The kernel's arguments are the call's own addresses."""
    steps = list(all_steps([step]))
    launches = [x for x in steps if isinstance(x, Launch)]
    reads = [span for launch in launches for span in launch.reads]
    reads += [Span(x.flag, 1) for x in steps if isinstance(x, While)]
    reads += [Span(x.selector, x.element.bytes) for x in steps if isinstance(x, Switch)]
    writes = [span for launch in launches for span in launch.writes]
    places = [span.place for span in reads] + [place for launch in launches for place in launch.places]
    entries = sorted({place.entry for place in places}) or [0]

    kernel = Kernel(module, step.name, len(entries) - 1, 0, blocks=1)
    kernel.shared_bytes = max((launch.kernel.shared_bytes for launch in launches), default=0)
    resident = _Resident(kernel, dict(zip(entries, kernel.function.args)))
    kept = [] if isinstance(step, Switch) else resident.keep(_regions(reads + writes))
    changed = [region for region in kept if any(_holds(region, span.place) for span in writes if span.size)]
    resident.move(kept, inward=True)
    resident.emit([step])
    resident.move(changed, inward=False)
    kernel.b.ret_void()
    return Launch(kernel, [Place(entry) for entry in entries], (), [*{*reads, *kept}], [*{*writes, *changed}])


def _holds(region: Span, place: Place) -> bool:
    return place.entry == region.place.entry and 0 <= place.offset - region.place.offset < region.size


def _regions(spans: Sequence[Span]) -> list[Span]:
    """With those that overlap as one."""
    regions: list[Span] = []
    for span in sorted(span for span in spans if span.size):
        if regions and _holds(last := regions[-1], span.place):
            regions[-1] = last._replace(
                size=max(last.size, span.place.offset + span.size - last.place.offset)
            )
        else:
            regions.append(span)
    return regions


class _Resident:
    def __init__(self, kernel: Kernel, addresses: dict[int, Value]):
        self.kernel, self.b, self.addresses = kernel, kernel.b, addresses
        self.shared: dict[Span, Value] = {}

    def keep(self, regions: Sequence[Span]) -> list[Span]:
        """Find room in shared memory for the smallest, each as well aligned as it is outside."""
        for region in sorted(regions, key=lambda region: region.size):
            skipped = region.place.offset % VECTOR_BYTES
            if self.kernel.shared_bytes + skipped + region.size <= MAX_SHARED_BYTES:
                start = self.kernel.shared(skipped + region.size)
                self.shared[region] = emit.address(self.b, start, hlo.U8, skipped)
        return list(self.shared)

    def move(self, regions: Sequence[Span], inward: bool) -> None:
        kernel, nest = self.kernel, self.kernel.nest
        for region in regions:
            lanes = math.gcd(region.place.offset, region.size, VECTOR_BYTES)
            source, target = (self._outside(region.place), self.shared[region])[:: 1 if inward else -1]
            with kernel.spread(region.size // lanes) as vector:
                address = vector * lanes + nest.lanes(lanes)
                nest.store(target, hlo.U8, address, nest.load(source, hlo.U8, address))
        kernel.barrier()

    def _outside(self, place: Place) -> Value:
        return emit.address(self.b, self.addresses[place.entry], hlo.U8, place.offset)

    def _pointer(self, place: Place) -> Value:
        for region, start in self.shared.items():
            if _holds(region, place):
                return emit.address(self.b, start, hlo.U8, place.offset - region.place.offset)
        return self._outside(place)

    def _scalar(self, place: Place, element: hlo.Element) -> Value:
        """Every thread has to have read it before the next kernel may overwrite it."""
        value = emit.load(self.b, self._pointer(place), element)
        self.kernel.barrier()
        return value

    def emit(self, steps: Sequence[Step]) -> None:
        b = self.b
        for step in steps:
            match step:
                case Launch():
                    arguments = [*map(self._pointer, step.places), *map(i64, step.numbers)]
                    with emit.loop(b, 0, step.kernel.blocks) as block:
                        b.call(step.kernel.function, [*arguments, block])
                        self.kernel.barrier()
                case While():
                    with emit.forever(b) as leave_if:
                        leave_if(b.not_(self._scalar(step.flag, hlo.PRED)))
                        self.emit(step.body)
                case Repeat():
                    with emit.loop(b, 0, step.trips):
                        self.emit(step.body)
                case Switch():
                    selector = self._scalar(step.selector, step.element)
                    for branch in emit.branches(b, selector, len(step.branches)):
                        self.emit(step.branches[branch])
