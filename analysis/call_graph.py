"""Who calls whom."""

from xdsl_hlo.analysis.slots import is_threaded
from xdsl_hlo.dialects import hlo


class CallGraph:
    """The sequential computations that the entry reaches, callees first, and the ops that run them."""

    def __init__(self, module: hlo.HloModuleOp):
        self.computations = module.computations(hlo.Role.SEQUENTIAL)
        self.calls = {
            computation: [op for op in computation.instructions if isinstance(op, hlo.ControlFlow)]
            for computation in self.computations
        }
        # An op is listed once for each time that it names the computation.
        self.callers: dict[hlo.ComputationOp, list[hlo.ControlFlow]] = {c: [] for c in self.computations}
        for calls in self.calls.values():
            for op in calls:
                for callee in op.callees():
                    self.callers[callee].append(op)

    @property
    def is_flat(self) -> bool:
        """Whether each computation has one call site, so that its buffers can have one place."""
        return all(len(callers) <= 1 for callers in self.callers.values())

    def threaded(self) -> dict[hlo.ComputationOp, set[bool]]:
        """Whether each computation runs inside a tile loop that has the threads. A shared one may do both."""
        answers: dict[hlo.ComputationOp, set[bool]] = {}
        for computation in reversed(self.computations):
            callers = self.callers[computation]
            found = {is_threaded(op) or outer for op in callers for outer in answers[op.computation]}
            answers[computation] = found or {False}
        return answers
