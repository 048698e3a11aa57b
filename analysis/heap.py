"""The memory model, on a plain graph of integers that knows nothing of HLO.

A node's results and workspace are allocated when it starts, and its operands are freed when their
last reader ends. A result takes over the buffer of an operand that dies there, if the node allows it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate


@dataclass(slots=True)
class Node:
    reads: list[int]
    defines: list[int]
    # The nodes that must run first, which include those that define what it reads.
    after: list[int] = field(default_factory=list)
    # Bytes that it needs only while it runs: scratch, or the values of the computations it calls.
    workspace: int = 0
    # For a result, the operands whose buffer it may take.
    reuses: dict[int, list[int]] = field(default_factory=dict)


@dataclass
class Graph:
    """Nodes in an order that is allowed, and the values between them."""

    nodes: list[Node]
    # The bytes of each value. One that is stored elsewhere, such as an argument, has none.
    sizes: list[int]
    # The values that are never freed.
    outputs: set[int] = field(default_factory=set)

    @cached_property
    def followers(self) -> list[list[int]]:
        followers: list[list[int]] = [[] for _ in self.nodes]
        for number, node in enumerate(self.nodes):
            for earlier in node.after:
                followers[earlier].append(number)
        return followers

    @cached_property
    def readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.sizes]
        for number, node in enumerate(self.nodes):
            for value in node.reads:
                readers[value].append(number)
        return readers

    def bytes(self, values: Sequence[int]) -> int:
        return sum(map(self.sizes.__getitem__, values))

    def taken_over(self, node: Node, dying: Sequence[int]) -> dict[int, int]:
        """The operand whose buffer each result takes, given those that die at the node."""
        taken: dict[int, int] = {}
        free = set(dying)
        for result, operands in node.reuses.items():
            for operand in operands:
                if operand in free:
                    free.remove(operand)
                    taken[result] = operand
                    break
        return taken

    @cached_property
    def floor(self) -> int:
        """A bound below the peak of every order: the most that one node needs by itself."""
        return max(map(self._least_need, self.nodes), default=0)

    def _least_need(self, node: Node) -> int:
        shared = self.bytes(list(self.taken_over(node, node.reads)))
        return self.bytes(node.reads) + self.bytes(node.defines) - shared + node.workspace


@dataclass(slots=True)
class Lifetime:
    """A buffer that is live from step `first` to step `last`. Without values it is a step's workspace."""

    first: int
    last: int
    size: int
    values: list[int]


class Heap:
    """The buffers that a graph needs when its nodes run in some order."""

    def __init__(self, graph: Graph, order: Sequence[int]):
        self.steps = len(order)
        self.lifetimes: list[Lifetime] = []
        nodes, sizes = graph.nodes, graph.sizes
        last = [0] * len(sizes)
        for step, number in enumerate(order):
            for value in nodes[number].reads:
                last[value] = step
        for value in graph.outputs:
            last[value] = self.steps
        holder: dict[int, Lifetime] = {}
        for step, number in enumerate(order):
            node = nodes[number]
            taken = graph.taken_over(node, [value for value in node.reads if last[value] == step])
            for value in node.defines:
                if value in taken:
                    lifetime = holder[value] = holder[taken[value]]
                elif sizes[value]:
                    lifetime = holder[value] = Lifetime(step, step, sizes[value], [])
                    self.lifetimes.append(lifetime)
                else:
                    continue
                lifetime.values.append(value)
                lifetime.last = max(step, last[value])
            if node.workspace:
                self.lifetimes.append(Lifetime(step, step, node.workspace, []))

    @cached_property
    def profile(self) -> list[int]:
        """The bytes that are live at each step."""
        changes = [0] * (self.steps + 2)
        for lifetime in self.lifetimes:
            changes[lifetime.first] += lifetime.size
            changes[lifetime.last + 1] -= lifetime.size
        return list(accumulate(changes[: self.steps]))

    @cached_property
    def peak(self) -> int:
        return max(self.profile, default=0)

    @cached_property
    def peak_step(self) -> int:
        return self.profile.index(self.peak) if self.profile else 0

    def at_peak(self) -> list[Lifetime]:
        return [lifetime for lifetime in self.lifetimes if lifetime.first <= self.peak_step <= lifetime.last]
