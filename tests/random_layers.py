"""Seeded random modules shaped like networks: long chains over a few sizes, which the tiler can follow.

The arrays are integers, whose sums wrap around, or floats that are kept small and whole. Either way
a sum is exact in any order.
"""

import random

import numpy as np
from random_graphs import Generator

from xdsl_hlo.dialects import hlo

LAYERS = [
    *["mix"] * 5,
    *["dense", "gram", "normalize", "recurrence"] * 2,
    *["convolve", "pool", "lookup", "segment_sum", "sort", "shift", "regroup", "branch", "narrow"],
    *["transpose", "reduce", "reverse", "update", "running", "select", "pad", "slice", "broadcast"],
]

GROWING = {"mix", "dense", "gram", "normalize", "convolve", "pool", "segment_sum", "reduce", "running"}
# Larger arrays are computed, since their text would be slow to read.
LARGEST_CONSTANT = 2000


class Layers(Generator):
    fewest_elements, most_elements = 1, 12000

    def __init__(self, rng, b, values, lengths, element, depth=0):
        super().__init__(rng, b, values, depth)
        self.lengths, self.element = lengths, element
        self.most_elements = max(self.most_elements, min(max(lengths) ** 2, 300_000))

    def made(self, maker, x):
        y = super().made(maker, x)
        return self.small(y) if y and maker in GROWING else y

    def small(self, x):
        if x.shape.element.is_integer:
            return x
        whole = self.b.convert(x, hlo.S32)
        return self.b.convert(self.b(hlo.AndOp, whole, self.b.full(whole.shape, 7)), x.shape.element)

    def inside(self, b, values):
        inner = Layers(self.rng, b, values, self.lengths, self.element, self.depth + 1)
        inner.grow(self.rng.randint(1, 5), LAYERS)
        return inner

    def like(self, shape):
        same = [x for x in self.values if x.shape == shape]
        if same and self.rng.random() < 0.8:
            return self.rng.choice(same)
        if shape.size <= LARGEST_CONSTANT:
            return self.b.constant(_numbers(self.rng, shape))
        b, places = self.b, self.b.reshape(self.b.iota([shape.size], 0), shape.dims)
        modulus = b.full(places.shape, self.rng.choice([251, 509, 1021]))
        return self.small(
            b.convert(b(hlo.RemainderOp, b(hlo.MultiplyOp, places, places), modulus), shape.element)
        )

    def array(self, *dims, element=None):
        return self.like(hlo.Shape(element or self.element, dims))

    def spread(self, y, x):
        """`y` summed and repeated to the shape of `x`, keeping the dimensions that they share."""
        placed = {}
        for d, size in enumerate(y.shape.dims):
            free = [i for i, other in enumerate(x.shape.dims) if other == size and i not in placed.values()]
            placed |= {d: free[0]} if free else {}
        y = self.b.reduce(y, [d for d in range(y.shape.rank) if d not in placed])
        return self.b.broadcast(self.b.convert(self.small(y), x.shape.element), x.shape.dims, placed.values())

    def mix(self, x):
        kind = self.rng.choice([hlo.AddOp, hlo.AddOp, hlo.SubtractOp, hlo.MaximumOp, hlo.MultiplyOp])
        return self.b(kind, x, self.spread(self.rng.choice(self.values), x))

    def normalize(self, x):
        return self.b(hlo.SubtractOp, x, self.spread(self.reduce(x), x))

    def narrow(self, x):
        return self.b.convert(self.b.convert(x, self.rng.choice([hlo.S8, hlo.U8, hlo.S16])), self.element)

    def dense(self, x):
        if not x.shape.dims:
            return None
        dim = self.rng.choice([x.shape.rank - 1, self.rng.randrange(x.shape.rank)])
        pair = x, self.array(x.shape.dims[dim], self.rng.choice(self.lengths))
        return self.b.dot(*(map(self.narrow, pair) if self.rng.random() < 0.2 else pair), ([dim], [0]))

    def gram(self, x):
        if x.shape.rank < 2:
            return None
        _, *shared = self.shuffled(range(x.shape.rank))
        split = self.rng.randrange(len(shared))
        other = (
            self.spread(self.rng.choice(self.values), x) if self.rng.random() < 0.3 else self.like(x.shape)
        )
        return self.b.dot(x, other, [shared[split:]] * 2, [shared[:split]] * 2)

    def window(self):
        return hlo.WindowDim(
            *(self.rng.choice(x) for x in ([2, 3], [1, 1, 2], [1, 2], [1, 0], [1, 1, 2], [1, 1, 2]))
        )

    def convolve(self, x):
        if x.shape.rank != 3:
            return None
        labels, window = "".join(self.shuffled("b0f")), self.window()
        features = x.shape.dims[labels.index("f")]
        groups = self.rng.choice([g for g in (1, 1, 2, features) if features % g == 0])
        kernel = self.array(window.size, features // groups, self.rng.choice([features, 4 * groups]))
        options = {"window": [window], "dim_labels": f"{labels}_0io->{labels}", "feature_group_count": groups}
        return self.b(hlo.ConvolutionOp, x, kernel, **options)

    def pool(self, x):
        window = [self.window() if self.rng.random() < 0.4 else hlo.WindowDim(1) for _ in x.shape.dims]
        zero, add = self.b.constant(0, self.element), self.b.combiner(hlo.AddOp, self.element)
        return self.b(hlo.ReduceWindowOp, x, zero, window=window, to_apply=add)

    def rows(self, count, length):
        numbers = self.array(count, element=hlo.S32)
        return self.b(hlo.RemainderOp, numbers, self.b.full(numbers.shape, length + 1))

    def lookup(self, x):
        if not x.shape.dims:
            return None
        rows = self.rows(self.rng.choice(self.lengths), x.shape.dims[0])
        numbers = {"collapsed_slice_dims": [0], "start_index_map": [0], "index_vector_dim": 1}
        sizes = 1, *x.shape.dims[1:]
        return self.b(hlo.GatherOp, x, rows, offset_dims=range(1, x.shape.rank), slice_sizes=sizes, **numbers)

    def segment_sum(self, x):
        if not x.shape.dims:
            return None
        total = self.array(self.rng.choice(self.lengths), *x.shape.dims[1:])
        rows, windows = self.rows(x.shape.dims[0], total.shape.dims[0]), range(1, x.shape.rank)
        numbers = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0], "index_vector_dim": 1}
        combiner = self.combiner(x)[1]
        return self.b(hlo.ScatterOp, total, rows, x, update_window_dims=windows, to_apply=combiner, **numbers)

    def sort(self, x):
        if not x.shape.dims:
            return None
        b, scalars = self.b, [hlo.Shape(self.element)] * 4
        less = b.subcomputation("less", lambda b, p, q, *_: b.compare(p, "LT", q), *scalars)
        options = {"dimensions": [self.rng.randrange(x.shape.rank)], "is_stable": True}
        keys, payload = b.items(
            b(hlo.SortOp, x, self.like(x.shape), to_apply=b.module.add(less).id, **options)
        )
        self.values += self.subset([keys])
        return payload

    def shift(self, x):
        if not x.shape.dims:
            return None
        b, dim = self.b, self.rng.randrange(x.shape.rank)
        cut = self.rng.randint(0, x.shape.dims[dim])
        return b.concatenate([b.slice(x, dim, cut, x.shape.dims[dim]), b.slice(x, dim, 0, cut)], dim)

    def regroup(self, x):
        if x.shape.rank < 2:
            return None
        d, dims = self.rng.randrange(x.shape.rank - 1), x.shape.dims
        self.values.append(self.b.reshape(x, (*dims[:d], dims[d] * dims[d + 1], *dims[d + 2 :])))
        return self.b.reshape(self.made("normalize", self.values[-1]), dims)

    def branch(self, x):
        def side(b, y):
            inner = self.inside(b, [y])
            return inner.spread(inner.values[-1], y)

        return self.b.conditional(self.array(element=hlo.S32), [side, side], x) if self.depth < 2 else None

    def recurrence(self, x):
        """A loop with a state, a constant, a stack of the states, and a sum over some of their dimensions."""
        if self.depth > 1:
            return None
        trips, summed = self.rng.randint(2, 3), self.subset(range(x.shape.rank))

        def trip(b, i, state, fixed, stack, total):
            inner = self.inside(b, [b.convert(i, self.element), fixed, state])
            following = inner.small(b(hlo.AddOp, state, inner.spread(inner.values[-1], state)))
            row = b.reshape(self.rng.choice([state, following]), (1, *x.shape.dims))
            total = b(hlo.AddOp, total, b.reduce(self.rng.choice([state, following]), summed))
            after = b(hlo.AddOp, i, b.constant(1, hlo.S32))
            return after, following, fixed, b.update_slice(stack, row, 0, i), total

        b, kept = self.b, [size for d, size in enumerate(x.shape.dims) if d not in summed]
        stack = b.broadcast(self.array(), (trips, *x.shape.dims))
        start = b.constant(0, hlo.S32), x, self.rng.choice(self.values), stack, self.array(*kept)
        ends = b.while_loop(lambda b, i, *_: b.compare(i, "LT", b.constant(trips, hlo.S32)), trip, *start)
        self.values += self.subset([ends[3], self.small(ends[4])])
        return ends[1]


