"""Gather and scatter over all their dimension numbers, with indices out of range."""

from typing import NamedTuple

import numpy as np
from op_cases import INTEGERS, REAL, USUAL, edge_values, family

from xdsl_hlo.dialects import hlo


class Indexing(NamedTuple):
    """What a gather and the scatter that undoes it share."""

    dims: list
    indices: hlo.Instruction
    window_dims: list
    dropped: list
    starts: list
    operand_batching: list
    index_batching: list
    vector_dim: int
    slice_sizes: list
    slices: list

    @property
    def xla_scatters(self):
        """XLA drops every update where an index has no components, against its specification."""
        return bool(self.starts)


def any_indexing(c):
    dims = [c.choice([1, 2, 3, 5, 9, 16]) for _ in range(c.between(1, 3))]
    batching = [d for d in range(len(dims)) if c.chance(0.2)]
    others = [d for d in range(len(dims)) if d not in batching]
    dropped, starts = c.subset(others), c.shuffled(d for d in others if c.chance(0.7))
    sizes = [1 if d in batching + dropped else c.choice([n, c.between(1, n)]) for d, n in enumerate(dims)]

    # The index array's dimensions, each with what it is for.
    roles = [(d, dims[d]) for d in batching] + [("position", n) for n in c.dims(0, 2, [1, 2, 3, 11])]
    roles = c.shuffled(roles + [("vector", len(starts))] * (len(starts) != 1 or c.chance()))
    names, index_dims = [name for name, _ in roles], [size for _, size in roles]
    element = c.choice([hlo.S32, *INTEGERS])
    values = c.random.integers(-1, max(dims) // 2 + 2, index_dims).astype(element.dtype)
    values = np.where(
        c.random.random(index_dims) < 0.1, c.random.choice(edge_values(element), index_dims), values
    )

    positions = [size for name, size in roles if name != "vector"]
    window = [sizes[d] for d in others if d not in dropped]
    rank = len(positions) + len(window)
    window_dims = sorted(c.shuffled(range(rank))[: len(window)])
    slices = [(window if d in window_dims else positions).pop(0) for d in range(rank)]
    vector_dim = [*names, "vector"].index("vector")
    index_batching = [names.index(d) for d in batching]
    return Indexing(
        dims,
        c.given(values),
        window_dims,
        dropped,
        starts,
        batching,
        index_batching,
        vector_dim,
        sizes,
        slices,
    )


def gather(c, x, at):
    return c(
        hlo.GatherOp,
        x,
        at.indices,
        offset_dims=at.window_dims,
        collapsed_slice_dims=at.dropped,
        start_index_map=at.starts,
        operand_batching_dims=at.operand_batching,
        start_indices_batching_dims=at.index_batching,
        index_vector_dim=at.vector_dim,
        slice_sizes=at.slice_sizes,
    )


def scatter(c, arrays, at, updates, combiner):
    return c(
        hlo.ScatterOp,
        *arrays,
        at.indices,
        *updates,
        update_window_dims=at.window_dims,
        inserted_window_dims=at.dropped,
        scatter_dims_to_operand_dims=at.starts,
        input_batching_dims=at.operand_batching,
        scatter_indices_batching_dims=at.index_batching,
        index_vector_dim=at.vector_dim,
        to_apply=combiner,
    )


@family
def test_gather(c):
    for _ in range(40):
        at = any_indexing(c)
        c.case(gather(c, c.array(c.choice(USUAL), at.dims), at), scale=0)


@family
def test_scatter(c):
    for _ in range(30):
        at, element = any_indexing(c), c.choice(REAL)
        kind = c.choice([hlo.AddOp, hlo.AddOp, hlo.MaximumOp, hlo.MinimumOp])
        x, updates = c.ties(element, at.dims), c.ties(element, at.slices)
        c.case(scatter(c, [x], at, [updates], c.combiner(kind, element)), xla=at.xla_scatters)


@family
def test_overwriting_scatter(c):
    """Updates that collide are equal, since both come from the same element of a gather's operand."""
    for _ in range(12):
        at, element = any_indexing(c), c.choice(USUAL)
        updates = gather(c, c.array(element, at.dims), at)
        overwrite = c.scalar_computation([element] * 2, lambda b, old, new: new)
        c.case(
            scatter(c, [c.array(element, at.dims)], at, [updates], overwrite), xla=at.xla_scatters, scale=0
        )


@family
def test_variadic_scatter(c):
    def combine(b, x, i, y, j):
        return b.tuple([b(hlo.MaximumOp, x, y), b.add(i, j)])

    for _ in range(8):
        at, elements = any_indexing(c), [c.choice(REAL), hlo.S32]
        arrays, updates = ([c.array(element, dims) for element in elements] for dims in (at.dims, at.slices))
        combiner = c.scalar_computation(elements * 2, combine)
        c.case(scatter(c, arrays, at, updates, combiner), xla=at.xla_scatters, scale=0)


@family
def test_gather_and_scatter_of_one_array(c):
    """The scatter may update in place, but not what the gather has yet to read."""
    for _ in range(8):
        at = any_indexing(c)
        x = c.add(c.array(hlo.S32, at.dims), 1)
        c.case(scatter(c, [x], at, [gather(c, x, at)], c.combiner(hlo.AddOp, hlo.S32)), xla=at.xla_scatters)
