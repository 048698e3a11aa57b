"""A loop nest of linalg as HLO ops on whole arrays.

Each scalar in the body becomes an array over just the loops that it depends on. An output that
accumulates with one associative op becomes a reduce, or a dot where it adds up products. Any other
accumulation runs as a `while` over the reducing loops, which keeps its order.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.interop import from_arith

Value = hlo.Instruction
Loops = tuple[int, ...]
Indexing = Sequence[AffineExpr]


class Spread(NamedTuple):
    """A scalar's values across a nest: dimension i of `array` runs along loop `loops[i]`."""

    array: Value
    loops: Loops


class Accumulation(NamedTuple):
    """An output that `op` combines with `term` in each iteration."""

    op: Operation
    term: SSAValue
    neutral: np.ndarray[Any, Any]


Scope = dict[SSAValue | int, Spread]  # a loop's number stands for its index


def _linear(expr: AffineExpr) -> tuple[dict[int, int], int] | None:
    """The factor on each loop and the constant, where the expression is their sum."""
    match expr:
        case AffineDimExpr():
            return {expr.position: 1}, 0
        case AffineConstantExpr():
            return {}, expr.value
        case AffineBinaryOpExpr() if (left := _linear(expr.lhs)) and (right := _linear(expr.rhs)):
            if expr.kind is AffineBinaryOpKind.Add:
                sums = {d: left[0].get(d, 0) + right[0].get(d, 0) for d in left[0] | right[0]}
                return sums, left[1] + right[1]
            if expr.kind is AffineBinaryOpKind.Mul and not (left[0] and right[0]):
                (factors, offset), scale = (left, right[1]) if left[0] else (right, left[1])
                return {d: factor * scale for d, factor in factors.items()}, offset * scale
    return None


def gather(b: hlo.Builder, x: Value, indices: Sequence[Value]) -> Value:
    """x[indices[0], indices[1], ...], for index arrays with the same dimensions."""
    if not indices:
        return x
    dims, rank = indices[0].shape.dims, len(indices)
    if not dims:
        return b.reshape(b(hlo.DynamicSliceOp, x, *indices, dynamic_slice_sizes=[1] * rank), ())
    return b(
        hlo.GatherOp,
        x,
        b.concatenate([b.reshape(index, (*dims, 1)) for index in indices], len(dims)),
        offset_dims=(),
        collapsed_slice_dims=range(rank),
        start_index_map=range(rank),
        index_vector_dim=len(dims),
        slice_sizes=[1] * rank,
    )


def _splat(x: Value) -> hlo.ConstantOp | None:
    while isinstance(x, hlo.BroadcastOp | hlo.ReshapeOp):
        x = x.inputs[0]
    return x if isinstance(x, hlo.ConstantOp) and not x.shape.dims else None


