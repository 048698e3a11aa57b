"""How close the scheduler and the rematerializer come to the exact optimum, on small random graphs.

python benchmarks/optimality.py [--graphs N] [--nodes N] [--seed N]
"""

import argparse
import heapq
import random
import statistics
from functools import cache

from xdsl_hlo.analysis.heap import Graph, Heap, Node
from xdsl_hlo.passes.memory.eviction import Timeline
from xdsl_hlo.passes.memory.orders import best_order, source_order
from xdsl_hlo.passes.memory.recipes import Recipes
from xdsl_hlo.passes.memory.scheduler import ALGORITHMS
from xdsl_hlo.passes.memory.search import cheapest_fit


def random_graph(rng: random.Random, count: int) -> tuple[Graph, Recipes]:
    """Node i defines value i, and the last is the result. Half the graphs have a backward pass."""
    forward = rng.choice([count, count // 2])
    reads: list[set[int]] = [set()]
    for node in range(1, forward):
        near = range(max(0, node - 3), node)
        reads.append({rng.choice(near), rng.randrange(node)} if rng.random() < 0.6 else {rng.choice(near)})
    reads += [{node - 1, max(0, 2 * forward - node - 2)} for node in range(forward, count)]
    for node in range(count - 1):
        if not any(node in found for found in reads):
            reads[rng.randrange(node + 1, count)].add(node)
    nodes = [Node(sorted(found), [node], sorted(found)) for node, found in enumerate(reads)]
    seconds = [float(rng.randint(1, 10)) for _ in nodes]
    repeatable = [node < count - 1 for node in range(count)]
    recipes = Recipes(nodes, seconds, [False] * count, repeatable, [n.reads for n in nodes], seconds, {})
    return Graph(nodes, [rng.randint(1, 10) for _ in nodes], {count - 1}), recipes


def lowest_peak(graph: Graph) -> int:
    """The best of all orders, by dynamic programming over the sets of nodes that have run."""
    numbers = range(len(graph.nodes))

    @cache
    def from_here(done: frozenset[int]) -> int:
        live = sum(graph.sizes[value] for value in done if not done.issuperset(graph.readers[value]))
        ready = [n for n in numbers if n not in done and done.issuperset(graph.nodes[n].reads)]
        return min((max(live + graph.sizes[n], from_here(done | {n})) for n in ready), default=0)

    return from_here(frozenset())


def least_seconds(graph: Graph, recipes: Recipes, budget: int) -> float | None:
    """The best of all sequences, in any order and with any repeats: a shortest path over sets in memory."""
    needs = [sum(1 << value for value in node.reads) for node in graph.nodes]
    queue, best = [(0.0, 0, 0)], {0: 0.0}
    while queue:
        seconds, held, used = heapq.heappop(queue)
        if held >> len(needs) - 1:
            return seconds
        for node, size in enumerate(graph.sizes) if seconds == best[held] else ():
            if held >> node & 1:
                move = seconds, held ^ 1 << node, used - size
            elif not needs[node] & ~held and used + size <= budget:
                move = seconds + recipes.seconds[node], held | 1 << node, used + size
            else:
                continue
            if move[0] < best.get(move[1], float("inf")):
                best[move[1]] = move[0]
                heapq.heappush(queue, move)
    return None


def scheduler_ratios(seeds: range, nodes: int) -> dict[str, list[float]]:
    graphs = [random_graph(random.Random(seed), nodes)[0] for seed in seeds]
    optima = [lowest_peak(graph) for graph in graphs]
    return {
        name: [Heap(graph, algorithm(graph)).peak / optimum for graph, optimum in zip(graphs, optima)]
        for name, algorithm in ALGORITHMS.items()
    }


def remat_ratios(seeds: range, nodes: int) -> list[float | None]:
    """For each graph, under a random budget that some sequence meets and no order does. None is a miss."""
    ratios: list[float | None] = []
    for seed in seeds:
        rng = random.Random(seed)
        graph, recipes = random_graph(rng, nodes)
        budgets = list(range(graph.floor, lowest_peak(graph)))
        while budgets:
            budget = rng.choice(budgets)
            if (optimum := least_seconds(graph, recipes, budget)) is not None:
                timelines = [Timeline(graph, recipes, order(graph)) for order in (source_order, best_order)]
                fit = cheapest_fit(graph, timelines, budget, lambda heap, _: heap.peak, thorough=True)
                ratios.append(fit and fit.seconds / optimum)
                break
            budgets = [larger for larger in budgets if larger > budget]
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--nodes", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.graphs)
    rows = {f"peak, {name}": found for name, found in scheduler_ratios(seeds, options.nodes).items()}
    ratios = remat_ratios(seeds, options.nodes)
    rows["time, rematerialized"] = [ratio for ratio in ratios if ratio]
    print(f"{'over the optimum':24}  graphs    mean   worst")
    for name, found in rows.items():
        print(f"{name:24}{len(found):8}{statistics.fmean(found) - 1:8.1%}{max(found) - 1:8.1%}")
    print(f"{ratios.count(None)} of {len(ratios)} budgets that can be met were missed")


if __name__ == "__main__":
    main()
