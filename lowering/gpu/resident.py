"""Loops and branches over small arrays, as one kernel of one block.

A launch takes microseconds, and so does showing the host a loop's condition. Here the block runs
each kernel's blocks in turn, with a barrier after each, and tests the conditions itself.
"""

from collections.abc import Sequence

from llvmlite import ir

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.gpu.kernel import Kernel
from xdsl_hlo.lowering.gpu.plan import Launch, Repeat, Span, Step, Switch, While, all_steps
from xdsl_hlo.lowering.walk import Place

MAX_BLOCKS = 4  # of each kernel inside
MAX_LAUNCHES = 200


def can_reside(step: While | Repeat | Switch) -> bool:
    inside = [x for x in all_steps([step]) if not isinstance(x, While | Repeat | Switch)]
    is_small = (isinstance(x, Launch) and x.kernel.blocks <= MAX_BLOCKS for x in inside)
    return len(inside) <= MAX_LAUNCHES and all(is_small)


def resident_launch(module: ir.Module, name: str, step: While | Repeat | Switch) -> Launch:
    """The kernel's arguments are the call's own addresses."""
    steps = list(all_steps([step]))
    launches = [x for x in steps if isinstance(x, Launch)]
    reads = [span for launch in launches for span in launch.reads]
    reads += [Span(x.flag, 1) for x in steps if isinstance(x, While)]
    reads += [Span(x.selector, x.element.bytes) for x in steps if isinstance(x, Switch)]
    writes = [span for launch in launches for span in launch.writes]
    places = [span.place for span in reads] + [place for launch in launches for place in launch.places]
    entries = sorted({place.entry for place in places}) or [0]

    kernel = Kernel(module, name, len(entries) - 1, 0, blocks=1)
    kernel.shared_bytes = max((launch.kernel.shared_bytes for launch in launches), default=0)
    _Resident(kernel, dict(zip(entries, kernel.function.args))).emit([step])
    return Launch(kernel, [Place(entry) for entry in entries], (), [*set(reads)], [*set(writes)])


class _Resident:
    def __init__(self, kernel: Kernel, addresses: dict[int, Value]):
        self.kernel, self.b, self.addresses = kernel, kernel.b, addresses

    def _pointer(self, place: Place) -> Value:
        return emit.address(self.b, self.addresses[place.entry], hlo.U8, place.offset)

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
