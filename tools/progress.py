"""A status line for long compilations. The compiler logs what it is doing, and this shows the latest."""

import logging
import os
import sys
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
REFRESH_SECONDS = 0.2
_CLEAR = "\r\x1b[K"


class _StatusLine(logging.Handler):
    """A thread redraws it, so that the clock runs during one long step too."""

    def __init__(self) -> None:
        super().__init__()
        self.stage = "reading"
        self.done = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self.stage = record.getMessage()

    def show(self) -> None:
        start = time.monotonic()
        if self.done.wait(QUIET_SECONDS):
            return
        while not self.done.is_set():
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            self._draw(f"[{time.monotonic() - start:.1f} s] {self.stage}"[: width - 1])
            self.done.wait(REFRESH_SECONDS)
        self._draw("")

    def _draw(self, line: str) -> None:
        print(_CLEAR + line, end="\r", file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Generator[None]:
    """Show progress on standard error if that is a terminal, and leave no trace of it afterwards."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    logger, line = logging.getLogger("xdsl_hlo"), _StatusLine()
    level, thread = logger.level, threading.Thread(target=line.show, daemon=True)
    logger.addHandler(line)
    logger.setLevel(logging.INFO)
    thread.start()
    try:
        yield
    finally:
        line.done.set()
        thread.join()
        logger.setLevel(level)
        logger.removeHandler(line)
