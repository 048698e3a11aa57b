"""Processors other than this one, and LLVM's code generators for them."""

import re
import subprocess
import sys
from typing import Any

from llvmlite import binding

from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.lowering.machine import Processor, host_processor

# Kernels are written around fused multiply-add, which x86-64 has from version 3 on.
DEFAULT_CPUS = {"x86_64": "x86-64-v3", "aarch64": "generic"}

# llvmlite cannot list a named CPU's features, so they are read off the code that LLVM makes for it.
_PROBE = """
define <16 x float> @wide(<16 x float> %x) {
  %y = fadd <16 x float> %x, %x
  ret <16 x float> %y
}
define float @half(half %x) {
  %y = fpext half %x to float
  ret float %y
}
define <2 x i64> @narrow(<2 x i64> %x) {
  %y = call <2 x i64> @llvm.abs.v2i64(<2 x i64> %x, i1 false)
  ret <2 x i64> %y
}
"""
_EVIDENCE = {"avx": r"vaddps", "avx512f": r"%zmm", "avx512vl": r"vpabsq\s+%xmm", "f16c": r"vcvt[ps]h2"}
_ASSEMBLE = """
import sys
from llvmlite import binding
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple(sys.argv[1]).create_target_machine(sys.argv[2], codemodel="small")
print(machine.emit_assembly(binding.parse_assembly(sys.stdin.read())))
"""


def find_processor(triple: str | None, cpu: str | None) -> Processor:
    """With neither, this machine. With a triple alone, a CPU that most machines of that kind match."""
    host = host_processor()
    if triple is None and cpu in (None, "native"):
        return host
    triple = host.triple if triple is None else _checked_triple(triple)
    cpu = cpu or DEFAULT_CPUS.get(triple.partition("-")[0], "generic")
    # In a process of its own, because LLVM ends the one that names a CPU it cannot use.
    command = [sys.executable, "-P", "-c", _ASSEMBLE, triple, cpu]
    probe = subprocess.run(command, input=_PROBE, capture_output=True, text=True, errors="replace")
    if probe.returncode or "not a recognized processor" in probe.stderr or cpu == "help":
        raise HloError(
            f"LLVM has no 64-bit CPU {cpu!r} for {triple}; its names are such as x86-64-v3, znver3, "
            "skylake-avx512, cortex-a72 and neoverse-n1"
        )
    features = tuple(name for name, pattern in _EVIDENCE.items() if re.search(pattern, probe.stdout))
    return Processor(triple, cpu, features)


def _checked_triple(triple: str) -> str:
    """The triple with all four parts, which is how LLVM reads it."""
    found = re.fullmatch(r"(x86_64|aarch64|arm64)(?:-\w+)?-linux(?:-(gnu|musl))?", triple, re.ASCII)
    if found is None:
        raise HloError(f"unsupported triple {triple!r}: give x86_64-linux-gnu or aarch64-linux-gnu, or -musl")
    return f"{found[1].replace('arm64', 'aarch64')}-unknown-linux-{found[2] or 'gnu'}"


def linkable_machine(processor: Processor) -> Any:
    """LLVM's generator of position-independent code for a linker."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # A virtual machine may lack features that its CPU's name implies.
    features = binding.get_host_cpu_features().flatten() if processor == host_processor() else ""
    return binding.Target.from_triple(processor.triple).create_target_machine(
        processor.cpu, features, opt=2, reloc="pic", codemodel="small"
    )
