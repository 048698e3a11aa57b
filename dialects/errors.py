"""The errors that users see."""

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException


class HloError(Exception):
    """A module, an argument or an option is wrong. The message names the place and the cause."""


class MemoryLimitError(HloError):
    """No plan fits the memory limit. A limit of `lowest_peak` bytes does."""

    def __init__(self, message: str, lowest_peak: int = 0):
        super().__init__(message)
        self.lowest_peak = lowest_peak


class InvalidOpError(HloError, VerifyException):
    """An op breaks a rule of the dialect. Readers use `op` to find its line."""

    def __init__(self, message: str, op: Operation | None = None):
        super().__init__(message)
        self.op = op


@contextmanager
def enough_memory(task: str) -> Generator[None]:
    try:
        yield
    except MemoryError as error:
        raise HloError(f"out of memory while {task}: {error}".removesuffix(": ")) from None
