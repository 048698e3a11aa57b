"""From a program to an executable."""

import gc
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from typing import Any

from xdsl_hlo.dialects import hlo
from xdsl_hlo.loading import Program, private_module
from xdsl_hlo.passes.pipelines import CpuPipeline
from xdsl_hlo.runtime.executable import Executable

TARGETS = ("cpu",)
_RARELY = 1_000_000


def compile(
    program: Program,
    target: str = "cpu",
    memory_limit: int | str | None = None,
    threads: int | None = None,
    custom_calls: Mapping[str, Any] | None = None,
) -> Executable:
    """Compile text or a module, which is left as it is, to native code.

    `memory_limit` is a number of bytes or a text such as "40MiB". The executable's
    `memory.peak_bytes` is within it, or else `MemoryLimitError` is raised. `threads` defaults to
    the number of CPUs that the process may use. `custom_calls` adds to the registered targets.
    """
    if target not in TARGETS:
        raise hlo.HloError(f"unknown target {target!r}; the targets are: {', '.join(TARGETS)}")
    with _rare_collections():
        module = private_module(program)
        hlo.refuse_opaque(module)
        CpuPipeline(memory_limit, threads).run(module)
        return Executable(module, custom_calls)


@contextmanager
def _rare_collections() -> Generator[None]:
    """At its usual pace, Python's cycle collector takes a third of a large compilation."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _RARELY:  # the user's own choice, or another thread is compiling
        yield
        return
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
