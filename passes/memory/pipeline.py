"""Everything from copies to buffers, under a memory limit."""

from collections import Counter

from xdsl_hlo.analysis.dataflow import Dataflow
from xdsl_hlo.analysis.footprint import Footprint, Footprints, footprints, scheduled_orders, simulate
from xdsl_hlo.analysis.heap import Graph, Node
from xdsl_hlo.analysis.liveness import verify_live_ranges
from xdsl_hlo.analysis.memory import Memory, format_bytes, memory_of, memory_with
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.memory.assign import Assignment, assign_buffers
from xdsl_hlo.passes.memory.copies import insert_copies
from xdsl_hlo.passes.memory.orders import best_order, quick_order, source_order
from xdsl_hlo.passes.memory.packing import pack
from xdsl_hlo.passes.memory.pruning import Parts
from xdsl_hlo.passes.memory.remat import Rematerializer
from xdsl_hlo.passes.memory.scheduler import choose_orders, write_orders


def plan_memory(module: hlo.HloModuleOp, limit: int | None = None) -> Memory:
    """Insert copies, schedule, rematerialize if the limit asks for it, and assign buffers.

    Where the limit cannot be met, the module gets the plan with the lowest peak. That plan does not
    depend on the limit, and every limit at or above its peak is met.
    """
    module.schedule = None
    original = module.clone() if limit else None
    if not _plan(module, limit) and original:
        module.become(original)
        _plan(module, 0)
    return memory_of(module)


def _plan(module: hlo.HloModuleOp, limit: int | None) -> bool:
    """False if a plan that should have fitted did not: a pruned clone can differ a little from its model."""
    had_edges = any(c.control_edges() for c in module.computations(hlo.Role.SEQUENTIAL))
    dataflow = insert_copies(module)
    prints = footprints(dataflow)
    orders = choose_orders(prints, quick_order)
    write_orders(module, prints, orders)
    verify_live_ranges(dataflow)
    plain = Assignment(module, prints, orders)
    budget = plain.arena_bytes if limit is None else limit - memory_with(module, 0).peak_bytes
    if plain.arena_bytes <= budget:
        plain.write()
        return True
    planner = _rematerializer(module, prints, had_edges)
    # Only a budget that the descent reaches counts as met, so that a looser one cannot fail.
    plan = planner.descend_to(budget)
    if plan.size >= plain.arena_bytes:
        plain.write()
    elif plan.size > budget:
        planner.write(plan)
        assign_buffers(module, 0)
    else:
        planner.write(min(planner.fit(budget) or plan, plan, key=lambda found: found.added_seconds))
        return assign_buffers(module, budget) <= budget
    return True


def _rematerializer(module: hlo.HloModuleOp, prints: Footprints, keeps_edges: bool) -> Rematerializer:
    """One that starts from the program's own order, and from the one with the lowest peak.

    The lowest peak is not always the best start: it may put off work whose operands then have to be
    recomputed once more.
    """
    choices = [choose_orders(prints, algorithm) for algorithm in (source_order, best_order)]
    sequences = {c: [footprint.sequence(orders[c]) for orders in choices] for c, footprint in prints.items()}
    if not keeps_edges:
        # The orders now say what copy insertion's control edges said, and those would forbid clones.
        for computation in prints:
            for op in computation.instructions:
                op.after = None
        prints = footprints(Dataflow(module))
    orders = {
        c: [prints[c].order_of(ops) for ops in found[: 1 + (found[0] != found[1])]]
        for c, found in sequences.items()
    }
    return Rematerializer(module, prints, orders, lambda heap, goal: pack(heap, goal).size)


def floor_bytes(module: hlo.HloModuleOp) -> int:
    """A bound below every plan's peak: arguments, outputs, and the op that needs the most by itself.

    The module has no dead instructions. A clone may compute one result alone, so those count one by one.
    """
    floors: dict[hlo.ComputationOp, int] = {}
    for computation, footprint in footprints(Dataflow(module)).items():
        graph, floor = footprint.with_callees(floors), 0
        for op, node in zip(footprint.ops, graph.nodes):
            if graph.bytes(node.reads) + graph.bytes(node.defines) + node.workspace > floor:
                floor = max(
                    [floor, *(_least_need(graph, part) for part in _parts(footprint, op, node, floors))]
                )
        floors[computation] = floor
    fixed = memory_with(module, floors[module.entry])
    return fixed.peak_bytes - fixed.constant_bytes


def _parts(
    footprint: Footprint, op: hlo.Instruction, node: Node, floors: dict[hlo.ComputationOp, int]
) -> list[Node]:
    if (parts := Parts.of(op)) is None:
        return [node]
    values = {number: footprint.values[number] for number in node.defines}
    alone = [
        Node(footprint.read_by(op, parts.operands_of([value.leaf])), [number])
        for number, value in values.items()
        if value.readers or value in footprint.flow.live_out
    ]
    if isinstance(op, hlo.TileLoopOp) and len(alone) == op.count:
        alone.append(Node([], [], workspace=op.threads.data * floors[op.body]))
    return alone


def _least_need(graph: Graph, node: Node) -> int:
    """Copies are yet to come, so any result is taken to overwrite an operand of its size."""
    reads, results = (
        Counter(graph.sizes[value] for value in values) for values in (node.reads, node.defines)
    )
    return sum((reads | results).elements()) + node.workspace


def describe_peak(module: hlo.HloModuleOp, most: int = 10) -> str:
    """The largest buffers that are alive at a scheduled module's peak, one a line, with their source ops."""
    prints = footprints(Dataflow(module))
    orders = scheduled_orders(module, prints)
    heaps = simulate(prints, orders)
    fixed = memory_with(module, 0)
    rows = [(fixed.argument_bytes, "arguments"), (fixed.constant_bytes, "constants")]
    rows.append((fixed.peak_bytes - fixed.argument_bytes - fixed.constant_bytes, "outputs"))
    pending = [(module.entry, 1)]
    for computation, threads in pending:
        footprint, heap = prints[computation], heaps[computation]
        ran = {footprint.ops[number] for number in orders[computation][: heap.peak_step + 1]}
        for lifetime in heap.at_peak():
            size = lifetime.size
            if lifetime.values:
                value = [v for n in lifetime.values if (v := footprint.values[n]).op in ran][-1]
                op, what = value.op, f"{value} {value.op.any_shape.leaves[value.leaf]}"
            else:
                op = footprint.ops[orders[computation][lifetime.first]]
                what = f"scratch of %{op.id}"
                if isinstance(op, hlo.ControlFlow):
                    callee = max(op.callees(), key=lambda c: heaps[c].peak)
                    copies = op.threads.data if isinstance(op, hlo.TileLoopOp) else 1
                    pending.append((callee, threads * copies))
                    size -= copies * heaps[callee].peak
            rows.append((size * threads, f"{what}{f' on {threads} threads' * (threads > 1)}  {op.source()}"))
    rows = sorted((row for row in rows if row[0]), key=lambda row: -row[0])
    if rest := rows[most:]:
        rows[most:] = [(sum(size for size, _ in rest), f"{len(rest)} smaller buffers")]
    return "\n".join(f"{format_bytes(size):>12}  {what}".rstrip() for size, what in rows)
