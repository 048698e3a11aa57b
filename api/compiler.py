"""From a program to an executable."""

import gc
import os
import threading
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xdsl_hlo.analysis.memory import parse_bytes
from xdsl_hlo.analysis.target import host
from xdsl_hlo.dialects import hlo
from xdsl_hlo.loading import Program, private_module
from xdsl_hlo.passes.pipelines import CpuPipeline, GpuPipeline
from xdsl_hlo.runtime.cache import cached_image
from xdsl_hlo.runtime.executable import Executable
from xdsl_hlo.runtime.image import Image

if TYPE_CHECKING:
    from xdsl_hlo.runtime.cuda.executable import GpuExecutable

TARGETS = ("cpu", "cuda", "cuda-sim")
_RARELY = 1_000_000

# A fork waits for a compilation to end, or else the child would inherit its locks and settings.
_COMPILING = threading.RLock()
os.register_at_fork(
    before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
)


def compile(
    program: Program,
    target: str = "cpu",
    memory_limit: int | str | None = None,
    threads: int | None = None,
    custom_calls: Mapping[str, Any] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> "Executable | GpuExecutable":
    """Compile text or a module, which is left as it is, to native code.

    `memory_limit` is a number of bytes or a text such as "40MiB". The executable's
    `memory.peak_bytes` is within it, or else `MemoryLimitError` is raised. `threads` defaults to
    the number of CPUs that the process may use. `custom_calls` adds to the registered targets.
    In the folder `cache_dir`, compiled code is kept for later calls and other processes.
    """
    if target not in TARGETS:
        raise hlo.HloError(f"unknown target {target!r}; the targets are: {', '.join(TARGETS)}")
    if target != "cpu" and (threads is not None or cache_dir is not None):
        raise hlo.HloError(f"threads and cache_dir are options of the target cpu, not of {target}")
    with compiling():
        if target != "cpu":
            return _for_gpu(program, target, memory_limit, custom_calls)
        return Executable(_cpu_image(program, memory_limit, threads, cache_dir), custom_calls)


def supported_module(program: Program) -> hlo.HloModuleOp:
    """A private copy of the program, if it can run by itself."""
    module = private_module(program)
    hlo.refuse_opaque(module)
    hlo.refuse_group_instructions(module)
    return module


def _for_gpu(
    program: Program, target: str, memory_limit: int | str | None, custom_calls: Mapping[str, Any] | None
) -> "GpuExecutable":
    from xdsl_hlo.runtime.cuda.driver import first_gpu
    from xdsl_hlo.runtime.cuda.executable import GpuExecutable
    from xdsl_hlo.runtime.cuda.simulator import simulator

    device, module = first_gpu() if target == "cuda" else simulator(), supported_module(program)
    GpuPipeline(memory_limit, f"sm_{device.sm}").run(module)
    return GpuExecutable(module, device, custom_calls)


def _cpu_image(
    program: Program,
    memory_limit: int | str | None,
    threads: int | None,
    cache_dir: str | os.PathLike[str] | None,
) -> Image:
    def build() -> Image:
        module = supported_module(program)
        CpuPipeline(memory_limit, threads).run(module)
        return Image.of(module)

    if cache_dir is None:
        return build()
    text = program if isinstance(program, str | bytes) else str(private_module(program))
    limit = None if memory_limit is None else parse_bytes(memory_limit)
    options = limit, threads, replace(host(), threads=threads or host().threads)
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return cached_image(cache_dir, content, options, build)


@contextmanager
def compiling() -> Generator[None]:
    """Wraps each compilation."""
    with _COMPILING, rare_collections(), hlo.enough_memory("compiling"):
        yield


@contextmanager
def rare_collections() -> Generator[None]:
    """At its usual pace, Python's cycle collector takes a third of a large compilation."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _RARELY:  # the user's own choice
        yield
        return
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
