"""Ops that move elements, in every element type."""

import math

import numpy as np
from op_cases import ALL, INTEGERS, USUAL, edge_values, family

from xdsl_hlo.dialects import hlo


def start_index(c, element):
    """Mostly a little outside the array on either side, and sometimes as far as the type allows."""
    return c.given(c.choice(edge_values(element)) if c.chance(0.3) else c.between(-2, 9), element)


def any_slice(c, x):
    starts = [c.between(0, size // 2) for size in x.shape.dims]
    ranges = [(s, c.between(min(s + 1, n), n), c.between(1, 3)) for s, n in zip(starts, x.shape.dims)]
    return c(hlo.SliceOp, x, slice=ranges)


def any_pad(c, x):
    lows = [c.between(-min(size, 2), 3) for size in x.shape.dims]
    padding = [
        (low, c.between(-min(n + low, 2), 3), c.choice([0, 0, 1, 2])) for low, n in zip(lows, x.shape.dims)
    ]
    return c(hlo.PadOp, x, c.ties(x.shape.element, []), padding=padding) if padding else x


def any_reshape(c, x):
    dims = [*c.shuffled(x.shape.dims), 1]
    cut = c.between(0, len(dims))
    return c.reshape(x, [math.prod(dims[:cut]), *dims[cut:]])


def any_broadcast(c, x):
    dims = list(x.shape.dims)
    dims.insert(at := c.between(0, len(dims)), c.between(1, 4))
    return c.broadcast(x, dims, [d for d in range(len(dims)) if d != at])


def any_concatenate(c, x):
    if not x.shape.rank:
        return x
    dim = c.between(0, x.shape.rank - 1)
    others = [
        c.array(x.shape.element, x.shape.with_dim(dim, c.between(0, 9)).dims) for _ in range(c.between(1, 2))
    ]
    return c.concatenate(c.shuffled([x, *others]), dim)


def any_dynamic_slice(c, x):
    index = c.choice(INTEGERS)
    starts, sizes = (
        [start_index(c, index) for _ in x.shape.dims],
        [c.between(min(n, 1), n) for n in x.shape.dims],
    )
    return c(hlo.DynamicSliceOp, x, *starts, dynamic_slice_sizes=sizes) if sizes else x


def any_update(c, x):
    index = c.choice(INTEGERS)
    update = c.array(x.shape.element, [c.between(min(n, 1), n) for n in x.shape.dims])
    starts = [start_index(c, index) for _ in x.shape.dims]
    return c(hlo.DynamicUpdateSliceOp, x, update, *starts) if starts else x


MOVES = [
    any_slice,
    any_pad,
    any_reshape,
    any_broadcast,
    any_concatenate,
    any_dynamic_slice,
    any_update,
    lambda c, x: c.transpose(x, c.shuffled(range(x.shape.rank))),
    lambda c, x: c(hlo.ReverseOp, x, dimensions=c.subset(range(x.shape.rank))),
]


@family
def test_each_move(c):
    for move in MOVES:
        for element in c.shuffled(ALL)[:6]:
            c.case(move(c, c.array(element, c.dims(1))), scale=0, xla=element.bits != 4)


@family
def test_chains_of_moves(c):
    """Fusion composes their index maps."""
    for _ in range(24):
        x = c.array(c.choice([hlo.F32, hlo.F32, hlo.S8, hlo.F64, hlo.BF16]), c.dims(1))
        moves = [c.choice(MOVES) for _ in range(c.between(2, 5))]
        for move in moves:
            x = move(c, x)
            x = c.add(x, c.choice([x, 1])) if c.chance(0.2) else x
        # XLA merges two dynamic slices without clamping the second one's start.
        c.case(x, xla=moves.count(any_dynamic_slice) < 2)


@family
def test_iota(c):
    for element in USUAL[1:]:
        dims = c.dims(1, 3, [1, 3, 8, 300] if element.bits == 8 else [1, 3, 8, 19])
        c.case(c.iota(dims, c.between(0, len(dims) - 1), element), scale=0)


@family
def test_unfold(c):
    for _ in range(8):
        x = c.array(c.choice(USUAL), c.dims(1, 2))
        window = [
            hlo.WindowDim(c.between(1, 3), c.between(1, 3), window_dilation=c.between(1, 2))
            for _ in x.shape.dims
        ]
        c.case(c(hlo.UnfoldOp, x, window=window), scale=0)


@family
def test_bitcast_convert(c):
    elements = [element for element in ALL if element.kind not in ("pred", "complex")]
    for source in elements:
        for target in c.shuffled(element for element in elements if element.is_integer)[:3]:
            dims, parts = c.dims(0, 2), [max(source.bits, target.bits) // min(source.bits, target.bits)]
            x = c.array(source, dims + parts * (source.bits < target.bits))
            shape = hlo.Shape(target, tuple(dims + parts * (source.bits > target.bits)))
            there = c(hlo.BitcastConvertOp, x, shape=shape)
            c.case(there, xla=4 not in (source.bits, target.bits))
            c.case(c(hlo.BitcastConvertOp, there, shape=x.shape), scale=0, xla=False)


@family
def test_bitcast(c):
    """XLA takes no bitcast before it has assigned layouts."""
    for source in USUAL:
        target = c.choice([source, *INTEGERS])
        x = c.array(source, c.shuffled([8, *c.dims(0, 2, [1, 2, 3])]))
        count = x.shape.bytes // target.bytes
        first = c.choice([d for d in range(1, 9) if count % d == 0])
        ours, theirs = c.shuffled(range(x.shape.rank)), c.shuffled(range(2))
        there = c(
            hlo.BitcastOp,
            x,
            shape=hlo.Shape(target, (first, count // first)),
            operand_layout=ours,
            result_layout=theirs,
        )
        c.case(there, scale=0, xla=False)
        c.case(
            c(hlo.BitcastOp, there, shape=x.shape, operand_layout=theirs, result_layout=ours),
            scale=0,
            xla=False,
        )


@family
def test_rng_bit_generator(c):
    for algorithm in ("rng_three_fry", "rng_philox", "rng_default"):
        for element in (hlo.U32, hlo.U64, c.choice([hlo.U8, hlo.U16])):
            key, high = c.random.integers(2**64, size=2, dtype=np.uint64)
            length = 2 if algorithm == "rng_three_fry" else c.between(2, 3)
            # The counter is about to carry.
            state = c.given(np.array([key, 2**64 - c.between(1, 9), high][:length], np.uint64))
            shape = hlo.TupleShape((state.shape, hlo.Shape(element, tuple(c.dims()))))
            c.case(c(hlo.RngBitGeneratorOp, state, shape=shape, algorithm=algorithm))
