"""What machine an LLVM module is for. One that names no triple is for this very machine."""

from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding, ir


class Processor(NamedTuple):
    triple: str
    cpu: str
    features: tuple[str, ...]  # the optional instruction sets that it is known to have


@cache
def host_processor() -> Processor:
    binding.initialize_native_target()
    features = sorted(name for name, is_there in binding.get_host_cpu_features().items() if is_there)
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), tuple(features))


class ModuleFor(ir.Module):
    """An LLVM module for a given processor."""

    def __init__(self, processor: Processor):
        super().__init__()
        self.triple, self.features = processor.triple, processor.features


def _is_for_host(module: Any) -> bool:
    return module.triple.startswith("unknown")


def triple(module: Any) -> str:
    return binding.get_process_triple() if _is_for_host(module) else module.triple


def architecture(module: Any) -> str:
    """The first part of the triple: x86_64, aarch64, nvptx64 and so on."""
    return triple(module).partition("-")[0].replace("arm64", "aarch64")


def has_feature(module: Any, name: str) -> bool:
    """Whether an optional instruction set is known to be there."""
    if isinstance(module, ModuleFor):
        return name in module.features
    return _is_for_host(module) and name in host_processor().features
