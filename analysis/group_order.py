"""One order of all the instructions of a group, in which no member waits for ever."""

import heapq
from itertools import pairwise

from xdsl_hlo.analysis.module_group import ModuleGroup, place
from xdsl_hlo.dialects import hlo

Edge = tuple[hlo.Instruction, hlo.Instruction]


def group_order(group: ModuleGroup) -> hlo.Sequences:
    """An order for each sequential computation. Raises HloError, with the cycle, if there is none.

    Modules with a schedule keep it. The others keep their blocks' order if that works for all.
    """
    written: hlo.Sequences = {}
    edges: list[Edge] = []
    for module in group.modules:
        if module.schedule is not None:
            written |= (sequences := hlo.read_schedule(module))
            edges += [edge for sequence in sequences.values() for edge in pairwise(sequence)]
            continue
        local_effects = hlo.Effects(module, ignored=hlo.talks_to_peers)
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            written[computation] = computation.instructions
            before = hlo.predecessors(computation, local_effects)
            edges += [(earlier, op) for op in before for earlier in before[op]]
    for channel in group.channels.values():
        edges += [(channel.recv, channel.send), (channel.send, channel.recv_done)]

    as_written = [edge for sequence in written.values() for edge in pairwise(sequence)]
    if len(_Graph(group, written, edges + as_written).ranks()) == sum(map(len, written.values())):
        return written
    graph = _Graph(group, written, edges)
    if len(ranks := graph.ranks()) < len(graph.node):
        cycle = graph.cycle(ranks)
        lines = [f"  {_describe(op)}" for op in [*cycle, cycle[0]]]
        note = " in the modules' schedules" if any(op.module.schedule is not None for op in cycle) else ""
        raise hlo.HloError("\n".join([f"deadlock{note}: each of these waits for the next", *lines]))
    return {computation: sorted(ops, key=ranks.__getitem__) for computation, ops in written.items()}


def _describe(op: hlo.Instruction) -> str:
    return place(op) + (
        f" (channel {op.channel})" if isinstance(op, hlo.Communication) and op.channel else ""
    )


class _Graph:
    """Instructions that run together are one node. Nodes are numbered by their place in their block."""

    def __init__(self, group: ModuleGroup, written: hlo.Sequences, edges: list[Edge]):
        self.node: dict[hlo.Instruction, int] = {}
        self.ops: list[list[hlo.Instruction]] = []
        placed = [item for ops in written.values() for item in enumerate(ops)]
        for _, op in sorted(placed, key=lambda item: item[0]):
            if op not in self.node:
                self.node |= dict.fromkeys(group.together(op), len(self.ops))
                self.ops.append(list(group.together(op)))
        self.into: list[list[Edge]] = [[] for _ in self.ops]
        self.followers: list[list[int]] = [[] for _ in self.ops]
        for earlier, later in edges:
            self.into[self.node[later]].append((earlier, later))
            self.followers[self.node[earlier]].append(self.node[later])

    def ranks(self) -> dict[hlo.Instruction, int]:
        """Positions in a topological order, which leaves out what waits for a cycle."""
        waiting = [len(edges) for edges in self.into]
        ready = [node for node, count in enumerate(waiting) if not count]
        ranks: dict[hlo.Instruction, int] = {}
        while ready:
            node = heapq.heappop(ready)
            ranks |= dict.fromkeys(self.ops[node], len(ranks))
            for follower in self.followers[node]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, follower)
        return ranks

    def cycle(self, ranks: dict[hlo.Instruction, int]) -> list[hlo.Instruction]:
        """Each node without a rank waits for another such node, so following them closes a cycle."""
        node = min(node for op, node in self.node.items() if op not in ranks)
        path: dict[int, Edge] = {}
        while node not in path:
            path[node] = next(edge for edge in self.into[node] if edge[0] not in ranks)
            node = self.node[path[node][0]]
        edges = list(path.values())[list(path).index(node) :]
        return list(dict.fromkeys(op for earlier, later in edges for op in (later, earlier)))
