"""Reductions, windows and sorts."""

import numpy as np
from op_cases import REAL, SIZES, USUAL, edge_values, family

from xdsl_hlo.dialects import hlo


def any_combiner(c, element):
    if element.kind == "complex":
        return hlo.AddOp
    exact = [hlo.MaximumOp, hlo.MinimumOp, hlo.AddOp]
    return c.choice([*exact, hlo.AddOp] if element.kind == "float" else list(hlo.COMBINERS.values()))


def any_window(c, dims, largest=3, dilated=True):
    def dim():
        if c.chance(0.25):
            return hlo.WindowDim(1)
        dilations = [c.choice([1, 1, 2]) if dilated else 1 for _ in range(2)]
        padding = [c.choice([0, 0, 1, 2, -1] if dilated else [0, 0, 1]) for _ in range(2)]
        return hlo.WindowDim(c.between(1, largest), c.between(1, 3), *padding, *dilations)

    return [dim() for _ in dims]


def argmax(b, x, i, y, j):
    wins = b(hlo.OrOp, b.compare(x, "GT", y), b(hlo.AndOp, b.compare(x, "EQ", y), b.compare(i, "LT", j)))
    return b.tuple([b.select(wins, x, y), b.select(wins, i, j)])


def argmax_operands(c, dims):
    element = c.choice(REAL)
    inits = c.constant(hlo.identity(hlo.MaximumOp, element)), c.constant(2**31 - 1, hlo.S32)
    operands = c.ties(element, dims), c.iota(dims, c.between(0, len(dims) - 1)), *inits
    return operands, c.scalar_computation([element, hlo.S32] * 2, argmax)


@family
def test_reduce(c):
    for element in USUAL * 3:
        dims = c.dims(0, 3, [*SIZES, 33])
        x = c.ties(element, dims) if element.kind == "float" and element.bits < 32 else c.array(element, dims)
        c.case(c.reduce(x, c.shuffled(c.subset(range(len(dims)))), any_combiner(c, element)), scale=4)


@family
def test_reduce_keeps_nans_and_infinities(c):
    for element in (hlo.F16, hlo.F32, hlo.F64):
        values = c.random.choice(
            [1, -2, 0.5, np.inf, -np.inf, np.nan], (19, 21), p=[0.31] * 3 + [0.03, 0.02, 0.02]
        )
        x = c.given(values, element)
        for kind in (hlo.AddOp, hlo.MaximumOp, hlo.MinimumOp):
            c.case(c.reduce(x, [c.between(0, 1)], kind))


@family
def test_variadic_reduce(c):
    for _ in range(10):
        dims = c.dims(1, 3, [*SIZES, 40])
        operands, combiner = argmax_operands(c, dims)
        c.case(c(hlo.ReduceOp, *operands, dimensions=c.subset(range(len(dims))), to_apply=combiner), scale=0)


@family
def test_reduce_window(c):
    for element in USUAL * 2:
        dims, kind = c.dims(1, 3), any_combiner(c, element)
        x, init = c.ties(element, dims), c.constant(hlo.identity(kind, element))
        c.case(c(hlo.ReduceWindowOp, x, init, window=any_window(c, dims), to_apply=c.combiner(kind, element)))
    for element in (hlo.F32, hlo.S32, hlo.BF16):  # the initial value counts once, however much is padding
        x, init, add = c.ties(element, [6, 7]), c.given(5, element), c.combiner(hlo.AddOp, element)
        roundabout = c.scalar_computation([element] * 2, lambda b, x, y: b.subtract(x, b(hlo.NegateOp, y)))
        for window in (any_window(c, [6, 7]), [hlo.WindowDim(1), hlo.WindowDim(7, pad_low=6)]):
            c.case(c(hlo.ReduceWindowOp, x, init, window=window, to_apply=add))
            c.case(c(hlo.ReduceWindowOp, x, init, window=window, to_apply=roundabout))
    for _ in range(5):
        dims = c.dims(1, 2)
        operands, combiner = argmax_operands(c, dims)
        c.case(c(hlo.ReduceWindowOp, *operands, window=any_window(c, dims), to_apply=combiner), scale=0)


