"""Seeded random programs that stress buffers: loops, branches, in-place updates, tiles and donation."""

import random

from xdsl.dialects.builtin import ModuleOp

from xdsl_hlo.dialects import hlo

MATRIX = hlo.Shape(hlo.F32, (16, 16))
INDEX = hlo.Shape(hlo.S32)


def random_program(seed, size=14, tile_loops=True, effects=False):
    """A module on 16x16 matrices whose values stay small. With `effects` it calls `mirror` and `record`."""
    rng = random.Random(seed)
    entry = hlo.ComputationOp.make("main")
    module = hlo.HloModuleOp.make("random", [entry])
    ModuleOp([module])
    b = hlo.Builder(module, entry)
    count = rng.randint(1, 3)
    parameters = [b.parameter(n, MATRIX) for n in range(count)]
    scope = Scope(rng, b, parameters, b.constant(3, hlo.S32), 2, tile_loops, effects)
    scope.grow(size)
    # Reading old values last keeps them alive, as a backward pass does.
    total = scope.pool[-1]
    for x in reversed(rng.sample(scope.pool, len(scope.pool) // 2)):
        total = b(hlo.TanhOp, b(hlo.AddOp, scope.product(total, x), x))
    results = [total, *(scope.pick() for _ in range(rng.randint(0, 3)))]
    rng.shuffle(results)
    b.finish(b.tuple(results))
    pairs = zip(
        rng.sample(range(len(results)), len(results)), rng.sample(range(count), rng.randint(0, count))
    )
    if aliases := tuple(((output,), number, (), False) for output, number in pairs):
        module.aliases = hlo.AliasesAttr(aliases)
    return module


class Scope:
    def __init__(self, rng, builder, pool, index, depth, tile_loops, effects=False):
        self.rng, self.b, self.pool, self.index = rng, builder, pool, index
        self.depth, self.tile_loops, self.effects = depth, tile_loops, effects

    def pick(self):
        return self.rng.choice(self.pool[-3:] if self.rng.random() < 0.5 else self.pool)

    def product(self, x, y):
        return self.b(hlo.MultiplyOp, self.b.dot(x, y, ([1], [0])), self.b.full(MATRIX, 0.0625))

    def grow(self, size):
        kinds = [self.arithmetic] * 5 + [self.update] * 3 + [self.move] * 2
        kinds += [self.loop, self.branch, self.call, *[self.tiles] * self.tile_loops] * (self.depth > 0)
        kinds += [self.on_the_host] * 4 * self.effects
        for _ in range(size):
            self.pool += self.rng.choice(kinds)()

    def arithmetic(self):
        b, x, y = self.b, self.pick(), self.pick()
        match self.rng.randrange(5):
            case 0:
                return [b(hlo.TanhOp, self.product(x, y))]
            case 1:
                return [b(hlo.SineOp, x)]
            case 2:
                mean = b(
                    hlo.MultiplyOp, b.broadcast(b.reduce(x, [1]), MATRIX.dims, [0]), b.full(MATRIX, 0.0625)
                )
                return [b(hlo.SubtractOp, y, mean)]
            case 3:
                return [b.full(MATRIX, self.rng.choice([0.0, 0.5]))]
        return [b(hlo.CosineOp, b(hlo.AddOp, x, y))]

    def update(self):
        b, x = self.b, self.pick()
        start = self.rng.choice([self.index, b.constant(self.rng.randrange(16), hlo.S32)])
        row = b(hlo.CosineOp, b.dynamic_slice(self.rng.choice([x, self.pick()]), 0, start, 4))
        return [b.update_slice(x, row, 0, self.index)]

    def move(self):
        b, x, y = self.b, self.pick(), self.pick()
        match self.rng.randrange(5):
            case 0:
                return [b.transpose(x, [1, 0])]
            case 1:
                return [b.reshape(b(hlo.NegateOp, b.reshape(x, [256])), MATRIX.dims)]
            case 2:
                return [b.slice(b.concatenate([x, y], 0), 0, 5, 21)]
            case 3:
                return [b(hlo.GetTupleElementOp, b.tuple([x, y]), index=1)]
        return self.items(b(hlo.OptBarrierOp, b.tuple([x, y])), range(2))

    def on_the_host(self):
        b, x = self.b, self.pick()
        match self.rng.randrange(4):
            case 0:
                return [b(hlo.CustomCallOp, x, custom_call_target="mirror", shape=MATRIX)]
            case 1:
                options = {"custom_call_target": "record", "custom_call_has_side_effect": True}
                return [b(hlo.CustomCallOp, x, shape=MATRIX, **options)]
            case 2:
                b(hlo.OutfeedOp, x, b(hlo.AfterAllOp))
                return []
        shape = hlo.TupleShape((MATRIX, hlo.Shape(hlo.TOKEN)))
        return self.items(b(hlo.InfeedOp, b(hlo.AfterAllOp), shape=shape), [0])

    def items(self, whole, indices):
        return [self.b.item(whole, index) for index in indices]

    def inner(self, count):
        """A scope whose parameter is an index and this many matrices."""
        b = hlo.Builder.new_computation(self.b.module, "inner")
        state = b.parameter(0, hlo.TupleShape((INDEX, *[MATRIX] * count)))
        pool = [b.item(state, n + 1) for n in range(count)]
        return Scope(self.rng, b, pool, b.item(state, 0), self.depth - 1, self.tile_loops, self.effects)

    def finish(self, root):
        return self.b.module.add(self.b.finish(root)).id

    def function(self, inputs, outputs):
        scope = self.inner(inputs)
        scope.grow(self.rng.randrange(4))
        return scope.finish(scope.b.tuple(scope.pick() for _ in range(outputs)))

    def loop(self):
        b, count = self.b, self.rng.randint(1, 4)
        test, body = self.inner(count), self.inner(count)
        condition = test.finish(test.b.compare(test.index, "LT", test.b.constant(9, hlo.S32)))
        state = list(body.pool)
        body.grow(self.rng.randrange(7))
        step = body.b(hlo.AddOp, body.index, body.b.constant(self.rng.choice([1, 3]), hlo.S32))
        name = body.finish(
            body.b.tuple([step, *(self.rng.choice([x, body.pick(), body.pick()]) for x in state)])
        )
        init = b.tuple([self.index, *(self.pick() for _ in range(count))])
        return self.items(b(hlo.WhileOp, init, condition=condition, body=name), range(1, count + 1))

    def branch(self):
        b, inputs, outputs = self.b, self.rng.randint(1, 3), self.rng.randint(1, 2)
        first = b.tuple([self.index, *(self.pick() for _ in range(inputs))])
        second = self.rng.choice([first, b.tuple([self.index, *(self.pick() for _ in range(inputs))])])
        test = b.compare(self.index, "LT", b.constant(self.rng.randrange(9), hlo.S32))
        names = [self.function(inputs, outputs) for _ in range(2)]
        shape = hlo.TupleShape((MATRIX,) * outputs)
        return self.items(
            b(hlo.ConditionalOp, test, first, second, branch_computations=names, shape=shape), range(outputs)
        )

    def call(self):
        name, shape = self.function(2, 2), hlo.TupleShape((MATRIX,) * 2)
        arguments = [
            self.b.tuple([self.index, self.pick(), self.pick()]) for _ in range(self.rng.randint(1, 2))
        ]
        return [
            x
            for a in arguments
            for x in self.items(self.b(hlo.CallOp, a, to_apply=name, shape=shape), range(2))
        ]

    def tiles(self):
        """Two results that are concatenated and one that is accumulated."""
        b = hlo.Builder.new_computation(self.b.module, "tile")
        tile = b.parameter(0, INDEX)
        first, second, total, x, y = (b.parameter(n + 1, MATRIX) for n in range(5))
        start = b(hlo.MultiplyOp, tile, b.constant(4, hlo.S32))
        scope = Scope(self.rng, b, [x, y], start, self.depth - 1, False)
        scope.grow(self.rng.randrange(5))
        rows = [
            b.update_slice(z, b.dynamic_slice(scope.pick(), 0, start, 4), 0, start) for z in (first, second)
        ]
        body = b.finish(b.tuple([*rows, b(hlo.AddOp, total, scope.pick())]))
        empty = self.b(hlo.EmptyOp, shape=MATRIX)
        operands = [
            empty,
            empty,
            self.rng.choice([self.b.full(MATRIX, 0), self.pick()]),
            self.pick(),
            self.pick(),
        ]
        loop = self.b(
            hlo.TileLoopOp,
            *operands,
            body=body,
            trips=4,
            combiners=["concatenate", "concatenate", "add"],
            threads=self.rng.randint(1, 2),
        )
        *rows, total = self.items(loop, range(3))
        return [*rows, self.b(hlo.TanhOp, total)]
