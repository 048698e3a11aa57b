"""Modules of any size: a layer, which gives some passes their work, repeated in the form of a graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.groups.shard_map import TO_GLOBAL, TO_LOCAL

Op = hlo.Instruction
Step = Callable[[hlo.Builder, Op, Op], Op]
COUNTER = hlo.Shape(hlo.S32)


class Layer(NamedTuple):
    """From two square matrices with this many rows to a third."""

    step: Step
    rows: int = 16


def plain(b: hlo.Builder, x: Op, w: Op) -> Op:
    return b(hlo.AddOp, b(hlo.TanhOp, b.dot(b.transpose(x, [1, 0]), w)), x)


def redundant(b: hlo.Builder, x: Op, w: Op) -> Op:
    """Dead and repeated code, constants, a tuple, reshapes, transposes, a call and a fusion."""
    b(hlo.ExponentialOp, x)
    scale = b.broadcast(b(hlo.AddOp, b.constant(0.25, hlo.F32), b.constant(0.5, hlo.F32)), x.shape.dims)
    x = b(hlo.GetTupleElementOp, b.tuple([b(hlo.MultiplyOp, x, scale), w]), index=0)
    x = b(hlo.AddOp, b(hlo.TanhOp, x), b(hlo.TanhOp, x))
    x = b.reshape(b(hlo.MaximumOp, b.reshape(x, [x.shape.size]), b.reshape(w, [w.shape.size])), x.shape.dims)
    x = b.transpose(b(hlo.SineOp, b.transpose(x, [1, 0])), [1, 0])
    return b.fusion(lambda b, x: b(hlo.AbsOp, x), b.call(plain, x, w))


def rare(b: hlo.Builder, x: Op, w: Op) -> Op:
    """A batch norm and a convolution, among ordinary instructions."""
    row = b.reshape(b.slice(w, 0, 0, 1), w.shape.dims[1:])
    x = b(hlo.BatchNormInferenceOp, x, row, row, row, row, epsilon="0.001", feature_index=1)
    x, kernel = (b.reshape(y, (1, *y.shape.dims)) for y in (plain(b, x, w), w))
    x = b(hlo.ConvolutionOp, x, kernel, window=[hlo.WindowDim(1)], dim_labels="b0f_0io->b0f")
    return b.reshape(x, w.shape.dims)


def normalized(b: hlo.Builder, x: Op, w: Op) -> Op:
    """A product whose rows are divided by their sums."""
    x = b(hlo.ExponentialOp, b.dot(x, w))
    return b(hlo.DivideOp, x, b.broadcast(b.reduce(x, [1]), x.shape.dims, [0]))


def updating(b: hlo.Builder, x: Op, w: Op) -> Op:
    """An update in place of an array that is still needed, and a copy that is not."""
    y = b(hlo.TanhOp, b.dot(x, w))
    updated = b.update_slice(y, b.slice(w, 0, 0, 1), 0, b.constant(1, hlo.S32))
    return b(hlo.CopyOp, b(hlo.AddOp, updated, y))


def sharded(b: hlo.Builder, x: Op, w: Op) -> Op:
    """A `shard_map` over two devices, as JAX writes it."""

    def boundary(x: Op, target: str, side: str, rows: int) -> Op:
        notes = (
            rf'{{xla.sdy.{side}_shardings="<[<mesh<[\"i\"=2]>, [{{\"i\"}}, {{}}]>]>",'
            r'xla.sdy.manual_axes="{\"i\"}"}'
        )
        shape, extras = x.shape.with_dim(0, rows), [("frontend_attributes", notes)]
        return b(hlo.CustomCallOp, x, shape=shape, custom_call_target=target, extras=extras)

    rows = x.shape.dims[0]
    shard = b(hlo.TanhOp, b.dot(boundary(x, TO_LOCAL, "in", rows // 2), w))
    return plain(b, boundary(shard, TO_GLOBAL, "out", rows), w)


def scanned(b: hlo.Builder, x: Op, w: Op, trips: int = 16) -> Op:
    """A loop that stacks its states and one that reads them backwards, as in a scan's gradient."""

    def count(b: hlo.Builder, i: Op, *_: Op) -> Op:
        return b.compare(i, "LT", b.constant(trips, hlo.S32))

    def forward(b: hlo.Builder, i: Op, x: Op, stack: Op) -> list[Op]:
        stack = b.update_slice(stack, b.reshape(x, (1, *x.shape.dims)), 0, i)
        return [b(hlo.AddOp, i, b.constant(1, hlo.S32)), b(hlo.TanhOp, x), stack]

    def backward(b: hlo.Builder, i: Op, x: Op, stack: Op) -> list[Op]:
        row = b.dynamic_slice(stack, 0, b(hlo.SubtractOp, b.constant(trips - 1, hlo.S32), i), 1)
        return [b(hlo.AddOp, i, b.constant(1, hlo.S32)), b.dot(x, b.reshape(row, x.shape.dims)), stack]

    zero, empty = b.constant(0, hlo.S32), b(hlo.EmptyOp, shape=x.shape.with_dims((trips, *x.shape.dims)))
    _, x, stack = b.while_loop(count, forward, zero, x, empty)
    return b.while_loop(count, backward, zero, b(hlo.AddOp, x, w), stack)[1]


