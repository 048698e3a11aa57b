"""The transport between processes: one member for each MPI rank."""

import os
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.runtime.transport import End, Status, Transport, World
from xdsl_hlo.runtime.workspace import Array

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:  # the second is for a missing MPI library
    raise HloError(
        f"MPI needs mpi4py and an MPI library: pip install 'xdsl-hlo[mpi]' mpich ({error})"
    ) from None

_STATUS_TAG = 0


class MpiWorld(World):
    def __init__(self, communicator: Any = None):
        if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
            raise HloError("MPI must be initialized with at least MPI_THREAD_SERIALIZED")
        # A duplicate, so that the application's own messages and ours never meet.
        self._communicator = (communicator or MPI.COMM_WORLD).Dup()
        weakref.finalize(self, self._communicator.free)
        machine = MPI.Get_processor_name()
        cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        others = self._communicator.allgather((machine, cpus))
        self._rivals = sum(name == machine and not cpus.isdisjoint(theirs) for name, theirs in others)

    def members(self, size: int) -> Sequence[int]:
        if (ranks := self._communicator.size) != size:
            raise HloError(f"the group has {size} members, but MPI has {ranks}: use mpiexec -n {size}")
        return [self._communicator.rank]

    def transports(self, size: int) -> list[Transport]:
        return [_MpiTransport(self._communicator)]

    def share_of(self, cpus: int, size: int) -> int:
        return max(1, cpus // self._rivals)

    @contextmanager
    def agreement(self) -> Generator[None]:
        try:
            yield
        except BaseException as error:
            self._communicator.allgather(str(error) or type(error).__name__)
            raise
        for rank, cause in enumerate(self._communicator.allgather(None)):
            if cause is not None:
                raise HloError(f"member {rank} failed: {cause}")

    def collect(self, values: list[Any]) -> list[Any] | None:
        return self._communicator.gather(values[self._communicator.rank])


def _spin(is_done: Callable[[], object], seconds: float = float("inf")) -> bool:
    """MPI moves data only while it is called. Yielding lets in a peer that shares the CPU."""
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            return False
        os.sched_yield()
    return True


class _MpiTransport(Transport):
    def __init__(self, communicator: Any):
        self._communicator, self.member = communicator, communicator.rank
        self._others = [rank for rank in range(communicator.size) if rank != self.member]
        self._open: dict[int, tuple[Any, End]] = {}
        self._published: list[Any] = []
        self._statuses: dict[int, Status] = {}

    def post(self, end: End, buffer: Array) -> Any:
        start = self._communicator.Issend if end.is_send else self._communicator.Irecv
        request = start(buffer, end.peer, end.tag)
        self._open[id(request)] = request, end
        return request

    def complete(self, handles: Sequence[Any], seconds: float) -> bool:
        if not _spin(lambda: MPI.Request.Testall(handles), seconds):
            return False
        for request in handles:
            del self._open[id(request)]
        return True

    def publish(self, status: Status) -> None:
        self._statuses[self.member] = status
        self._published = [request for request in self._published if not request.Test()]
        self._published += [self._communicator.isend(status, rank, _STATUS_TAG) for rank in self._others]

    def statuses(self) -> dict[int, Status]:
        for rank in self._others:
            # What follows a member's last status belongs to the next run.
            while not self._has_ended(rank) and (message := self._communicator.improbe(rank, _STATUS_TAG)):
                self._statuses[rank] = message.recv()
        return self._statuses

    def _has_ended(self, rank: int) -> bool:
        return rank in self._statuses and self._statuses[rank].awaited is None

    def close(self, status: Status) -> None:
        """Wait for every member's last status, so that all agree on whether the run has failed."""
        self.publish(status)
        _spin(lambda: self.statuses() and all(map(self._has_ended, self._others)))
        MPI.Request.Waitall(self._published)
        if any(status.report for status in self._statuses.values()):
            self._clear()

    def _clear(self) -> None:
        """Leave no message behind for the next run. A send cannot be cancelled, so its target discards it."""
        for request, end in self._open.values():
            if not end.is_send:
                request.Cancel()
        requests = [request for request, _ in self._open.values()]
        _spin(lambda: self._discard() or MPI.Request.Testall(requests))
        all_sent = self._communicator.Ibarrier()
        _spin(lambda: self._discard() or all_sent.Test())
        self._communicator.Barrier()  # nobody discards any more

    def _discard(self) -> None:
        found = MPI.Status()
        if message := self._communicator.Improbe(status=found):
            message.Recv(bytearray(found.Get_count(MPI.BYTE)))
