"""The launch plan: what the host does to run a module on a GPU."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xdsl_hlo.analysis.gpu import Strides
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.kernel import Kernel
from xdsl_hlo.lowering.walk import HostCall, Place

# The addresses of a call. The arguments' leaves follow, and then the outputs'.
CONSTANTS, ARENA, FIRST_ARGUMENT = range(3)


class Span(NamedTuple):
    place: Place
    size: int


class Launch(NamedTuple):
    """A kernel's arguments are the addresses of `places`, then `numbers`, at eight bytes each."""

    kernel: Kernel
    places: list[Place]
    numbers: tuple[int, ...]
    reads: list[Span]
    writes: list[Span]


class Product(NamedTuple):
    """A row-major [batch, rows, columns] of sums of `depth` products."""

    batch: int
    rows: int
    columns: int
    depth: int
    strides: tuple[Strides, Strides]
    operand: hlo.Element
    result: hlo.Element


class Convolution(NamedTuple):
    """Its arrays have their features last, and its kernel has the output's features first."""

    element: hlo.Element
    input: hlo.Dims
    kernel: hlo.Dims
    output: hlo.Dims
    padding: hlo.Dims
    strides: hlo.Dims
    dilations: hlo.Dims


class LibraryCall(NamedTuple):
    """It reads two operands, and writes the result and its workspace."""

    work: Product | Convolution
    reads: list[Span]
    writes: list[Span]


Node: TypeAlias = Launch | LibraryCall


@dataclass(eq=False)
class Batch:
    """One CUDA graph. `needs` has, for each node, the earlier ones that must finish before it starts."""

    nodes: list[Node]
    needs: list[list[int]]


class While(NamedTuple):
    """The steps before it, and those of its body, leave the condition in `flag`."""

    name: str
    flag: Place
    body: list[Step]


class Repeat(NamedTuple):
    name: str
    trips: int
    body: list[Step]


class Switch(NamedTuple):
    name: str
    selector: Place
    element: hlo.Element
    branches: list[list[Step]]


Control: TypeAlias = While | Repeat | Switch
Step: TypeAlias = Node | Batch | Control | HostCall


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """These steps, and all that are inside them."""
    for step in steps:
        yield step
        match step:
            case Batch():
                yield from step.nodes
            case While() | Repeat():
                yield from all_steps(step.body)
            case Switch():
                yield from all_steps([inner for branch in step.branches for inner in branch])


def batched(steps: Sequence[Step]) -> list[Step]:
    """With each run of nodes as one batch."""
    result: list[Step] = []
    for are_nodes, run in itertools.groupby(steps, lambda step: isinstance(step, Node)):
        if are_nodes:
            nodes = [step for step in run if isinstance(step, Node)]
            result.append(Batch(nodes, dependencies(nodes)))
        else:
            result += (inside_changed(step, batched) for step in run)
    return result


def inside_changed(step: Step, change: Callable[[Sequence[Step]], list[Step]]) -> Step:
    match step:
        case While() | Repeat():
            return step._replace(body=change(step.body))
        case Switch():
            return step._replace(branches=[change(branch) for branch in step.branches])
    return step


def dependencies(nodes: Sequence[Node]) -> list[list[int]]:
    """A node waits for the last writer of what it touches, and for the readers of what it overwrites."""
    history, needs = _History(), list[list[int]]()
    for number, node in enumerate(nodes):
        earlier = [x for span in node.reads if span.size for x in history.read(span, number)]
        earlier += [x for span in node.writes if span.size for x in history.write(span, number)]
        needs.append(sorted(set(earlier) - {number}))
    return needs


class _Stretch(NamedTuple):
    writers: list[int]  # one at most
    readers: list[int]  # since then


class _History:
    """Memory, cut into stretches that the same nodes have touched."""

    def __init__(self) -> None:
        self._starts, self._stretches = [Place(0, 0)], [_Stretch([], [])]

    def _cut(self, place: Place) -> int:
        index = bisect.bisect_left(self._starts, place)
        if self._starts[index : index + 1] != [place]:
            writers, readers = self._stretches[index - 1]
            self._starts.insert(index, place)
            self._stretches.insert(index, _Stretch(writers, readers.copy()))
        return index

    def _range(self, span: Span) -> slice:
        return slice(self._cut(span.place), self._cut(Place(span.place.entry, span.place.offset + span.size)))

    def read(self, span: Span, node: int) -> list[int]:
        stretches = self._stretches[self._range(span)]
        for stretch in stretches:
            stretch.readers.append(node)
        return [writer for stretch in stretches for writer in stretch.writers]

    def write(self, span: Span, node: int) -> list[int]:
        covered = self._range(span)
        # The readers have waited for the writer already.
        earlier = [x for stretch in self._stretches[covered] for x in stretch.readers or stretch.writers]
        self._starts[covered], self._stretches[covered] = [span.place], [_Stretch([node], [])]
        return earlier
