"""Writing files so that a failure leaves no half of one."""

import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from xdsl_hlo.dialects.errors import HloError


@contextmanager
def replacing(path: Path) -> Generator[BinaryIO]:
    """A file beside `path`, which takes its place once the block has gone well."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
            with open(path, "wb") as file:
                yield file
            return
        place = Path(os.path.realpath(path))
        partial = place.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            with open(partial, "xb") as file:
                yield file
            partial.replace(place)
        finally:
            with suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise HloError(f"{path}: {error.strerror}") from None
