"""The cost model that chooses a region's tile size, and whether its tiles go to threads."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from xdsl_hlo.analysis.kernels import depth_of
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.graph import Axes, TileGraph, dims_of, result_bytes, trip_count
from xdsl_hlo.passes.tiling.regions import Region

# In cycles: a kernel's call, its sharing among threads, a byte that every tile reads, a byte copied.
CALL = 100
SHARING = 4000
REREAD = 1 / 12
COPY = 1 / 4
# Threads that share each kernel keep taking data from one another's caches.
CROSS_CORE = 1.1
# Tiling costs compile time, so it has to save at least this fraction.
MIN_GAIN = 0.04
MAX_SUMMED_TILES = 64
# Cycles to write a byte and read it back, by the array's size in multiples of a core's cache.
_SIZES, _CYCLES_PER_BYTE = np.log([1 / 64, 1 / 4, 2, 16, 2**20]), [1 / 64, 1 / 32, 1 / 12, 1 / 4, 2]


class Tiling(NamedTuple):
    size: int  # in 1/extent of each axis; the whole extent means no loop
    threads: int = 1


def choose_tiling(graph: TileGraph, region: Region, target: Target, budget: int | None) -> Tiling:
    """The fastest tiling whose memory is within the budget, or else one close to the least memory."""
    model = _Model(graph, region, target)
    if not (
        region.borrowed or model.has_loops or model.largest >= graph.large or model.unshared > 4 * SHARING
    ):
        return Tiling(region.extent)
    options = [Tiling(size) for size in _sizes(region.extent)]
    if target.threads > 1:
        options += [
            Tiling(size, target.threads) for size, _ in options if region.extent // size >= target.threads
        ]
    if region.borrowed:
        options = [option for option in options if option.size < region.extent]
    if budget is not None:
        least = min(map(model.bytes, options))
        if least > budget:
            # Recomputation has to do the rest, and it cannot shrink accumulators.
            finest = [option for option in options if model.bytes(option._replace(threads=1)) <= 1.5 * least]
            options = [option for option in finest if model.accumulated * (option.threads - 1) <= budget / 2]
        else:
            options = [option for option in options if model.bytes(option) <= budget]
    best = min(options, key=model.cycles)
    rounds = any(axis.result is None and op.shape.element.kind == "float" for op, axis in region.axes.items())
    return _in_two_levels(best, region.extent) if rounds and model.accumulated <= graph.large // 8 else best


def _in_two_levels(tiling: Tiling, extent: int) -> Tiling:
    """Adding up very many tiles loses accuracy. Larger tiles are tiled again, with sums of their own."""
    trips = extent // tiling.size
    if trips <= MAX_SUMMED_TILES * tiling.threads:
        return tiling
    counts = range(MAX_SUMMED_TILES * tiling.threads, MAX_SUMMED_TILES // 8 * tiling.threads, -tiling.threads)
    count = min(counts, key=lambda count: trips % count)
    return tiling._replace(size=tiling.size * (trips // count))


def _sizes(extent: int) -> list[int]:
    divisors = [size for size in range(1, min(math.isqrt(extent), 4096) + 1) if extent % size == 0]
    powers = [2**power for power in range(extent.bit_length() - 1)]
    sizes = {*divisors, *powers, *(extent // divisor for divisor in divisors)}
    return sorted((size for size in sizes if extent // size < 2**31), reverse=True)


class _Model:
    """Totals over a region, untiled. What is inside a loop counts once for each trip."""

    def __init__(self, graph: TileGraph, region: Region, target: Target):
        self.target, self.extent = target, region.extent
        self.work = self.unshared = 0.0  # cycles: in all, and on too few results to share among threads
        self.kernels = 0
        self.reread = 0  # the bytes that every tile reads again, or adds to
        self.passed: list[tuple[int, float]] = []  # arrays between kernels: their bytes, and how often
        self.vector_loops: set[int] = set()  # the sizes of the minor dimensions that get cut
        self.has_loops = False
        self.copied = 0  # the bytes that a tile of a loop has to copy in and out
        axes = region.borrowed | region.axes
        self.peak = self._add(graph, axes, 1)
        self.accumulated = sum(_accumulated(graph, op, axis) for op, axis in axes.items())
        self.largest = max((size for size, _ in self.passed), default=0)

    def _add(self, graph: TileGraph, axes: Axes, times: int) -> int:
        """Count these ops, and give the most bytes that are alive at once between them."""
        ops = sorted(axes, key=graph.position.__getitem__)
        working = [op for op in ops if not isinstance(op, hlo.GetTupleElementOp | hlo.WhileOp)]
        self.kernels += times * len({graph.kernel[op] for op in working})
        for op in working:
            self._add_op(graph, op, axes[op], times)
        changes = [0] * (len(ops) + 1)
        for position, op in enumerate(ops):
            if ways := graph.loop_axes(op):
                way, self.has_loops = ways[axes[op].result or 0], True
                inside = self._add(way.body, way.axes, times * trip_count(way.loop))
                moving = [
                    way.loop.nexts[slot]
                    for slot, dim in enumerate(way.dims)
                    if dim is not None and slot not in way.loop.invariant
                ]
                state = [x.shape.bytes for x in moving if not x.in_place()]
                self.passed += [(size, times * trip_count(way.loop)) for size in state]
                edges = [edge for edge in graph.edges(op, axes[op]) if edge.dim is not None]
                copied = sum(edge.bytes for edge in edges if edge.source not in axes)
                copied += result_bytes(op) * any(reader not in axes for reader in graph.readers[op])
                self.copied += times * copied
                changes[position] += inside + sum(state) + copied
                changes[position + 1] -= inside + sum(state) + copied
        for op, (first, last) in self._add_traffic(graph, ops, axes, times).items():
            changes[first] += result_bytes(op)
            changes[last + 1] -= result_bytes(op)
        return max(itertools.accumulate(changes))

    def _add_op(self, graph: TileGraph, op: hlo.Instruction, axis: hlo.Axis, times: int) -> None:
        work = times * _arithmetic(op, self.target)
        self.work += work
        if not isinstance(op, hlo.GatherOp | hlo.ScatterOp):
            self.reread += times * sum(edge.bytes for edge in graph.edges(op, axis) if edge.dim is None)
        if axis.result is None and isinstance(op, hlo.ScatterOp):
            self.unshared += work * (
                _window_size(op) < self.target.lanes(op.shape.element) * self.target.threads
            )
        elif axis.result is None:
            self.reread += times * 2 * op.shape.bytes
            self.unshared += work * (op.shape.bytes < 256 * self.target.threads)
            if _walks_down_columns(op):
                self.passed.append((graph.weight(op), times))
        cut = [(op, axis.result)] + ([] if isinstance(op, hlo.DotOp) else list(zip(op.inputs, axis.operands)))
        minor = [x for x, dim in cut if dim == len(dims_of(x)) - 1]
        self.vector_loops |= {
            dims_of(x)[-1] for x in minor if 8 * x.any_shape.bytes > graph.weight(op) >= graph.large / times
        }

    def _add_traffic(
        self, graph: TileGraph, ops: list[hlo.Instruction], axes: Axes, times: int
    ) -> dict[hlo.Instruction, tuple[int, int]]:
        """Also gives the first and the last position of each array that is stored on the way."""
        position = {op: i for i, op in enumerate(ops)}
        alive: dict[hlo.Instruction, tuple[int, int]] = {}
        readers: dict[hlo.Instruction, set[object]] = {}
        for op in ops:
            for source, dim, size in graph.edges(op, axes[op]):
                is_made_here = source in axes and not isinstance(source, hlo.GetTupleElementOp)
                if is_made_here and source in graph.stored and not source.in_place():
                    alive[source] = position[source], position[op]
                # An operand of the region has to be read once anyway, and a result written.
                kernels = readers.setdefault(source, {graph.kernel[source if is_made_here else op]})
                if dim is not None and graph.kernel[op] not in kernels:
                    kernels.add(graph.kernel[op])
                    is_kept = not is_made_here or any(reader not in axes for reader in graph.readers[source])
                    self.passed.append((size, times * (0.25 if is_kept else 1)))
        return alive

    def bytes(self, tiling: Tiling) -> float:
        return self.peak * tiling.size / self.extent * tiling.threads + self.accumulated * (
            tiling.threads - 1
        )

    def cycles(self, tiling: Tiling) -> float:
        (trips, rest), cores, kernels = (
            divmod(self.extent, tiling.size),
            self.target.threads,
            max(1, self.kernels),
        )
        fraction, tiles = tiling.size / self.extent, trips + (rest > 0)
        sizes, counts = np.array(self.passed, float).reshape(-1, 2).T
        rates = np.interp(np.log((sizes * fraction + 1) / self.target.cache_bytes), _SIZES, _CYCLES_PER_BYTE)
        lanes = self.target.lanes(hlo.F32)
        lengths = [size * fraction for size in self.vector_loops]
        idle_lanes = max((math.ceil(length / lanes) * lanes / length for length in lengths), default=1)
        total = (
            self.work * idle_lanes
            + float(sizes * counts @ rates)
            + tiles * (self.reread * REREAD + kernels * CALL)
        )
        total += self.copied * COPY * (tiles > 1)
        if tiling.threads > 1:
            busiest = -(-trips // tiling.threads) * tiling.size + rest
            time = total * busiest / self.extent + SHARING + self.accumulated * REREAD
        else:
            each = (total - self.unshared) / tiles / kernels
            time = tiles * kernels * min(each, each / cores * CROSS_CORE + SHARING) + self.unshared
        return time * (1 + MIN_GAIN * ((tiles > 1) + (rest > 0)))


def _accumulated(graph: TileGraph, op: hlo.Instruction, axis: hlo.Axis) -> int:
    if ways := graph.loop_axes(op):
        return sum(op.any_shape.leaves[slot].bytes for slot in ways[axis.result or 0].summed)
    return op.any_shape.bytes * (axis.result is None)


def _walks_down_columns(op: hlo.Instruction) -> bool:
    """Such a kernel takes a few vectors from each row in turn, which is fast only in cache."""
    if not isinstance(op, hlo.ReduceOp) or not op.shape.dims:
        return False
    return op.kept[-1] == op.inputs[0].shape.rank - 1 and op.shape.dims[-1] > 64


def _window_size(op: hlo.ScatterOp) -> int:
    return math.prod(op.inputs[-1].shape.dims[d] for d in op.update_window_dims.data)


def _arithmetic(op: hlo.Instruction, target: Target) -> float:
    lanes = target.lanes(op.any_shape.leaves[0].element)
    match op:
        case hlo.DotOp():
            return op.shape.size * depth_of(op) / lanes / 2
        case hlo.SortOp() | hlo.TopKOp():
            return op.inputs[0].shape.size * 8
        case hlo.Reduction():
            positions = op.inputs[0].shape.size
        case hlo.ScatterOp():
            return 3 * op.inputs[-1].shape.size / min(lanes, _window_size(op))
        case hlo.DynamicUpdateSliceOp():
            positions = op.inputs[1].shape.size
        case _:
            positions = op.shape.size
    return positions / lanes * (1 + getattr(op, "COST", 2) / 2)
