"""Everything from copies to buffers, under a memory limit."""

from xdsl_hlo.analysis.dataflow import Dataflow
from xdsl_hlo.analysis.footprint import footprints, scheduled_orders, simulate
from xdsl_hlo.analysis.liveness import verify_live_ranges
from xdsl_hlo.analysis.memory import Memory, format_bytes, memory_of, memory_with
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.memory.assign import Assignment
from xdsl_hlo.passes.memory.copies import insert_copies
from xdsl_hlo.passes.memory.orders import quick_order
from xdsl_hlo.passes.memory.scheduler import choose_orders, write_orders


def plan_memory(module: hlo.HloModuleOp, limit: int | None = None) -> Memory:
    """Insert copies, schedule and assign buffers."""
    module.schedule = None
    dataflow = insert_copies(module)
    prints = footprints(dataflow)
    orders = choose_orders(prints, quick_order)
    write_orders(module, prints, orders)
    verify_live_ranges(dataflow)
    Assignment(module, prints, orders).write()
    return memory_of(module)


def floor_bytes(module: hlo.HloModuleOp) -> int:
    """A bound below every plan's peak: what is always there, and the op that needs the most by itself."""
    floors: dict[hlo.ComputationOp, int] = {}
    for computation, footprint in footprints(Dataflow(module)).items():
        graph = footprint.with_callees(floors)
        floors[computation] = max(map(graph.least_need, graph.nodes), default=0)
    return memory_with(module, floors[module.entry]).peak_bytes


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
