"""What an executable needs from a GPU. The CUDA driver and the simulator both provide it."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from xdsl_hlo.lowering.gpu.plan import Batch, Launch
from xdsl_hlo.lowering.gpu.program import Program
from xdsl_hlo.lowering.walk import Place
from xdsl_hlo.runtime.workspace import Array


class Handle:
    """Something on the device, which is released once this object is dropped."""

    def __init__(self, device: "Device", value: Any, release: Callable[[], object]):
        self.value = value
        weakref.finalize(self, device.release_later, release).atexit = False


class Device(ABC):
    """Work runs in the order in which it is given. Everything here has to be called inside `held`."""

    sm: int
    dlpack: tuple[int, int]  # the type and the number by which DLPack knows it
    stream: int | None = None

    def __init__(self) -> None:
        self._lock, self._depth = threading.RLock(), 0
        self._garbage: list[Callable[[], object]] = []

    @contextmanager
    def held(self) -> Generator[None]:
        """The device, for this thread alone."""
        with self._lock, self._current():
            self._depth += 1
            try:
                yield
            finally:
                try:
                    self.collect()
                finally:
                    self._depth -= 1

    def release_later(self, release: Callable[[], object]) -> None:
        """The garbage collector calls this at any time, even while a graph is being recorded."""
        self._garbage.append(release)
        if not self._depth:
            with self.held():
                pass

    def collect(self) -> None:
        """Wait for all work, and release what has been dropped."""
        self.synchronize()
        while self._garbage:
            self._garbage.pop()()

    def _current(self) -> AbstractContextManager[object]:
        return nullcontext()

    @abstractmethod
    def allocate(self, size: int) -> Handle:
        """The handle's value is the address."""

    @abstractmethod
    def upload(self, address: int, array: Array) -> None: ...

    @abstractmethod
    def download(self, array: Array, address: int) -> None:
        """This waits for the data."""

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def load(self, program: Program) -> Any:
        """The program's kernels, for `record`."""

    @abstractmethod
    def record(self, code: Any, batch: Batch, addresses: Sequence[int]) -> Any:
        """A graph for `launch`. Nothing runs."""

    @abstractmethod
    def launch(self, graph: Any) -> None: ...

    @abstractmethod
    def synchronize(self, everything: bool = False) -> None:
        """Wait for our work, or for that of other libraries too."""


def address_of(place: Place, addresses: Sequence[int]) -> int:
    return addresses[place.entry] + place.offset


def arguments_of(launch: Launch, addresses: Sequence[int]) -> list[int]:
    return [*(address_of(place, addresses) for place in launch.places), *launch.numbers]