def _numbers(rng, shape):
    bounds = (-9, 99) if shape.element.is_integer else (0, 8)
    return (
        np.random.default_rng(rng.getrandbits(32)).integers(*bounds, shape.dims).astype(shape.element.dtype)
    )


def random_network(seed, size=12, element=hlo.S32, long=False):
    """A module and arguments for it. `long` dimensions reach the blocks and threads of real programs."""
    rng, b = random.Random(seed), hlo.Builder.new_module()
    lengths = rng.sample([2, 3, 4, 6, 7, 8, 12, 16, 19, 24, 35], 3)
    first = rng.choices(lengths, k=rng.randint(0, 1))
    if long:
        lengths[1:] = (rng.choice([2 ** rng.randint(6, 9), rng.randint(40, 540)]) for _ in range(2))
        first = [size for size in first if size < 5 and max(lengths) < 270]
    ranks = (), rng.choices(lengths, k=2), (*first, *rng.choices(lengths, k=2))
    shapes = [hlo.Shape(element, tuple(dims)) for dims in ranks]
    layers = Layers(
        rng, b, [b.parameter(number, shape) for number, shape in enumerate(shapes)], lengths, element
    )
    layers.grow(size, LAYERS)
    b.finish(b.tuple([x for x in layers.values if not x.users or rng.random() < 0.1]))
    return b.module, [_numbers(rng, shape) for shape in shapes]
