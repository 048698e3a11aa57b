"""Sort and top-k. Every sort here is stable."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import total_order, widened
from xdsl_hlo.evaluator.semantics import Array, Value, one_or_tuple, semantics

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator


@semantics(hlo.SortOp)
def sort(evaluator: Evaluator, op: hlo.SortOp, *arrays: Array) -> Value:
    rows, comparator = [np.moveaxis(x, op.dim, -1) for x in arrays], op.callees()[0]

    def precedes(first: Array, second: Array) -> Array:
        """Whether the elements at some indices belong before those at others."""
        pairs = [(np.take_along_axis(x, first, -1), np.take_along_axis(x, second, -1)) for x in rows]
        (less,) = evaluator.apply(comparator, *(x for pair in pairs for x in pair))
        (greater,) = evaluator.apply(comparator, *(x for pair in pairs for x in pair[::-1]))
        return np.where(less == greater, first < second, less)

    for order in _guesses(rows[0]):
        if precedes(order[..., :-1], order[..., 1:]).all():
            break
    else:
        order = _merge_network(rows[0].shape, precedes)
    return one_or_tuple([np.moveaxis(np.take_along_axis(x, order, -1), -1, op.dim) for x in rows])


def _guesses(keys: Array) -> Iterator[Array]:
    """The usual orders. Having the comparator confirm one is much quicker than sorting by it."""
    yield np.argsort(widened(keys), kind="stable")
    if keys.dtype.kind != "c":
        yield np.argsort(~total_order(keys), kind="stable")


def _merge_network(dims: hlo.Dims, precedes: Callable[[Array, Array], Array]) -> Array:
    """A bitonic sort of each row's indices. It gives a permutation even if the comparator is no order."""
    index = np.arange(dims[-1])
    order = np.broadcast_to(index, dims).copy()
    for level in range(1, max(dims[-1] - 1, 0).bit_length() + 1):
        for mask in [2**level - 1] + [2**step for step in reversed(range(level - 1))]:
            low = index[(index < index ^ mask) & (index ^ mask < len(index))]
            first, second = order[..., low], order[..., low ^ mask]
            keep = precedes(first, second)
            order[..., low] = np.where(keep, first, second)
            order[..., low ^ mask] = np.where(keep, second, first)
    return order


@semantics(hlo.TopKOp)
def topk(_: Evaluator, op: hlo.TopKOp, x: Array) -> Value:
    return top_k(x, op.k.data, op.largest.data)


def top_k(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    keys = ~total_order(x) if largest else total_order(x)
    order = np.argsort(keys, kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)
