"""Sums over all pairs of two sets of points, whose terms need never be stored."""

import math
from dataclasses import dataclass

from xdsl_hlo.analysis.gpu import MIN_REUSE
from xdsl_hlo.analysis.kernels import depth_of, is_long_reduce
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.dce import remove_dead

MAX_DEPTH = 32
MAX_COMPONENTS = 4
MAX_OPS = 32  # between a broadcast or a dot and the reduce


@dataclass(frozen=True)
class SpellOutShortDimensions(HloPass):
    """Writes out the short dimensions that keep a large array from fusing into the reduce that reads it.

    A dot of at most 32 terms whose much larger result only goes to a reduce becomes a sum of
    products. A reduce that keeps a last dimension of at most 4 becomes one reduce for each
    component, so that a factor which they share is computed once, in their common kernel.
    """

    name = "hlo-spell-out-short-dimensions"

    def run(self, module: hlo.HloModuleOp) -> None:
        effects = hlo.Effects(module)
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            pinned, changed = computation.pinned(), False
            for op in (op for op in computation.instructions if op not in pinned):
                if isinstance(op, hlo.DotOp) and _is_shallow(op) and _is_only_reduced(op):
                    hlo.replace(op, _sum_of_products(op))
                elif isinstance(op, hlo.ReduceOp) and (terms := _terms_with_shared_factor(op)):
                    hlo.replace(op, _by_components(op, terms))
                    changed = True
            if changed:
                remove_dead(computation, effects)


def _is_shallow(dot: hlo.DotOp) -> bool:
    is_plain = dot.shape.element.kind == "float" and len(dot.contracting(0)) == 1
    is_plain &= all(x.shape.element is dot.shape.element for x in dot.inputs)
    read = sum(x.shape.size for x in dot.inputs)
    return is_plain and 0 < depth_of(dot) <= MAX_DEPTH and dot.shape.size >= MIN_REUSE * read > 0


def _is_only_reduced(op: hlo.Instruction) -> bool:
    for _ in range(MAX_OPS):
        if op.is_root or len(users := set(op.users)) != 1:
            return False
        if not isinstance(op := users.pop(), hlo.Elementwise):
            return is_long_reduce(op)
    return False


def _component(b: hlo.Builder, x: hlo.Instruction, dim: int, number: int) -> hlo.Instruction:
    dims = x.shape.dims
    return b.reshape(b.slice(x, dim, number, number + 1), dims[:dim] + dims[dim + 1 :])


def _sum_of_products(dot: hlo.DotOp) -> hlo.Instruction:
    b, axes = hlo.Builder.before(dot), [axis for axis in dot.axes() if axis.result is not None]

    def factor(side: int, term: int) -> hlo.Instruction:
        (summed,), own = dot.contracting(side), [(axis.operands[side], axis.result) for axis in axes]
        places = {dim - (dim > summed): place for dim, place in own if dim is not None and place is not None}
        x = b.transpose(_component(b, dot.inputs[side], summed, term), places)
        return b.broadcast(x, dot.shape.dims, places.values())

    total = b.full(dot.shape, 0)
    for term in range(depth_of(dot)):
        total = b(hlo.AddOp, total, b(hlo.MultiplyOp, factor(0, term), factor(1, term)))
    return total


def _terms_with_shared_factor(op: hlo.ReduceOp) -> list[hlo.Instruction]:
    """The ops that compute its terms from broadcasts, in order, if one repeats a large computed array."""
    shape = op.inputs[0].shape
    if op.count > 1 or not is_long_reduce(op) or op.kept[-1:] != [shape.rank - 1]:
        return []
    if not 1 < shape.dims[-1] <= MAX_COMPONENTS or not hlo.simple_combiner(op.callees()[0]):
        return []
    found, pending = dict[hlo.Instruction, None](), op.inputs[:1]
    while pending:
        x = pending[-1]
        if len(pending) + len(found) > 2 * MAX_OPS or not isinstance(x, hlo.Elementwise | hlo.BroadcastOp):
            return []
        inputs = x.inputs if isinstance(x, hlo.Elementwise) else []
        if missing := [y for y in inputs if y not in found and y.shape.dims]:
            pending.append(missing[0])
        else:
            found[pending.pop()] = None
    repeated = (x.inputs[0] for x in found if isinstance(x, hlo.BroadcastOp))
    pairs = math.prod(shape.dims[:-1])
    is_shared = any(x.shape.size == pairs and isinstance(x, hlo.Elementwise) for x in repeated)
    return list(found) if is_shared and pairs >= MIN_REUSE**2 else []


def _by_components(op: hlo.ReduceOp, terms: list[hlo.Instruction]) -> hlo.Instruction:
    b, (*dims, count) = hlo.Builder.before(op), op.inputs[0].shape.dims
    totals: list[hlo.Instruction] = []
    for number in range(count):
        own: dict[hlo.Instruction, hlo.Instruction] = {}
        for x in terms:
            if isinstance(x, hlo.BroadcastOp):
                source, places = x.inputs[0], list(x.dimensions.data)
                if len(dims) in places:
                    source = _component(b, source, places.index(len(dims)), number)
                    places.remove(len(dims))
                own[x] = b.broadcast(source, dims, places)
            else:
                own[x] = b.copy(x, [own.get(y, y) for y in x.inputs], x.shape.with_dims(dims))
        total = b.copy(op, [own[terms[-1]], op.inputs[1]], op.shape.with_dims(op.shape.dims[:-1]))
        totals.append(b.reshape(total, (*total.shape.dims, 1)))
    return b.concatenate(totals, op.shape.rank - 1)
