"""The lowest and highest values that integer arrays can hold."""

from xdsl_hlo.analysis.loops import integer_limits
from xdsl_hlo.dialects import hlo

Interval = tuple[int, int]

# How far back through its operands a value is followed.
MAX_DEPTH = 8

_MOVES = (hlo.BroadcastOp, hlo.ReshapeOp, hlo.TransposeOp, hlo.ReverseOp, hlo.SliceOp, hlo.DynamicSliceOp)


class Ranges:
    """Answers for one computation, given the ranges of its loop counters."""

    def __init__(self, known: dict[hlo.Instruction, Interval]):
        self._known = known

    def of(self, op: hlo.Instruction, depth: int = 0) -> Interval:
        if op not in self._known:
            limits = integer_limits(op.shape.element)
            found = self._derived(op, depth + 1) if depth < MAX_DEPTH else None
            # A value that leaves its type wraps around, and could then be anything.
            fits = found is not None and limits[0] <= found[0] <= found[1] <= limits[1]
            self._known[op] = found if found and fits else limits
        return self._known[op]

    def _derived(self, op: hlo.Instruction, depth: int) -> Interval | None:
        match op:
            case hlo.ConstantOp() if op.value is not None and op.shape.size:
                return int(op.array().min()), int(op.array().max())
            case hlo.IotaOp():
                return 0, op.shape.dims[op.iota_dimension.data] - 1
            case hlo.ConvertOp(inputs=[x]) if x.shape.element.kind in hlo.BITS:
                return self.of(x, depth) if op.shape.element is not hlo.PRED else None
            case hlo.SelectOp(inputs=[_, x, y]):
                ends = *self.of(x, depth), *self.of(y, depth)
                return min(ends), max(ends)
            case hlo.ClampOp():
                low, x, high = (self.of(x, depth) for x in op.inputs)
                return min(max(low[0], x[0]), high[0]), min(max(low[1], x[1]), high[1])
            case hlo.Binary(inputs=[x, y]) if op.shape.element.is_integer:
                return _binary(op, self.of(x, depth), self.of(y, depth))
        return self.of(op.inputs[0], depth) if isinstance(op, _MOVES) else None


def _binary(op: hlo.Instruction, x: Interval, y: Interval) -> Interval | None:
    match op:
        case hlo.AddOp():
            return x[0] + y[0], x[1] + y[1]
        case hlo.SubtractOp():
            return x[0] - y[1], x[1] - y[0]
        case hlo.MultiplyOp():
            corners = [p * q for p in x for q in y]
            return min(corners), max(corners)
        case hlo.MaximumOp():
            return max(x[0], y[0]), max(x[1], y[1])
        case hlo.MinimumOp():
            return min(x[0], y[0]), min(x[1], y[1])
        case hlo.AndOp() if x[0] >= 0 or y[0] >= 0:
            return 0, min(high for low, high in (x, y) if low >= 0)
        case hlo.DivideOp() if x[0] >= 0 and y[0] > 0:
            return x[0] // y[1], x[1] // y[0]
        case hlo.RemainderOp() if x[0] >= 0 and y[0] > 0:
            return 0, min(x[1], y[1] - 1)
        case hlo.ShiftRightLogicalOp() if x[0] >= 0 and y[0] >= 0:
            return x[0] >> min(y[1], 64), x[1] >> min(y[0], 64)
    return None
