"""The process's one pool of native threads."""

import ctypes
import mmap
import os

from llvmlite import ir

from xdsl_hlo.analysis.target import MAX_THREADS
from xdsl_hlo.lowering.cpu import threads as code
from xdsl_hlo.runtime.native import NativeCode


class Pool:
    """`run(state, task, arguments, parts)` calls `task(arguments, part)` for each part, and waits for all."""

    def __init__(self) -> None:
        module = ir.Module()
        code.emit_pool(module)
        self._code = NativeCode(str(module))
        self._state = mmap.mmap(-1, MAX_THREADS * code.SLOT_BYTES, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._state))
        self.run_address = self._code.address(code.RUN)
        self._workers = ctypes.c_int64.from_address(self.address + code.WORKERS)
        self._start = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._code.address(code.START))
        os.register_at_fork(after_in_child=self._forget_workers)
        # Workers outlive the interpreter, so their code and state are never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    @property
    def workers(self) -> int:
        return self._workers.value

    def ensure(self, threads: int) -> None:
        """Have this many threads, the caller included, or as many as the system grants."""
        if self._workers.value + 1 < threads:
            self._start(self.address, min(threads, MAX_THREADS))

    def _forget_workers(self) -> None:
        """A forked child has only the thread that forked."""
        ctypes.memset(self.address, 0, min(self.workers + 2, MAX_THREADS) * code.SLOT_BYTES)


_pools: dict[str, Pool] = {}


def pool() -> Pool:
    # Threads that race here may each build a pool, but all get the same one, and the rest have no workers.
    return _pools.get("process") or _pools.setdefault("process", Pool())
