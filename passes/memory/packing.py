"""Offsets for buffers with known lifetimes, such that no two live ones overlap."""

from bisect import bisect, insort
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xdsl_hlo.analysis.heap import Heap, Lifetime

# A packing this close to the peak of live bytes is good enough, unless the caller has a goal.
TOLERANCE = 1.02
# How many buffers the search may place in all, and the most for which it is tried: it is quadratic.
PLACEMENTS = 8_000
SEARCH_BUFFERS = 20_000
ROUNDS = 24

_PLACED = 2**62


class Packing(NamedTuple):
    size: int
    offsets: list[int]


def pack(heap: Heap, goal: int | None = None) -> Packing:
    """The first packing that is at most `goal` bytes, or else the smallest of a fixed series."""
    enough = heap.peak * TOLERANCE if goal is None else max(heap.peak, goal)
    best = _packing(heap.lifetimes, _in_time_order(heap.lifetimes))
    if enough < best.size < _PLACED // 1024 and len(heap.lifetimes) <= SEARCH_BUFFERS:
        for packing in _search(heap):
            best = min(best, packing, key=lambda found: found.size)
            if best.size <= enough:
                break
    return best


def _packing(lifetimes: Sequence[Lifetime], offsets: list[int]) -> Packing:
    return Packing(max((offset + x.size for offset, x in zip(offsets, lifetimes)), default=0), offsets)


class _Holes:
    """The free stretches below the top of the arena."""

    def __init__(self) -> None:
        self._by_fit: list[tuple[int, int, int]] = []  # size, minus the step that freed it, and start
        self._by_start: dict[int, tuple[int, int, int]] = {}
        self._start_by_end: dict[int, int] = {}

    def add(self, start: int, end: int, step: int) -> None:
        """Free a stretch, which joins the holes next to it."""
        if end in self._by_start:
            end += self._remove(end)[0]
        start = self.take_before(start)
        self._by_start[start], self._start_by_end[end] = (end - start, -step, start), start
        insort(self._by_fit, self._by_start[start])

    def take(self, size: int) -> int | None:
        """The hole that fits best, and of those the one freed last, which is warm."""
        if (at := bisect(self._by_fit, (size,))) == len(self._by_fit):
            return None
        room, age, start = self._remove(self._by_fit[at][2])
        if size < room:
            self.add(start + size, start + room, -age)
        return start

    def take_before(self, end: int) -> int:
        """Where the hole that ends here starts, if there is one."""
        return self._remove(self._start_by_end[end])[2] if end in self._start_by_end else end

    def _remove(self, start: int) -> tuple[int, int, int]:
        hole = self._by_start.pop(start)
        del self._start_by_end[start + hole[0]], self._by_fit[bisect(self._by_fit, hole) - 1]
        return hole


def _in_time_order(lifetimes: Sequence[Lifetime]) -> list[int]:
    """As a program would: in a hole, or else on top."""
    offsets = [0] * len(lifetimes)
    ending = sorted(range(len(lifetimes)), key=lambda number: -lifetimes[number].last)
    holes, top = _Holes(), 0
    for number, lifetime in enumerate(lifetimes):
        while (dead := lifetimes[ending[-1]]).last < lifetime.first:
            start = offsets[ending.pop()]
            holes.add(start, start + dead.size, dead.last)
        if (start := holes.take(lifetime.size)) is None:
            start = holes.take_before(top)
            top = start + lifetime.size
        offsets[number] = start
    return offsets


def _search(heap: Heap) -> Iterator[Packing]:
    """Prefer large, long-lived buffers. Those that then stick out are preferred more in the next round."""
    lifetimes = heap.lifetimes
    sizes = np.array([float(x.size) for x in lifetimes])
    spans = np.array([x.last - x.first + 1.0 for x in lifetimes])
    priorities = [sizes * spans, sizes**0.01 * spans, sizes * spans**0.01]
    for attempt in range(min(ROUNDS, max(len(priorities), PLACEMENTS // len(lifetimes)))):
        priority = priorities[(0, 1, 2, 0)[attempt % 4]]
        offsets = _bottom_up(lifetimes, np.argsort(-priority, kind="stable").tolist())
        yield _packing(lifetimes, offsets)
        priority[np.array(offsets) + sizes > heap.peak] *= 5


def _bottom_up(lifetimes: Sequence[Lifetime], order: list[int]) -> list[int]:
    """Always place the buffer that would land lowest on those placed so far, the earliest of equals."""
    offsets = [0] * len(order)
    firsts = np.array([lifetimes[number].first for number in order])
    lasts = np.array([lifetimes[number].last for number in order])
    landings = np.zeros(len(order), np.int64)
    for _ in order:
        lowest = landings.argmin()
        lifetime = lifetimes[order[lowest]]
        offset = offsets[order[lowest]] = int(landings[lowest])
        above = (firsts <= lifetime.last) & (lasts >= lifetime.first)
        np.maximum(landings, offset + lifetime.size, out=landings, where=above)
        landings[lowest] = _PLACED
    return offsets
