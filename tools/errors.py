"""How the commands end when something is wrong: with a message, and exit status 1."""

import os
import sys
import warnings
from collections.abc import Generator
from contextlib import contextmanager

from xdsl_hlo.dialects.errors import HloError


def _show_warning(message: object, *_: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def reporting_errors(*others: type[BaseException]) -> Generator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except BrokenPipeError:  # as in `hlo-opt x.hlo | head`; the flush at exit must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}")
    except MemoryError as error:
        sys.exit(f"error: out of memory: {error}")
    except KeyboardInterrupt as interruption:
        for note in getattr(interruption, "__notes__", ()):  # where the members of a group were
            print(note, file=sys.stderr)
        sys.exit(130)
    except (HloError, *others) as error:
        sys.exit(f"error: {error}")
