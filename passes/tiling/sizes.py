"""The cost model that chooses a region's tile size, and whether its tiles go to threads."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from xdsl_hlo.analysis.kernels import depth_of
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.tiling.graph import TileGraph, dims_of
from xdsl_hlo.passes.tiling.regions import Region

# In cycles: calling a kernel, sharing one among threads, and reading a byte that every tile needs.
CALL = 100
SHARING = 4000
REREAD = 1 / 12
# Tiling costs compile time, so it has to save at least this fraction.
MIN_GAIN = 0.02


class Tiling(NamedTuple):
    size: int  # in 1/extent of each axis; the whole extent means no loop
    threads: int = 1


def choose_tiling(graph: TileGraph, region: Region, target: Target, budget: int | None) -> Tiling:
    """The fastest tiling whose memory is within the budget, or else one close to the least memory."""
    model = _Model(graph, region, target)
    options = [Tiling(size) for size in _sizes(region.extent)]
    if target.threads > 1:
        options += [
            Tiling(size, target.threads) for size, _ in options if region.extent // size >= target.threads
        ]
    if region.borrowed and model.largest > target.cache_bytes:
        options = [option for option in options if option.size < region.extent]
    if budget is not None:
        least = min(map(model.bytes, options))
        if least > budget:
            # Recomputation has to do the rest, and it cannot shrink accumulators.
            finest = [option for option in options if model.bytes(option._replace(threads=1)) <= 1.5 * least]
            options = [option for option in finest if model.accumulated * (option.threads - 1) <= budget / 2]
        else:
            options = [option for option in options if model.bytes(option) <= budget]
    return min(options, key=model.cycles)


def _sizes(extent: int) -> list[int]:
    divisors = [size for size in range(1, min(math.isqrt(extent), 4096) + 1) if extent % size == 0]
    powers = [2**power for power in range(extent.bit_length() - 1)]
    sizes = {*divisors, *powers, *(extent // divisor for divisor in divisors)}
    return sorted((size for size in sizes if extent // size < 2**31), reverse=True)


class _Model:
    def __init__(self, graph: TileGraph, region: Region, target: Target):
        self.target, self.extent = target, region.extent
        axes = dict(sorted((region.borrowed | region.axes).items(), key=lambda item: graph.position[item[0]]))
        self.work = sum(_arithmetic(op, target) for op in axes)
        self.kernels = 1 + sum(op in graph.stored for op in axes)
        summing = [op for op, axis in axes.items() if axis.result is None]
        self.accumulated = sum(op.any_shape.bytes for op in summing)
        self.reread = 2 * sum(op.any_shape.bytes for op in summing if not isinstance(op, hlo.ScatterOp))
        # Too few results to share among threads.
        self.unshared = sum(
            _arithmetic(op, target) for op in summing if op.any_shape.bytes < 256 * target.threads
        )
        # A reduction over an outer dimension walks down columns, which only caches make bearable.
        self.passed = [
            graph.weight(op) for op in summing if isinstance(op, hlo.ReduceOp) and op.shape.size > 1
        ]
        self.minor_sizes: set[int] = set()

        last_read: dict[hlo.Instruction, int] = {}
        position = {op: i for i, op in enumerate(axes)}
        read: set[hlo.Instruction] = set()
        for op, axis in axes.items():
            if (
                axis.result is not None
                and axis.result == len(dims_of(op)) - 1
                and op.any_shape.bytes * 8 > graph.weight(op)
            ):
                self.minor_sizes.add(dims_of(op)[-1])
            for source, dim in graph.edges(op, axis):
                if dim is None:
                    self.reread += (
                        0 if isinstance(op, hlo.GatherOp | hlo.ScatterOp) else source.any_shape.bytes
                    )
                elif source in axes and source in graph.stored:
                    last_read[source] = position[op]
                    self.passed.append(source.any_shape.bytes)
                elif source not in axes and source in read:
                    self.passed.append(source.any_shape.bytes // 2)
                read.add(source)
        changes = [0] * (len(axes) + 1)
        for source, end in last_read.items():
            changes[position[source]] += source.any_shape.bytes
            changes[end + 1] -= source.any_shape.bytes
        self.peak = max(itertools.accumulate(changes))
        self.largest = max(self.passed, default=0)

    def bytes(self, tiling: Tiling) -> float:
        return self.peak * tiling.size / self.extent * tiling.threads + self.accumulated * (
            tiling.threads - 1
        )

    def cycles(self, tiling: Tiling) -> float:
        (trips, rest), cores = divmod(self.extent, tiling.size), self.target.threads
        fraction, tiles = tiling.size / self.extent, trips + (rest > 0)
        per_core = fraction / (cores if tiling.threads == 1 else 1)
        sizes = np.array(self.passed, float)
        moving = float(sizes @ self._cycles_per_byte(sizes * per_core))
        lanes = self.target.lanes(hlo.F32)
        idle_lanes = max(
            (-(-size * fraction // lanes) * lanes / (size * fraction) for size in self.minor_sizes), default=1
        )
        total = self.work * idle_lanes + moving + tiles * (self.reread * REREAD + self.kernels * CALL)
        if tiling.threads > 1:
            busiest = -(-trips // tiling.threads) * tiling.size + rest
            time = total * busiest / self.extent + SHARING + self.accumulated * REREAD
        else:
            each = (total - self.unshared) / tiles / self.kernels
            time = tiles * self.kernels * min(each, each / cores + SHARING) + self.unshared
        return time * (1 + MIN_GAIN * ((tiles > 1) + (rest > 0)))

    def _cycles_per_byte(self, sizes: np.ndarray) -> np.ndarray:
        """For writing an array and reading it back, by the cache that it fits in."""
        cache = self.target.cache_bytes
        levels = np.log([cache / 64, cache / 4, 2 * cache, 16 * cache])
        return np.interp(np.log(sizes + 1), levels, [1 / 64, 1 / 32, 1 / 12, 1 / 4])


def _arithmetic(op: hlo.Instruction, target: Target) -> float:
    lanes = target.lanes(op.any_shape.leaves[0].element)
    if isinstance(op, hlo.DotOp):
        return op.shape.size * depth_of(op) / lanes / 2
    if isinstance(op, hlo.SortOp | hlo.TopKOp):
        return op.inputs[0].shape.size * 8
    source = (
        op.inputs[0]
        if isinstance(op, hlo.Reduction)
        else op.inputs[-1]
        if isinstance(op, hlo.ScatterOp)
        else op
    )
    return math.prod(dims_of(source)) / lanes * (1 + getattr(op, "COST", 2) / 2)