def stencil(b: hlo.Builder, x: Op, w: Op) -> Op:
    """A counted loop whose state reads its neighbours, then the sums of a shallow product."""
    _, x = b.while_loop(
        lambda b, i, x: b.compare(i, "LT", b.constant(16, hlo.S32)),
        lambda b, i, x: [b(hlo.AddOp, i, b.constant(1, hlo.S32)), b(hlo.AddOp, x, b.transpose(x, [1, 0]))],
        *(b.constant(0, hlo.S32), x),
    )
    pairs = b(hlo.TanhOp, b.dot(b.slice(x, 1, 0, 2), b.slice(w, 0, 0, 2)))
    return b(hlo.AddOp, x, b.broadcast(b.reduce(pairs, [1]), x.shape.dims, [0]))


def chain(b: hlo.Builder, step: Step, w: Op, count: int) -> Op:
    """Layer upon layer, then back through their results as a gradient goes."""
    results = [b.parameter(1, w.shape)]
    for _ in range(count):
        results.append(step(b, results[-1], w))
    x = results.pop()
    for earlier in reversed(results):
        x = b(hlo.MultiplyOp, x, earlier)
    return x


def wide(b: hlo.Builder, step: Step, w: Op, count: int) -> list[Op]:
    """One array with very many readers, and as many parameters and results."""
    return [step(b, b.parameter(1 + number, w.shape), w) for number in range(count)]


def _is_positive(b: hlo.Builder, i: Op, *_: Op) -> Op:
    return b.compare(i, "GT", b.constant(0, hlo.S32))


def _loop(b: hlo.Builder, step: Step, trips: Op, w: Op, xs: Sequence[Op]) -> Sequence[Op]:
    def body(b: hlo.Builder, i: Op, w: Op, *xs: Op) -> list[Op]:
        return [b(hlo.AddOp, i, b.constant(-1, hlo.S32)), w, *(step(b, x, b(hlo.AbsOp, w)) for x in xs)]

    return b.while_loop(_is_positive, body, trips, w, *xs)[2:]


def computations(b: hlo.Builder, step: Step, w: Op, count: int) -> Op:
    """A call, a conditional, and a loop of unknown or of one trip, over and over."""
    x, trips = b.parameter(1, w.shape), b.parameter(2, COUNTER)
    for number in range(count):
        x = b.conditional(trips, [step, lambda b, x, w: b(hlo.AddOp, x, w)], b.call(step, x, w), w)
        (x,) = _loop(b, step, b.constant(1, hlo.S32) if number % 2 else trips, w, [x])
    return x


def state(b: hlo.Builder, step: Step, w: Op, count: int) -> Sequence[Op]:
    """One loop that carries very many arrays."""
    xs = [b.parameter(2 + number, w.shape) for number in range(count)]
    return _loop(b, step, b.parameter(1, COUNTER), w, xs)


def concatenated(b: hlo.Builder, step: Step, w: Op, count: int) -> Op:
    """One instruction with very many operands."""
    return b.concatenate(wide(b, step, w, count), 0)


GRAPHS = {graph.__name__: graph for graph in (chain, wide, computations, state, concatenated)}


def build(graph: str, layer: Layer, size: int) -> hlo.HloModuleOp:
    """A module of about `size` instructions."""

    def repeated(count: int) -> hlo.HloModuleOp:
        b = hlo.Builder.new_module()
        w = b.parameter(0, hlo.Shape(hlo.F32, (layer.rows, layer.rows)))
        b.finish(GRAPHS[graph](b, layer.step, w, count))
        return b.module

    two, four = (sum(len(c.instructions) for c in repeated(n).all_computations()) for n in (2, 4))
    return repeated(max(2, round(2 + 2 * (size - two) / (four - two))))
