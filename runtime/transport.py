"""How bytes get from one member of a group to another, and the transport between threads."""

import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from xdsl_hlo.runtime.workspace import Array


class End(NamedTuple):
    """One member's end of a stream of messages. The k-th send meets the k-th receive."""

    peer: int
    tag: int
    is_send: bool


class Status(NamedTuple):
    """What a member tells the others when it has to wait, and when it ends."""

    posted: dict[End, int]  # how many messages so far
    awaited: list[tuple[End, int]] | None  # None once it has ended
    report: str = ""  # what it waits for, or why it ended early
    is_cause: bool = False  # it did not merely stop because another member did


class Transport(ABC):
    """Serves one member for one run."""

    member: int

    @abstractmethod
    def post(self, end: End, buffer: Array) -> Any:
        """Start to send or receive some bytes, without waiting. A send completes only once it is received."""

    @abstractmethod
    def complete(self, handles: Sequence[Any], seconds: float) -> bool:
        """Wait at most so long for what was posted."""

    @abstractmethod
    def publish(self, status: Status) -> None: ...

    @abstractmethod
    def statuses(self) -> dict[int, Status]:
        """The latest that each member is known to have published."""

    @abstractmethod
    def close(self, status: Status) -> None:
        """Publish the last status. Once all of a process's transports are closed, no buffer is in use."""


class World(ABC):
    """Where the members of a group run. All its processes have to make the same calls."""

    @abstractmethod
    def members(self, size: int) -> Sequence[int]:
        """Those of a group's members that run in this process."""

    @abstractmethod
    def transports(self, size: int) -> list[Transport]:
        """A new one for each member in this process."""

    @abstractmethod
    def share_of(self, cpus: int, size: int) -> int:
        """How many threads each member gets."""

    @abstractmethod
    def agreement(self) -> AbstractContextManager[None]:
        """Raise an error in every process if it is raised in one."""

    @abstractmethod
    def collect(self, values: list[Any]) -> list[Any] | None:
        """Each member's value from its own process. Only the process of member 0 gets them."""


class ThreadWorld(World):
    def members(self, size: int) -> Sequence[int]:
        return range(size)

    def transports(self, size: int) -> list[Transport]:
        board = _Board()
        return [_ThreadTransport(board, member) for member in range(size)]

    def share_of(self, cpus: int, size: int) -> int:
        return max(1, cpus // size)

    def agreement(self) -> AbstractContextManager[None]:
        return nullcontext()

    def collect(self, values: list[Any]) -> list[Any] | None:
        return values


class _Board:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.unmatched: dict[tuple[int, End], deque[tuple[Array, threading.Event]]] = defaultdict(deque)
        self.statuses: dict[int, Status] = {}


class _ThreadTransport(Transport):
    """The end that comes second copies straight from one member's buffer to the other's."""

    def __init__(self, board: _Board, member: int):
        self._board, self.member = board, member

    def post(self, end: End, buffer: Array) -> threading.Event:
        with self._board.lock:
            if not (waiting := self._board.unmatched[end.peer, End(self.member, end.tag, not end.is_send)]):
                self._board.unmatched[self.member, end].append((buffer, done := threading.Event()))
                return done
            other, done = waiting.popleft()
        source, target = (buffer, other) if end.is_send else (other, buffer)
        target[:] = source
        done.set()
        return done

    def complete(self, handles: Sequence[threading.Event], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        return all(done.wait(deadline - time.monotonic()) for done in handles)

    def publish(self, status: Status) -> None:
        self._board.statuses[self.member] = status

    def statuses(self) -> dict[int, Status]:
        return self._board.statuses.copy()

    def close(self, status: Status) -> None:
        self.publish(status)
