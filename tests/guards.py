"""Memory that makes a stray access crash, and a stale read show."""

import ctypes
import mmap

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.runtime.workspace import ALIGNMENT, Workspace

POISON = 0xA5


def guarded(size, at_end=True):
    """Junk bytes between two pages that cannot be touched. They adjoin the second, or else the first."""
    page = mmap.PAGESIZE
    usable = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    memory[:] = POISON
    for offset in (0, page + usable):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
    start = page + (usable - size if at_end else 0)
    return memory[start : start + size]


def guarded_array(dims, dtype, at_end=True):
    return np.ndarray(dims, dtype, guarded(int(np.prod(dims)) * dtype.itemsize, at_end))


def guarded_copy(array, at_end=True):
    copy = guarded_array(array.shape, array.dtype, at_end)
    copy[...] = array
    return copy


def _in_the_arena(op):
    """The offset and the size of each buffer that the op writes there."""
    results = zip(op.slots.data, (leaf.bytes for leaf in op.any_shape.leaves)) if op.slots else ()
    scratch = [(op.scratch_slot.data[0], op.scratch.data)] if op.scratch and op.scratch_slot else []
    return [(offset, size) for (space, offset), size in (*results, *scratch) if space == "arena"]


def _instructions(module):
    return [op for computation in module.computations(hlo.Role.SEQUENTIAL) for op in computation.instructions]


def spread_out(module):
    """Double each offset in the arena, which leaves a gap after each buffer that nothing else fills."""
    for op in _instructions(module):
        for key in ("slots", "scratch_slot"):
            if slots := getattr(op, key):
                op.set(**{key: [(space, n * 2 if space == "arena" else n) for space, n in slots.data]})
    module.arena_bytes = hlo.NumberAttr(2 * module.arena_bytes.data)


def call_guarded(executable, *arguments, at_end=True, donate=(), **options):
    """Call with the arguments, the results and a poisoned arena each between guard pages.

    The bytes of the arena that belong to no buffer have to stay as they were.
    """
    workspace = Workspace(0, executable.module.entry.root.any_shape.leaves)
    workspace.arena = guarded(-(-executable.memory.temp_bytes // ALIGNMENT) * ALIGNMENT, at_end)
    workspace.results = [(lambda *a: guarded_array(*a, at_end), *rest) for _, *rest in workspace.results]
    executable._idle.append(workspace)
    copies = [guarded_copy(x, at_end) for x in arguments]
    results = executable(*copies, donate=donate, **options)
    for offset, size in (buffer for op in _instructions(executable.module) for buffer in _in_the_arena(op)):
        workspace.arena[offset : offset + size] = POISON
    stray = np.flatnonzero(workspace.arena != POISON)
    assert not stray.size, f"byte {stray[0]} of the arena was written, and is in no buffer"
    for number, (copy, original) in enumerate(zip(copies, arguments)):
        assert number in donate or copy.tobytes() == original.tobytes(), f"argument {number} was changed"
    return results
