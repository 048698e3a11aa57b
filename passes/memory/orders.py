"""Orders of a plain graph that keep its peak low."""

import heapq
from collections.abc import Callable, Sequence
from itertools import count

from xdsl_hlo.analysis.heap import Graph, Heap

Order = list[int]

BEAM_WIDTH = 200
BEAM_NODES = 48


def _greedy(graph: Graph, priority: Callable[[int, int], tuple[int, ...]]) -> Order:
    """Always run the ready node of highest `priority(node, bytes freed less bytes defined)`.

    Ties go to the node that was queued last.
    """
    nodes, sizes, readers = graph.nodes, graph.sizes, graph.readers
    waiting = [len(node.after) for node in nodes]
    unread = [len(found) + (value in graph.outputs) for value, found in enumerate(readers)]
    gains = [
        sum(sizes[v] for v in node.reads if unread[v] == 1) - sum(sizes[v] for v in node.defines if unread[v])
        for node in nodes
    ]
    queue: list[tuple[int, ...]] = []
    clock, done = count(), [False] * len(nodes)

    def push(number: int) -> None:
        heapq.heappush(queue, (*(-key for key in priority(number, gains[number])), -next(clock), number))

    for number in reversed(range(len(nodes))):
        if not waiting[number]:
            push(number)
    order: Order = []
    while queue:
        # A gain only grows, so an outdated entry comes after the node has run.
        if done[number := heapq.heappop(queue)[-1]]:
            continue
        done[number] = True
        order.append(number)
        for value in nodes[number].reads:
            unread[value] -= 1
            if unread[value] == 1 and sizes[value] and value not in graph.outputs:
                last = next(reader for reader in readers[value] if not done[reader])
                gains[last] += sizes[value]
                if not waiting[last]:
                    push(last)
        for follower in graph.followers[number]:
            waiting[follower] -= 1
            if not waiting[follower]:
                push(follower)
    return order


def list_order(graph: Graph) -> Order:
    """Run the node that frees the most for what it allocates, then the one with the most users."""
    return _greedy(graph, lambda n, gain: (gain - graph.nodes[n].workspace, len(graph.followers[n])))


def _depth_first(graph: Graph, key: Callable[[int], tuple[int, ...]] | None = None) -> Order:
    def arranged(numbers: Sequence[int]) -> list[tuple[int, bool]]:
        return [(number, False) for number in reversed(sorted(numbers, key=key) if key else numbers)]

    stack = arranged([number for number, followers in enumerate(graph.followers) if not followers])
    order: Order = []
    seen: set[int] = set()
    while stack:
        number, is_ready = stack.pop()
        if is_ready:
            order.append(number)
        elif number not in seen:
            seen.add(number)
            stack += [(number, True), *arranged(graph.nodes[number].after)]
    return order


def post_order(graph: Graph) -> Order:
    return _depth_first(graph)


def dfs_order(graph: Graph) -> Order:
    """Post-order, visiting first the operands with the most sharing below them, then the most bytes."""
    sharing: list[int] = []
    weight: list[int] = []
    total = 0
    for node, followers in zip(graph.nodes, graph.followers):
        # The sums count a node once for each path to it, so they are capped.
        own = graph.bytes(node.defines)
        total += own
        sharing.append(
            min(len(graph.nodes), max(0, len(followers) - 1) + sum(sharing[n] for n in node.after))
        )
        weight.append(min(total, own + sum(weight[n] for n in node.after)))
    return _depth_first(graph, lambda n: (-sharing[n], -weight[n], n))


def tidied(graph: Graph, order: Order) -> Order:
    """Move nodes that free memory up to their operands, and those that take memory down to their users."""
    position = {number: step for step, number in enumerate(order)}
    order = _greedy(graph, lambda n, gain: (1, 0) if gain >= 0 else (0, -position[n]))
    slot = {number: step for step, number in enumerate(order)}
    last_read = [max(map(slot.__getitem__, readers), default=0) for readers in graph.readers]
    for number in reversed(order):
        node = graph.nodes[number]
        target = min(map(slot.__getitem__, graph.followers[number]), default=slot[number])
        prolonged = [value for value in node.reads if last_read[value] < target]
        if graph.bytes(prolonged) < graph.bytes(node.defines):
            slot[number] = target
            for value in prolonged:
                last_read[value] = target
    return sorted(order, key=slot.__getitem__)


def _beam_search(graph: Graph, bound: int) -> Order | None:
    """An order with a peak below `bound`. Only the best way to have run a set of nodes is kept."""
    nodes = graph.nodes
    needs = [sum(1 << n for n in node.after) for node in nodes]
    readers = [sum(1 << n for n in found) for found in graph.readers]
    for value in graph.outputs:
        readers[value] |= 1 << len(nodes)
    defined = [graph.bytes(node.defines) for node in nodes]
    kept = [graph.bytes([v for v in node.defines if readers[v]]) for node in nodes]
    beam: dict[int, tuple[int, int, Order]] = {0: (0, 0, [])}
    for _ in nodes:
        grown: dict[int, tuple[int, int, Order]] = {}
        for done, (peak, live, order) in beam.items():
            for number, node in enumerate(nodes):
                if done >> number & 1 or needs[number] & ~done:
                    continue
                now = done | 1 << number
                dying = [value for value in node.reads if not readers[value] & ~now]
                shared = graph.bytes(list(graph.taken_over(node, dying)))
                high = max(peak, live + defined[number] - shared + node.workspace)
                if high < (grown[now][0] if now in grown else bound):
                    grown[now] = (high, live + kept[number] - graph.bytes(dying), [*order, number])
        beam = dict(heapq.nsmallest(BEAM_WIDTH, grown.items(), key=lambda item: item[1][0] + item[1][1]))
    return next((order for _, _, order in beam.values()), None)


def source_order(graph: Graph) -> Order:
    return tidied(graph, list(range(len(graph.nodes))))


def quick_order(graph: Graph) -> Order:
    """The given order or the list scheduler's, tidied. Both keep producers near their consumers."""
    orders = [source_order(graph)]
    if Heap(graph, orders[0]).peak <= graph.floor:
        return orders[0]
    return min([*orders, tidied(graph, list_order(graph))], key=lambda order: Heap(graph, order).peak)


def best_order(graph: Graph) -> Order:
    """The lowest peak of all the heuristics, improved by search."""
    orders = [list_order(graph), dfs_order(graph), post_order(graph), list(range(len(graph.nodes)))]
    orders += [tidied(graph, order) for order in orders]
    best = min(orders, key=lambda order: Heap(graph, order).peak)
    peak = Heap(graph, best).peak
    if len(best) <= BEAM_NODES and peak > graph.floor:
        return _beam_search(graph, peak) or best
    return best