class Nest:
    def __init__(self, b: hlo.Builder, sizes: Sequence[int], order: Sequence[int]):
        """New arrays have their loops in `order`, so that results need no transpose."""
        self.b, self.sizes, self.order = b, sizes, order

    def dims(self, loops: Iterable[int]) -> list[int]:
        return [self.sizes[loop] for loop in loops]

    def over(self, x: Spread, loops: Sequence[int]) -> Value:
        """The array along exactly these loops."""
        places = [loops.index(loop) for loop in x.loops]
        array = self.b.transpose(x.array, sorted(range(len(places)), key=places.__getitem__))
        return self.b.broadcast(array, self.dims(loops), sorted(places))

    def aligned(self, xs: Sequence[Spread]) -> tuple[list[Value], Loops]:
        loops = tuple(loop for loop in self.order if any(loop in x.loops for x in xs))
        return [self.over(x, loops) for x in xs], loops

    def index(self, loop: int) -> Spread:
        return Spread(self.b.iota([self.sizes[loop]], 0, hlo.S64), (loop,))

    # Reading operands

    def read(self, x: Value, indexing: Indexing) -> Spread:
        """Slices, reversals and windows where each loop runs along one dimension, and otherwise a gather."""
        b, forms = self.b, [form for expr in indexing if (form := _linear(expr))]
        terms = [[(loop, factor) for loop, factor in factors.items() if factor] for factors, _ in forms]
        loops = [loop for found in terms for loop, _ in found]
        is_window = all(
            len(found) < 2 or (len(found) == 2 and min(f for _, f in found) > 0) for found in terms
        )
        if len(forms) < len(indexing) or len(set(loops)) < len(loops) or not is_window:
            indices, loops = self.aligned([self._evaluate(expr) for expr in indexing])
            return Spread(gather(b, x, indices), loops)
        if 0 in self.dims(loops):
            return Spread(b.full(x.shape.with_dims(self.dims(loops)), 0), tuple(loops))
        window: list[hlo.WindowDim] = []
        for d, (found, (_, offset)) in enumerate(zip(terms, forms)):
            reach = sum(factor * (self.sizes[loop] - 1) for loop, factor in found)
            stride = abs(found[0][1]) if len(found) == 1 else 1
            x = b.slice(x, d, offset + min(reach, 0), offset + max(reach, 0) + 1, stride)
            if reach < 0:
                x = b(hlo.ReverseOp, x, dimensions=[d])
            if len(found) == 2:
                window.append(
                    hlo.WindowDim(self.sizes[found[1][0]], found[0][1], window_dilation=found[1][1])
                )
            else:
                window.append(hlo.WindowDim(1))
        loops = [found[0][0] for found in terms if found] + [found[1][0] for found in terms if found[1:]]
        if any(found[1:] for found in terms):
            x = b(hlo.UnfoldOp, x, window=window)
        return Spread(b.reshape(x, self.dims(loops)), tuple(loops))

    def _evaluate(self, expr: AffineExpr) -> Spread:
        b = self.b
        if isinstance(expr, AffineDimExpr):
            return self.index(expr.position)
        if isinstance(expr, AffineConstantExpr):
            return Spread(b.constant(expr.value, hlo.S64), ())
        if not isinstance(expr, AffineBinaryOpExpr):
            raise hlo.HloError(f"its indexing has the symbol {expr}")
        (x, y), loops = self.aligned([self._evaluate(expr.lhs), self._evaluate(expr.rhs)])
        if expr.kind in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul):
            return Spread(
                b(hlo.AddOp if expr.kind is AffineBinaryOpKind.Add else hlo.MultiplyOp, x, y), loops
            )
        result = from_arith.rounded_quotient(b, x, y, up=expr.kind is AffineBinaryOpKind.CeilDiv)
        if expr.kind is AffineBinaryOpKind.Mod:
            result = b(hlo.SubtractOp, x, b(hlo.MultiplyOp, result, y))
        return Spread(result, loops)

    # The body

    def run(self, ops: Iterable[Operation], scope: Scope, tensors: Mapping[SSAValue, Value]) -> None:
        for op in ops:
            try:
                scope.update(zip(op.results, self._results(op, scope, tensors)))
            except hlo.HloError as error:
                raise hlo.HloError(f"{op.name} in its body: {error}") from None

    def _results(self, op: Operation, scope: Scope, tensors: Mapping[SSAValue, Value]) -> list[Spread]:
        match op:
            case linalg.YieldOp() | scf.YieldOp():
                return []
            case linalg.IndexOp():
                return [scope[op.dim.value.data]]
            case arith.ConstantOp():
                return [Spread(from_arith.constant(self.b, op), ())]
            case tensor.ExtractOp() if op.tensor in tensors:
                indices, loops = self.aligned([scope[index] for index in op.indices])
                return [Spread(gather(self.b, tensors[op.tensor], indices), loops)]
            case scf.IfOp() if op.results:  # no op of HLO traps, so both sides may run
                sides = [self.yielded(region.block, scope, tensors) for region in op.regions]
                choices = (self.aligned([scope[op.cond], *pair]) for pair in zip(*sides))
                return [Spread(self.b(hlo.SelectOp, *xs), loops) for xs, loops in choices]
            case _:
                if not all(x in scope for x in op.operands):
                    raise hlo.HloError("it works on whole tensors")
                xs, loops = self.aligned([scope[x] for x in op.operands])
                return [Spread(from_arith.elementwise(self.b, op, xs), loops)]

    def yielded(self, block: Block, scope: Scope, tensors: Mapping[SSAValue, Value]) -> list[Spread]:
        self.run(block.ops, scope, tensors)
        return [scope[x] for x in yields(block)]

    # Reducing

    def contract(self, x: Spread, y: Spread, kept: Loops, reduced: Loops) -> Spread:
        """The sum of x * y over the reducing loops, which both run along."""
        batch = [loop for loop in kept if loop in x.loops and loop in y.loops]
        free = [[loop for loop in side.loops if loop not in (*batch, *reduced)] for side in (x, y)]
        if all(free) and kept.index(free[1][0]) < kept.index(free[0][0]):
            x, y, free = y, x, free[::-1]
        pairs = (
            [[side.loops.index(loop) for loop in loops] for side in (x, y)] for loops in (reduced, batch)
        )
        return Spread(self.b.dot(x.array, y.array, *pairs), (*batch, *free[0], *free[1]))

    def reduce(self, found: Accumulation, scope: Scope, init: Spread, reduced: Loops) -> Spread:
        b, x, kept, product = self.b, scope[found.term], init.loops, found.term.owner
        scalar, splat = x.array.shape.with_dims(()), _splat(init.array)
        start = splat if splat and splat.array() == found.neutral else b.constant(found.neutral)

        def combine(b: hlo.Builder, *xs: Value) -> Value:
            return from_arith.elementwise(b, found.op, xs)

        factors: list[Spread] = []
        # A product without loops may come from outside the body, where its factors are not in scope.
        if isinstance(product, arith.MulfOp | arith.MuliOp) and x.loops and scalar.element is not hlo.PRED:
            factors = [scope[factor] for factor in product.operands]
        if (
            factors
            and isinstance(found.op, arith.AddfOp | arith.AddiOp)
            and _is_contraction(*factors, reduced=reduced)
        ):
            result = self.contract(*factors, kept=kept, reduced=reduced)
        else:
            loops = [*x.loops, *(loop for loop in reduced if loop not in x.loops)]
            combiner = b.module.add(b.subcomputation("combine", combine, scalar, scalar))
            dims = sorted(map(loops.index, reduced))
            array = b(hlo.ReduceOp, self.over(x, loops), start, dimensions=dims, to_apply=combiner.id)
            result = Spread(array, tuple(loop for loop in loops if loop not in reduced))
        return result if start is splat else Spread(combine(b, init.array, self.over(result, kept)), kept)

    def in_order(
        self, block: Block, scope: Scope, tensors: Mapping[SSAValue, Value], outputs: Sequence[SSAValue]
    ) -> list[Spread]:
        """Run the body once for each position of the reducing loops, on all the kept positions together."""
        reduced = sorted(loop for loop in self.order if loop not in scope[outputs[0]].loops)
        trips = math.prod(self.dims(reduced))
        if not trips:
            return [scope[output] for output in outputs]

        def step(b: hlo.Builder, count: Value, *state: Value) -> list[Value]:
            nest, arrays, rest = Nest(b, self.sizes, self.order), dict(zip(scope, state)), count
            inner = {key: Spread(arrays[key], x.loops) for key, x in scope.items()}
            for loop in reversed(reduced):
                size = b.constant(self.sizes[loop], hlo.S64)
                position, rest = b(hlo.RemainderOp, rest, size), b(hlo.DivideOp, rest, size)
                inner = {key: nest._at(x, loop, position) for key, x in inner.items()}
            results = nest.yielded(block, inner, dict(zip(tensors, state[len(scope) :])))
            arrays.update((output, nest.over(x, scope[output].loops)) for output, x in zip(outputs, results))
            return [b(hlo.AddOp, count, b.constant(1, hlo.S64)), *arrays.values(), *state[len(scope) :]]

        _, *state = self.b.while_loop(
            lambda b, count, *_: b.compare(count, "LT", b.constant(trips, hlo.S64)),
            step,
            self.b.constant(0, hlo.S64),
            *(x.array for x in scope.values()),
            *tensors.values(),
        )
        arrays = dict(zip(scope, state))
        return [Spread(arrays[output], scope[output].loops) for output in outputs]

    def _at(self, x: Spread, loop: int, position: Value) -> Spread:
        if loop not in x.loops:
            return x
        loops = tuple(other for other in x.loops if other != loop)
        part = self.b.dynamic_slice(x.array, x.loops.index(loop), position, 1)
        return Spread(self.b.reshape(part, self.dims(loops)), loops)


