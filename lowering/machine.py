"""What machine an LLVM module is for. One that names no triple is for this very machine."""

from functools import cache
from typing import Any

from llvmlite import binding


def _is_for_host(module: Any) -> bool:
    return module.triple.startswith("unknown")


def architecture(module: Any) -> str:
    """The first part of the triple: x86_64, aarch64, nvptx64 and so on."""
    triple = binding.get_process_triple() if _is_for_host(module) else module.triple
    return triple.partition("-")[0].replace("arm64", "aarch64")


@cache
def _host_features() -> dict[str, bool]:
    binding.initialize_native_target()
    return dict(binding.get_host_cpu_features())


def has_feature(module: Any, name: str) -> bool:
    """Whether an optional instruction set is known to be there."""
    return _is_for_host(module) and _host_features().get(name, False)
