"""One call site for each sequential computation."""

from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr

from xdsl_hlo.analysis.call_graph import CallGraph
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass

MAX_COPIED_INSTRUCTIONS = 2_000_000


def flatten_call_graph(module: hlo.HloModuleOp) -> None:
    graph = CallGraph(module)
    if graph.is_flat:
        return
    check_growth(graph)
    if module.schedule is not None:
        hlo.write_schedule(module, hlo.read_schedule(module))
    called: set[str] = set()

    def own(name: str) -> str:
        if name not in called:
            called.add(name)
            return name
        twin = module.lookup(name).clone()
        for inner in twin.walk():
            if isinstance(inner, hlo.ComputationOp):
                inner.sym_name = StringAttr(module.names.fresh(inner.id))
        called.add(twin.id)
        return module.add(twin).id

    pending = [module.entry]
    while pending:
        for op in pending.pop().instructions:
            if isinstance(op, hlo.ControlFlow):
                for key in op.callee_keys():
                    names = getattr(op, key).data
                    op.set(**{key: own(names) if isinstance(names, str) else [own(name) for name in names]})
                pending += op.callees()
    if module.schedule is not None:
        hlo.write_schedule(module)


def check_growth(graph: CallGraph) -> None:
    copies: dict[hlo.ComputationOp, int] = {}
    for computation in reversed(graph.computations):
        copies[computation] = sum(copies[op.computation] for op in graph.callers[computation]) or 1
    added = sum((count - 1) * len(computation.instructions) for computation, count in copies.items())
    if added > MAX_COPIED_INSTRUCTIONS:
        raise hlo.HloError(
            f"giving each call its own computation would add {added:,} instructions, "
            f"over the limit of {MAX_COPIED_INSTRUCTIONS:,}"
        )


@dataclass(frozen=True)
class FlattenCallGraph(HloPass):
    """Gives each loop, branch and call a computation of its own, so that its buffers have one place."""

    name = "hlo-flatten-call-graph"

    def run(self, module: hlo.HloModuleOp) -> None:
        flatten_call_graph(module)
