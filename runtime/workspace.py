"""The memory of one call at a time: its arena, and buffers for its results."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xdsl_hlo.dialects import hlo

Array: TypeAlias = np.ndarray[Any, Any]

ALIGNMENT = 64
# Below this, malloc reuses memory by itself and alignment hardly matters.
RECYCLED_BYTES = 32 * 1024


class Block:
    """Aligned memory, which knows whether any array still looks at it."""

    def __init__(self, size: int):
        try:
            self._bytes = np.empty(size + ALIGNMENT, np.uint8)
        except MemoryError:
            raise hlo.HloError(f"cannot allocate {size:,} bytes") from None
        self._offset = -self._bytes.ctypes.data % ALIGNMENT
        self._idle_references = sys.getrefcount(self._bytes)

    def view(self, dims: hlo.Dims, dtype: np.dtype[Any]) -> Array:
        return np.ndarray(dims, dtype, self._bytes, self._offset)

    def is_idle(self) -> bool:
        """A view of a view refers to the array that owns the memory too, so this sees them all."""
        return sys.getrefcount(self._bytes) == self._idle_references


class Recycler:
    """Hands out a large result's memory again once the caller has dropped it.

    Fresh pages cost more than a light kernel does. Two blocks are enough for `x = step(x)`.
    """

    def __init__(self, size: int):
        self._size = size
        self._blocks: list[Block] = []

    def __call__(self, dims: hlo.Dims, dtype: np.dtype[Any]) -> Array:
        busy, block = [], None
        for known in self._blocks:
            if known.is_idle():
                block = known
            else:
                busy = [known]
        self._blocks = [*busy, block or Block(self._size)]
        return self._blocks[-1].view(dims, dtype)


class Workspace:
    def __init__(self, arena_bytes: int, results: Sequence[hlo.Shape]):
        self.arena = Block(arena_bytes).view((arena_bytes,), np.dtype(np.uint8))
        # For each result, a function like np.empty and its arguments.
        self.results = [
            (
                Recycler(shape.bytes) if shape.bytes >= RECYCLED_BYTES else np.empty,
                shape.dims,
                shape.element.dtype,
            )
            for shape in results
        ]