@family
def test_running_reductions(c):
    for element in USUAL:
        dims, kind, reverse = c.dims(1, 2, [1, 3, 8, 17, 70]), any_combiner(c, element), c.chance()
        x, init = c.ties(element, dims), c.constant(hlo.identity(kind, element))
        dim, combiner = c.between(0, len(dims) - 1), c.combiner(kind, element)
        if size := dims[dim]:
            running = hlo.WindowDim(size, 1, *((0, size - 1) if reverse else (size - 1, 0)))
            window = hlo.replaced([hlo.WindowDim(1)] * len(dims), dim, running)
            c.case(c(hlo.ReduceWindowOp, x, init, window=window, to_apply=combiner))
        c.case(c(hlo.PrefixReduceOp, x, init, dimension=dim, reverse=reverse, to_apply=combiner), xla=False)


@family
def test_select_and_scatter(c):
    for number in range(14):
        element, dims, dilated = c.choice(REAL), c.dims(1, 3, [3, 4, 8, 13]), c.chance(0.3)
        window = any_window(c, dims, 3, dilated)
        if number < 2:  # too large to unroll
            dims, window = (
                [9, 12],
                [hlo.WindowDim(7, c.between(1, 3), 1, 2), hlo.WindowDim(6, c.between(1, 7))],
            )
        source = c.ties(element, [dim.positions(size) for dim, size in zip(window, dims)])
        direction = c.choice(["GE", "GT", "LE"])
        select = c.scalar_computation(
            [element] * 2, lambda b, x, y, direction=direction: b.compare(x, direction, y)
        )
        # Which of two equal elements XLA picks in a padded window varies, and it has no dilated ones.
        is_padded, is_distinct = any(dim.pad_low or dim.pad_high for dim in window), element.bits >= 32
        x = c.ties(element, dims)
        if is_padded and is_distinct:
            x = c.given(c.random.permutation(x.shape.size).reshape(dims), element)
        zero, add = c.constant(0, element), c.combiner(hlo.AddOp, element)
        op = c(hlo.SelectAndScatterOp, x, source, zero, window=window, select=select, scatter=add)
        c.case(op, xla=not dilated and (is_distinct or not is_padded))


@family
def test_sort(c):
    def by_first(direction):
        return lambda b, x, y, *_: b(hlo.CompareOp, x, y, direction=direction)

    def by_two(b, x, y, i, j, *_):
        return b.select(b.compare(x, "EQ", y), b.compare(i, "GT", j), b.compare(x, "LT", y))

    for element in REAL:
        dims = c.dims(1, 2, [*SIZES, 64, 100])
        elements = [element, c.choice(REAL), c.choice(USUAL)][: c.between(1, 3)]
        arrays = [c.choice([c.ties, c.array])(each, dims) for each in elements]
        build = by_two if len(arrays) > 1 and c.chance() else by_first(c.choice(["LT", "GT"]))
        comparator = c.scalar_computation([each for each in elements for _ in range(2)], build)
        dim = c.between(0, len(dims) - 1)
        c.case(c(hlo.SortOp, *arrays, dimensions=[dim], is_stable=True, to_apply=comparator), scale=0)


@family
def test_total_order(c):
    for element in (hlo.BF16, hlo.F32, hlo.F64):
        x = c.given(c.random.choice(edge_values(element), (3, 37)))
        less = c.scalar_computation(
            [element, element, hlo.S32, hlo.S32],
            lambda b, x, y, *_: b(hlo.CompareOp, x, y, direction="LT", type="TOTALORDER"),
        )
        c.case(
            c(hlo.SortOp, x, c.iota(x.shape.dims, 1), dimensions=[1], is_stable=True, to_apply=less), scale=0
        )
        c.case(c(hlo.TopKOp, x, k=20), scale=0)


@family
def test_topk(c):
    for element in REAL:
        dims, largest = c.dims(1, 3, [*SIZES, 50]), c.chance(0.7)
        x = c.choice([c.ties, c.array])(element, dims)
        c.case(c(hlo.TopKOp, x, k=c.between(0, dims[-1]), largest=largest), scale=0, xla=largest)


@family
def test_windows_of_the_smallest_types(c):
    for element in (hlo.F8E5M2, hlo.F8E4M3FN, hlo.S4, hlo.U4):
        x, kind = c.ties(element, [5, 9]), c.choice([hlo.MaximumOp, hlo.AddOp])
        init, window = c.constant(hlo.identity(kind, element)), any_window(c, [5, 9], 2)
        c.case(c(hlo.ReduceWindowOp, x, init, window=window, to_apply=c.combiner(kind, element)), xla=False)
