"""Seeded random modules that are dense in the patterns that simplifiers look for.

The values are small multiples of a power of two, and special ones. Arithmetic on them is exact in
any order, so a correct rewrite gives the same bits.
"""

import math
import random

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xdsl_hlo.dialects import hlo

VALUES = {
    hlo.F64: [0.0, -0.0, 0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 3.0, 1.0, -2.0, math.inf, -math.inf, math.nan],
    hlo.S32: [0, 0, 1, 1, -1, 2, 3, 5, -7, 32, 2**31 - 1, -(2**31)],
    hlo.U8: [0, 1, 2, 8, 200, 255],
    hlo.S64: [0, 1, -1, 2**40 + 3, -(2**63)],
    hlo.PRED: [False, True],
}
# Every type holds these, so they survive any conversion.
SMALL = [0, 1, 2, 3]
UNARY = [hlo.NegateOp, hlo.NegateOp, hlo.AbsOp, hlo.NotOp]
BINARY = [*hlo.COMBINERS.values(), hlo.AddOp, hlo.SubtractOp, hlo.ShiftLeftOp, hlo.ShiftRightLogicalOp]


class Generator:
    odd_inits = True  # that are not the identity, with which XLA leaves a result open
    fewest_elements, most_elements = 0, 300

    def __init__(self, rng, b, values, depth=0):
        self.rng, self.b, self.values, self.depth = rng, b, list(values), depth

    def inside(self, b, values):
        """A generator that has filled the body of a loop."""
        inner = type(self)(self.rng, b, values, self.depth + 1)
        inner.grow(self.rng.randint(2, 8), self.in_loops())
        return inner

    def in_loops(self):
        return MAKERS

    def grow(self, count, makers):
        for _ in range(count):
            x = self.rng.choice(self.values[-self.rng.choice([1, 1, 3, 100]) :])
            result = self.made(self.rng.choice(makers), x)
            sizes = range(self.fewest_elements, self.most_elements + 1)
            if result is not None and result.shape.size in sizes and result.shape.rank <= 5:
                self.values.append(result)

    def made(self, maker, x):
        return getattr(self, maker)(x)

    def subset(self, items):
        return [item for item in items if self.rng.random() < 0.5]

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def like(self, shape):
        """A value of this shape: an earlier one, a constant, an iota or a broadcast."""
        rng, b = self.rng, self.b
        same = [x for x in self.values if x.shape == shape]
        choice = rng.random()
        if same and choice < 0.55:
            return rng.choice(same)
        if choice < 0.75 or not shape.dims:
            return b.full(shape, rng.choice(VALUES.get(shape.element, SMALL)))
        if choice < 0.8 and shape.element is not hlo.PRED:
            return b.iota(shape.dims, rng.randrange(shape.rank), shape.element)
        if choice < 0.9:
            return b.constant(random_array(rng, shape))
        placed = self.subset(range(shape.rank))
        return b.broadcast(self.like(shape.with_dims(shape.dims[d] for d in placed)), shape.dims, placed)

    def starts(self, x):
        return [self.like(hlo.Shape(hlo.S32)) for _ in x.shape.dims]

    def unary(self, x):
        return self.b(self.rng.choice([k for k in UNARY if x.shape.element.kind in k.KINDS]), x)

    def binary(self, x):
        kind = self.rng.choice([k for k in BINARY if x.shape.element.kind in k.KINDS])
        return self.b(kind, *self.shuffled([x, self.like(x.shape)]))

    def divide(self, x):
        if x.shape.element.is_integer:
            return self.b(self.rng.choice([hlo.DivideOp, hlo.RemainderOp]), x, self.like(x.shape))
        if x.shape.element is hlo.F64:
            return self.b(
                hlo.DivideOp, x, self.b.full(x.shape, self.rng.choice([1, -2, 0.0, -0.0, math.inf]))
            )
        return None

    def select(self, x):
        direction = self.rng.choice(["LT", "LE", "EQ", "NE", "GE", "GT"])
        condition = self.b.compare(x, direction, self.like(x.shape))
        if self.rng.random() < 0.4:
            condition = self.like(hlo.Shape(hlo.PRED, self.rng.choice([(), x.shape.dims])))
        return self.b(hlo.SelectOp, condition, *self.shuffled([x, self.like(x.shape)]))

    def clamp(self, x):
        low, high = (self.like(self.rng.choice([x.shape, x.shape.with_dims(())])) for _ in range(2))
        return self.b(hlo.ClampOp, low, x, high)

    def convert(self, x):
        element = self.rng.choice(list(VALUES))
        if element is hlo.F64 and x.shape.element.bits > 8:  # Large values would make sums round.
            x = self.b.convert(x, hlo.U8)
        return self.b(hlo.ConvertOp, x, shape=x.shape.with_element(element))

    def broadcast(self, x):
        rank = x.shape.rank + self.rng.randrange(3)
        placed = self.rng.sample(range(rank), x.shape.rank)
        placed = placed if self.rng.random() < 0.3 else sorted(placed)
        dims = [x.shape.dims[placed.index(d)] if d in placed else self.rng.randint(1, 3) for d in range(rank)]
        return self.b(hlo.BroadcastOp, x, shape=x.shape.with_dims(dims), dimensions=placed)

    def reshape(self, x):
        dims, left = [], x.shape.size
        while left > 1:
            dims.append(self.rng.choice([d for d in range(1, left + 1) if left % d == 0]))
            left //= dims[-1]
        return self.b(
            hlo.ReshapeOp, x, shape=x.shape.with_dims(dims + [left] * self.rng.randint(1 - left, 1))
        )

    def transpose(self, x):
        return self.b(hlo.TransposeOp, x, dimensions=self.shuffled(range(x.shape.rank)))

    def reverse(self, x):
        return self.b(hlo.ReverseOp, x, dimensions=self.subset(range(x.shape.rank)))

    def slice(self, x):
        ranges = [(0, size, 1) for size in x.shape.dims]
        for d in self.subset(range(x.shape.rank)):
            start = self.rng.randrange(max(1, ranges[d][1]))
            fewest = min(start + (self.rng.random() < 0.95), ranges[d][1])
            ranges[d] = start, self.rng.randint(fewest, ranges[d][1]), self.rng.choice([1, 1, 2])
        return self.b(hlo.SliceOp, x, slice=ranges)

    def split_and_join(self, x):
        if not x.shape.dims:
            return None
        b, dim = self.b, self.rng.randrange(x.shape.rank)
        cuts = sorted([0, x.shape.dims[dim], *(self.rng.randint(0, x.shape.dims[dim]) for _ in range(2))])
        parts = [b.slice(self.rng.choice([x, self.like(x.shape)]), dim, *cuts[i : i + 2]) for i in range(3)]
        if self.rng.random() < 0.6:
            return b.concatenate(parts, dim)
        zero, none = b.constant(0, x.shape.element), [(0, 0, 0)] * x.shape.rank
        paddings = [hlo.replaced(none, dim, (cuts[i], cuts[3] - cuts[i + 1], 0)) for i in range(3)]
        p, q, r = self.shuffled([b(hlo.PadOp, part, zero, padding=at) for part, at in zip(parts, paddings)])
        return b(hlo.AddOp, b(hlo.AddOp, p, q), r)

    def pad(self, x):
        def triple(size):
            return (
                self.rng.choice([0, 0, 1, -min(1, size)]),
                self.rng.choice([0, 0, 2]),
                self.rng.choice([0, 0, 0, 1]),
            )

        return self.b(hlo.PadOp, x, self.like(x.shape.with_dims(())), padding=[*map(triple, x.shape.dims)])

    def sizes_within(self, x):
        return [self.rng.randint(min(1, size), size) for size in x.shape.dims]

    def dynamic_slice(self, x):
        return self.b(hlo.DynamicSliceOp, x, *self.starts(x), dynamic_slice_sizes=self.sizes_within(x))

    def update(self, x):
        update = self.like(x.shape.with_dims(self.sizes_within(x)))
        return self.b(hlo.DynamicUpdateSliceOp, x, update, *self.starts(x))

    def gather(self, x):
        indexed = self.shuffled(self.subset(range(x.shape.rank)))
        indices = self.like(hlo.Shape(self.rng.choice([hlo.S32, hlo.U8]), (1, len(indexed))))
        numbers = {"collapsed_slice_dims": [], "start_index_map": indexed, "index_vector_dim": 1}
        windows = range(1, x.shape.rank + 1)
        return self.b(
            hlo.GatherOp, x, indices, offset_dims=windows, slice_sizes=self.sizes_within(x), **numbers
        )

    def combiner(self, x):
        kinds = [hlo.AddOp, hlo.AddOp, hlo.MaximumOp, *([hlo.XorOp] if x.shape.element.is_integer else [])]
        kind, element = self.rng.choice(kinds), x.shape.element
        identity = hlo.identity(kind, element)
        init = self.b.constant(self.rng.choice([identity, 0 if self.odd_inits else identity]), element)
        return init, self.b.combiner(kind, element)

    def scatter(self, x):
        indexed = self.shuffled(self.subset(range(x.shape.rank)))
        indices = self.like(hlo.Shape(self.rng.choice([hlo.S32, hlo.U8]), (len(indexed),)))
        numbers = {"inserted_window_dims": [], "scatter_dims_to_operand_dims": indexed, "index_vector_dim": 0}
        updates, windows = self.like(x.shape.with_dims(self.sizes_within(x))), range(x.shape.rank)
        combiner = self.combiner(x)[1]
        return self.b(
            hlo.ScatterOp, x, indices, updates, update_window_dims=windows, to_apply=combiner, **numbers
        )

    def reduce(self, x):
        init, combiner = self.combiner(x)
        return self.b(hlo.ReduceOp, x, init, dimensions=self.subset(range(x.shape.rank)), to_apply=combiner)

    def running(self, x):
        if not x.shape.dims:
            return None
        dim, (init, combiner) = self.rng.randrange(x.shape.rank), self.combiner(x)
        size = max(1, x.shape.dims[dim] + self.rng.randint(-1, 1))
        moving = hlo.WindowDim(size, 1, *self.shuffled([0, size - 1]))
        window = hlo.replaced([hlo.WindowDim(1)] * x.shape.rank, dim, moving)
        return self.b(hlo.ReduceWindowOp, x, init, window=window, to_apply=combiner)

    def dot(self, x):
        shared = self.shuffled(self.subset(range(x.shape.rank)))
        y = self.like(x.shape.with_dims([*(x.shape.dims[d] for d in shared), self.rng.randint(1, 3)]))
        order = self.shuffled(range(y.shape.rank))
        theirs, split = [order.index(d) for d in range(len(shared))], self.rng.randint(0, len(shared))
        y = self.b.transpose(y, order)
        return self.b.dot(x, y, (shared[split:], theirs[split:]), (shared[:split], theirs[:split]))

    def fitted(self, shape):
        """A late value, cut or repeated to this shape."""
        x, b = self.rng.choice(self.values[-4:]), self.b
        if x.shape == shape or not x.shape.size or (shape.element is hlo.F64) != (x.shape.element is hlo.F64):
            return self.like(shape)
        copies = -(-shape.size // x.shape.size)
        flat = b.reshape(
            b.broadcast(x, (copies, *x.shape.dims), range(1, x.shape.rank + 1)), [copies * x.shape.size]
        )
        return b.convert(b.reshape(b.slice(flat, 0, 0, shape.size), shape.dims), shape.element)

    def loop(self, x):
        """A counted loop with changing, invariant, duplicate, nested and stacked state."""
        if self.depth > 1:
            return None
        rng, b, module = self.rng, self.b, self.b.module
        trips, down = rng.choice([0, 1, 2, 3, 9]), rng.random() < 0.3
        carried = [x, x, *(rng.choice([y, self.like(y.shape)]) for y in rng.sample(self.values, 2))]
        stack = self.like(x.shape.with_dims((max(1, trips + (rng.random() < 0.2)), *x.shape.dims)))
        start = b.constant(trips - 1 if down else 0, hlo.S32)
        init = b.tuple([start, b.tuple(carried), stack])

        test = hlo.Builder.new_computation(module, "test")
        i = test.item(test.parameter(0, init.any_shape), 0)
        test.finish(test.compare(i, "GE" if down else "LT", test.constant(0 if down else trips, hlo.S32)))

        body = hlo.Builder.new_computation(module, "body")
        state = body.parameter(0, init.any_shape)
        i, inner, stack = (body.item(state, n) for n in range(3))
        reads = [body.item(inner, n) for n in range(len(carried))]
        inside = self.inside(body, [i, *reads])
        nexts = [rng.choice([read, inside.fitted(read.shape), inside.next_value(read)]) for read in reads]
        row = body.reshape(inside.fitted(x.shape), (1, *x.shape.dims))
        j = body(hlo.SubtractOp if down else hlo.AddOp, i, body.constant(1, hlo.S32))
        stack = body.update_slice(stack, row, 0, i) if rng.random() < 0.6 else stack
        body.finish(body.tuple([j, body.tuple(nexts), stack]))

        names = {"condition": module.add(test.computation).id, "body": module.add(body.computation).id}
        other = b.tuple([start, b.tuple([self.like(y.shape) for y in carried]), init.inputs[2]])
        for state in rng.choice([[init], [init], [init, other]]):
            result = b(hlo.WhileOp, state, **names)
            self.values += self.subset([b.item(result, 0), b.item(result, 2)])
            self.values += [b.item(b.item(result, 1), n) for n in self.subset(range(len(carried)))]
        return None

    def next_value(self, read):
        order = self.shuffled(range(read.shape.rank))
        turned = self.b.transpose(read, order)
        return self.b.transpose(self.merged(turned), np.argsort(order).tolist())

    def merged(self, x):
        return self.b(hlo.MaximumOp, x, self.like(x.shape))


class Mover(Generator):
    """Moves, selects and converts values of every type. Nothing is summed, so no order matters."""

    def in_loops(self):
        return MOVES

    def select(self, x):
        test = self.b.compare(x, self.rng.choice(["EQ", "NE"]), self.like(x.shape))
        return self.b(hlo.SelectOp, test, self.like(x.shape), x)

    merged = select

    def convert(self, x):
        return self.b.convert(x, self.rng.choice(ELEMENTS))


ALGEBRA = [
    *["binary"] * 5,
    *["unary", "broadcast", "reshape", "transpose", "slice", "reduce"] * 2,
    *["divide", "select", "clamp", "convert", "reverse", "split_and_join", "pad", "dynamic_slice", "update"],
    *["gather", "scatter", "running", "dot"],
]
MAKERS = [*ALGEBRA, "loop"]
MOVES = [
    *["convert", "convert", "select", "broadcast", "reshape", "transpose", "reverse", "slice", "pad"] * 2,
    *["split_and_join", "dynamic_slice", "update", "gather"] * 2,
    "loop",
]
ELEMENTS = [element for element in hlo.ELEMENTS.values() if element is not hlo.TOKEN]
TRANSPOSES = [*["transpose", "binary", "unary"] * 3, "select", "reduce", "dot", "broadcast", "loop"]


def random_array(rng, shape):
    values = rng.choices(VALUES.get(shape.element, SMALL), k=shape.size)
    return np.array(values, shape.element.dtype).reshape(shape.dims)


def random_module(seed, makers=MAKERS, size=25, lengths=(1, 2, 3, 4)):
    """A module and arguments for it."""
    rng = random.Random(seed)
    b = hlo.Builder(hlo.HloModuleOp.make("m"), hlo.ComputationOp.make("main"))
    b.module.body.block.add_op(b.computation)
    ModuleOp([b.module])
    kind, choices = (Mover, ELEMENTS) if makers is MOVES else (Generator, [hlo.F64, hlo.F64, *VALUES])
    elements = [hlo.S32, *rng.choices(choices, k=2)]
    shapes = [
        hlo.Shape(e, tuple(rng.choices(lengths, k=i and rng.randint(1, 3)))) for i, e in enumerate(elements)
    ]
    generator = kind(rng, b, [b.parameter(number, shape) for number, shape in enumerate(shapes)])
    generator.grow(size, makers)
    b.finish(b.tuple([x for x in generator.values if not x.users or rng.random() < 0.1]))
    return b.module, [random_array(rng, shape) for shape in shapes]
