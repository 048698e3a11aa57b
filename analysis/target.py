"""What planners and back ends know about the machine."""

import os
import re
from collections.abc import Collection, Container
from dataclasses import asdict, dataclass, fields, replace
from functools import cache

from xdsl_hlo.dialects import hlo

# The GPU architectures that code can be made for, and the version of PTX that each gets.
PTX_VERSIONS = {75: 81, 80: 81, 86: 81, 89: 81, 90: 81, 100: 87, 120: 87}
DEFAULT_SM = 80
MAX_THREADS = 1024
# What a target may state. Kernels are shaped by these numbers, so others could not be compiled.
_ALLOWED: dict[str, tuple[Container[int], str]] = {
    "threads": (range(1, MAX_THREADS + 1), f"a positive number up to {MAX_THREADS}"),
    "vector_bytes": ([2**n for n in range(2, 8)], "a power of two from 4 to 128"),
    "vector_registers": (range(8, 65), "a number from 8 to 64"),
    "cache_bytes": (range(1, 2**50 + 1), "a positive number up to 2^50"),
    "sm": ([0, *PTX_VERSIONS], f"one of {list(PTX_VERSIONS)}"),
}


@dataclass(frozen=True)
class Target:
    threads: int = 1
    vector_bytes: int = 32
    vector_registers: int = 16
    cache_bytes: int = 512 * 1024  # the largest cache that a core has to itself
    sm: int = 0  # a GPU's compute capability, such as 80; 0 for a CPU

    def __post_init__(self) -> None:
        for name, (values, description) in _ALLOWED.items():
            if not isinstance(value := getattr(self, name), int) or value not in values:
                raise hlo.HloError(f"{name} must be {description}, not {value!r}")

    @staticmethod
    def of(module: hlo.HloModuleOp) -> "Target":
        """The target that a module was planned for, or else this machine."""
        if module.target is None:
            return host()
        stated = dict(module.target.data)
        names = [field.name for field in fields(Target) if field.default or field.name in stated]
        for name in names:
            if not re.fullmatch(r"[0-9]{1,19}", stated.get(name, "")):
                raise hlo.HloError(f"the module's target needs a number for {name}")
        return Target(**{name: int(stated[name]) for name in names})

    def write(self, module: hlo.HloModuleOp) -> None:
        module.target = hlo.PairsAttr(tuple((key, str(n)) for key, n in asdict(self).items() if n))

    def lanes(self, element: hlo.Element) -> int:
        return max(1, self.vector_bytes // max(1, element.bytes))


def one_core(triple: str, features: Collection[str]) -> Target:
    """A core of the processor with this LLVM triple and these instruction sets."""
    if triple.startswith(("aarch64", "arm64")):
        return Target(1, 16, 32, 1024 * 1024)
    if "avx512f" in features:
        return Target(1, 64, 32, 1024 * 1024)
    return Target(1, 32 if "avx" in features else 16, 16, 512 * 1024)


@cache
def _host_core() -> Target:
    from llvmlite import binding

    binding.initialize_native_target()
    features = [name for name, is_there in binding.get_host_cpu_features().items() if is_there]
    return one_core(binding.get_process_triple(), features)


def host() -> Target:
    """This machine, with as many threads as the process may use CPUs."""
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return replace(_host_core(), threads=min(threads, MAX_THREADS))


def gpu(sm: int) -> Target:
    """Tiles run in turn and each kernel fills the GPU. No array outgrows the cache, so only a limit tiles."""
    return Target(threads=1, vector_bytes=16, cache_bytes=2**50, sm=sm)


def check_architecture(name: str) -> int:
    """The compute capability in a name such as sm_80."""
    known = {f"sm_{sm}": sm for sm in PTX_VERSIONS}
    if name not in known:
        raise hlo.HloError(f"unknown GPU architecture {name!r}; the architectures are: {', '.join(known)}")
    return known[name]
