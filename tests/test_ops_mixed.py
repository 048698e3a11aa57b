"""Random graphs of ops from every family, which share values and so fuse, merge and update in place.

All values are small whole numbers, so every engine's arithmetic is exact in any order.
"""

import math

from op_cases import family
from test_ops_movement import any_pad, any_reshape, any_slice
from test_ops_reductions import any_window, argmax

from xdsl_hlo.dialects import hlo


class Graph:
    """Grows a pool of values. Each step takes one of them, and gives a new one."""

    def __init__(self, c, b, pool, sizes):
        self.c, self.b, self.pool, self.sizes = c, b, list(pool), sizes

    def grow(self, count):
        steps = [self.elementwise] * 4 + [self.reduce, self.normalize, self.dot] * 2
        steps += [self.transpose, self.reshape, self.shift, self.update, self.gather, self.scatter]
        steps += [self.concatenate, self.running, self.sort, self.argmax]
        if self.b is self.c:
            steps += [self.move, self.window, self.loop]
        for _ in range(count):
            x = self.c.choice(self.pool[-3:] if self.c.chance(0.7) else self.pool)
            x = self.c.choice(steps)(x if x.shape.rank else self.shaped([self.c.choice(self.sizes)]))
            if 0 < x.shape.size <= 4 * max(self.sizes) ** 2 and x.shape.rank <= 4:
                self.pool.append(x)
        return self.pool

    def shaped(self, dims):
        """Some value of the pool with these dimensions, transposed or broadcast if need be."""
        for x in self.c.shuffled(self.pool):
            free, places = self.c.shuffled(range(len(dims))), []
            for size in x.shape.dims:
                places += [d for d in free if dims[d] == size and d not in places][:1]
            if len(places) == x.shape.rank:
                order = sorted(range(len(places)), key=places.__getitem__)
                return self.b.broadcast(self.b.transpose(x, order), dims, sorted(places))
        element = self.pool[0].shape.element
        return self.small(self.b.iota(dims, 0, element)) if dims else self.b.constant(2, element)

    def small(self, x):
        """Bring the values back into (-13, 13)."""
        return self.b.binary(hlo.RemainderOp, x, 13) if self.c.chance(0.7) else self.clamped(x)

    def clamped(self, x):
        return self.b(hlo.ClampOp, self.b.like(x, -12), x, self.b.like(x, 12))

    def dim(self, x):
        return self.c.between(0, x.shape.rank - 1)

    def index(self, dims):
        return self.b.convert(self.shaped(dims), hlo.S32)

    def elementwise(self, x):
        b, y = self.b, self.shaped(x.shape.dims)
        if self.c.chance(0.3):
            return b.select(b.compare(x, "LT", y), self.shaped(x.shape.dims), b(hlo.NegateOp, x))
        if self.c.chance():
            return b(self.c.choice([hlo.MaximumOp, hlo.MinimumOp]), x, y)
        return self.small(b(self.c.choice([hlo.AddOp, hlo.SubtractOp, hlo.MultiplyOp]), x, y))

    def reduce(self, x):
        kind = self.c.choice([hlo.AddOp, hlo.AddOp, hlo.MaximumOp])
        return self.small(self.b.reduce(x, self.c.subset(range(x.shape.rank)) or [self.dim(x)], kind))

    def normalize(self, x):
        dim = self.dim(x)
        kept = [d for d in range(x.shape.rank) if d != dim]
        return self.small(self.b.subtract(x, self.b.broadcast(self.b.reduce(x, [dim]), x.shape.dims, kept)))

    def dot(self, x):
        dim, *others = self.c.shuffled(range(x.shape.rank))
        batch = self.c.subset(others)[:1]
        dims = [x.shape.dims[d] for d in (dim, *batch)] + [self.c.choice(self.sizes)] * self.c.chance(0.8)
        order = self.c.shuffled(range(len(dims)))
        y = self.shaped([dims[d] for d in order])
        return self.small(
            self.b.dot(x, y, [[dim], [order.index(0)]], [batch, [order.index(1) for _ in batch]])
        )

    def transpose(self, x):
        return self.b.transpose(x, self.c.shuffled(range(x.shape.rank)))

    def reshape(self, x):
        if self.c.chance():
            return self.b.reshape(x, self.c.shuffled(x.shape.dims))
        factor = math.gcd(x.shape.size, self.c.choice(self.sizes))
        return self.b.reshape(x, self.c.shuffled([factor, x.shape.size // factor]))

    def shift(self, x):
        step = self.c.choice([-1, 1])
        if self.c.chance(0.3):
            return self.b(hlo.ReverseOp, x, dimensions=[self.dim(x)])
        return self.b.pad(
            x, self.shaped([]), hlo.replaced([(0, 0, 0)] * x.shape.rank, self.dim(x), (step, -step, 0))
        )

    def update(self, x):
        dim, start = self.dim(x), self.index([])
        source = self.c.choice([x, self.shaped(x.shape.dims)])
        at = self.c.choice([start, self.index([])])
        part = self.b.dynamic_slice(source, dim, at, self.c.between(1, x.shape.dims[dim]))
        return self.b.update_slice(x, self.elementwise(part) if self.c.chance() else part, dim, start)

    def gather(self, x):
        dim = self.dim(x)
        return self.b(
            hlo.GatherOp,
            x,
            self.index([self.c.choice(self.sizes)]),
            offset_dims=[d for d in range(x.shape.rank) if d != dim],
            collapsed_slice_dims=[dim],
            start_index_map=[dim],
            index_vector_dim=1,
            slice_sizes=x.shape.with_dim(dim, 1).dims,
        )

    def scatter(self, x):
        dim, count = self.dim(x), self.c.choice(self.sizes)
        summed = self.b(
            hlo.ScatterOp,
            x,
            self.index([count]),
            self.shaped(x.shape.with_dim(dim, count).dims),
            update_window_dims=[d for d in range(x.shape.rank) if d != dim],
            inserted_window_dims=[dim],
            scatter_dims_to_operand_dims=[dim],
            index_vector_dim=1,
            to_apply=self.b.combiner(hlo.AddOp, x.shape.element),
        )
        return self.small(summed)

    def concatenate(self, x):
        dim, y = self.dim(x), self.shaped(x.shape.dims)
        size, cut = x.shape.dims[dim], self.c.between(0, x.shape.dims[dim])
        return self.b.concatenate([self.b.slice(x, dim, cut, size), self.b.slice(y, dim, 0, cut)], dim)

    def _summed(self, x, window):
        zero, add = self.b.constant(0, x.shape.element), self.b.combiner(hlo.AddOp, x.shape.element)
        return self.small(self.b(hlo.ReduceWindowOp, x, zero, window=window, to_apply=add))

    def running(self, x):
        dim = min(self.c.shuffled(range(x.shape.rank)), key=lambda d: x.shape.dims[d] > max(self.sizes))
        size = min(x.shape.dims[dim], max(self.sizes))
        whole = [hlo.WindowDim(1)] * x.shape.rank
        return self._summed(x, hlo.replaced(whole, dim, hlo.WindowDim(size, pad_low=size - 1)))

    def window(self, x):
        return self._summed(x, any_window(self.c, x.shape.dims))

    def sort(self, x):
        less = self.c.scalar_computation([x.shape.element] * 2, lambda b, x, y: b.compare(x, "LT", y))
        return self.b(hlo.SortOp, x, dimensions=[self.dim(x)], to_apply=less)

    def argmax(self, x):
        b, dim, element = self.b, self.dim(x), x.shape.element
        operands = x, b.iota(x.shape.dims, dim), b.constant(-99, element), b.constant(0, hlo.S32)
        best = b(
            hlo.ReduceOp,
            *operands,
            dimensions=[dim],
            to_apply=self.c.scalar_computation([element, hlo.S32] * 2, argmax),
        )
        return self.small(b.add(b.item(best, 0), b.convert(b.item(best, 1), element)))

    def move(self, x):
        return self.c.choice([any_slice, any_pad, any_reshape])(self.c, x)

    def loop(self, x):
        def step(b, i, state, *invariants):
            inner = Graph(
                self.c, b, [*invariants, b.convert(i, x.shape.element), *b.unpack(state)], self.sizes
            )
            pool = inner.grow(self.c.between(2, 8))[::-1]
            fitting = [[y for y in pool if y.shape == shape] for shape in state.any_shape.items]
            return b.tuple([self.c.choice(options[:3]) for options in fitting])

        state = self.b.tuple([x, self.c.choice(self.pool)])
        first, second = self.b.unpack(
            self.b.loop(self.c.between(1, 6), step, state, self.c.choice(self.pool))
        )
        self.pool.append(second)
        return first


def add_graph(c, sizes, count):
    element = c.choice([hlo.F32, hlo.F32, hlo.F32, hlo.S32, hlo.F64])
    sizes = [c.choice(sizes) for _ in range(3)]
    shapes = [sizes[:2], sizes[1:], sizes[:1], [], [c.between(2, 3), *sizes[:2]], sizes[:2]]
    pool = Graph(c, c, [c.given(c.random.integers(-12, 13, dims), element) for dims in shapes], sizes).grow(
        count
    )
    for x in pool[len(shapes) :]:
        if x is pool[-1] or c.chance(0.1 if x.users else 0.8):
            c.case(x, scale=0)


@family
def test_small_graphs(c):
    for _ in range(5):
        add_graph(c, [1, 2, 3, 5, 8, 16, 19], 20)


@family
def test_large_graphs(c):
    """Large enough to share among threads."""
    for _ in range(2):
        add_graph(c, [3, 64, 129, 256, 300], 16)