def _is_contraction(x: Spread, y: Spread, reduced: Loops) -> bool:
    """Where neither factor is reused, as in a sum of squares, a reduce fuses better than a dot."""
    return set(x.loops) != set(y.loops) and set(reduced) <= set(x.loops) & set(y.loops)


def yields(block: Block) -> Sequence[SSAValue]:
    return block.last_op.operands if block.last_op else ()


def _accumulation(output: SSAValue, result: SSAValue) -> Accumulation | None:
    """Where `result` is `output` combined with a term, and neither has another use."""
    op = result.owner
    if not (isinstance(op, Operation) and output in op.operands):
        return None
    if output.has_one_use() and result.has_one_use() and (neutral := from_arith.neutral(op)) is not None:
        return Accumulation(op, next(x for x in op.operands if x is not output), neutral)
    return None


def _loop_sizes(arrays: Sequence[Value], maps: Sequence[Indexing], count: int) -> list[int]:
    sizes = {
        expr.position: size
        for x, indexing in zip(arrays, maps)
        for expr, size in zip(indexing, x.shape.dims)
        if isinstance(expr, AffineDimExpr)
    }
    return [sizes[loop] for loop in range(count)]


def loop_nest(
    b: hlo.Builder,
    block: Block,
    arrays: Sequence[Value],
    maps: Sequence[Indexing],
    loop_count: int,
    outside: Mapping[SSAValue, Value],
) -> list[Value]:
    """The results of a body. `arrays` are the inputs, then the outputs' initial values.

    `outside` has the values that the body reads directly.
    """
    first = len(arrays) - len(yields(block))
    outputs = block.args[first:]
    kept = [tuple(e.position for e in indexing if isinstance(e, AffineDimExpr)) for indexing in maps[first:]]
    for loops, indexing, x in zip(kept, maps[first:], arrays[first:]):
        # A constant index into a dimension of one is how a reduction keeps its rank.
        rest = [(e, size) for e, size in zip(indexing, x.shape.dims) if not isinstance(e, AffineDimExpr)]
        if len(set(loops)) < len(loops) or any(pair != (AffineExpr.constant(0), 1) for pair in rest):
            raise hlo.HloError("an output's indexing map must be a permutation of some of the loops")
        if set(loops) != set(kept[0]):
            raise hlo.HloError("its outputs must run along the same loops")
    reduced = tuple(loop for loop in range(loop_count) if loop not in kept[0])
    nest = Nest(b, _loop_sizes(arrays, maps, loop_count), (*kept[0], *reduced))

    scope: Scope = {
        op.dim.value.data: nest.index(op.dim.value.data)
        for op in block.walk()
        if isinstance(op, linalg.IndexOp)
    }
    scope.update((key, Spread(x, ())) for key, x in outside.items() if not x.shape.dims)
    scope.update((arg, nest.read(x, indexing)) for arg, x, indexing in zip(block.args, arrays, maps))
    found = [each for output, x in zip(outputs, yields(block)) if (each := _accumulation(output, x))]
    if not reduced:
        results = nest.yielded(block, scope, outside)
    elif len(found) == len(outputs):
        nest.run(block.ops, scope, outside)
        results = [nest.reduce(each, scope, scope[output], reduced) for each, output in zip(found, outputs)]
    else:
        results = nest.in_order(block, scope, outside, outputs)
    return [
        b.reshape(nest.over(x, loops), init.shape.dims)
        for x, loops, init in zip(results, kept, arrays[first:])
    ]
