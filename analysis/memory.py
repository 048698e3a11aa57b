"""How much memory a call takes."""

import re
from dataclasses import dataclass
from fractions import Fraction

from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves

_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _UNITS |= {_prefix: 1024**_power, _prefix + "ib": 1024**_power, _prefix + "b": 1000**_power}


@dataclass(frozen=True)
class Memory:
    """The peak is the sum of the others, less the outputs that reuse an argument."""

    argument_bytes: int
    constant_bytes: int
    output_bytes: int
    temp_bytes: int
    peak_bytes: int

    def describe(self) -> str:
        parts = self.peak_bytes, self.argument_bytes, self.constant_bytes, self.output_bytes, self.temp_bytes
        template = "peak memory {}: arguments {}, constants {}, outputs {}, temporaries {}"
        return template.format(*map(format_bytes, parts))


def memory_with(module: hlo.HloModuleOp, temp_bytes: int) -> Memory:
    """Arguments, constants and outputs are there for the whole call. Equal constants count once."""
    entry = module.entry
    arguments = sum(parameter.any_shape.bytes for parameter in entry.parameters)
    literals = {
        op.value.data if op.value else op: op.shape.bytes
        for computation in module.computations()
        for op in computation.block.ops
        if type(op) is hlo.ConstantOp
    }
    constants, result = sum(literals.values()), entry.root.any_shape
    shared = sum(result.leaves[leaf].bytes for leaf in aliased_leaves(module))
    peak = arguments + constants + result.bytes + temp_bytes - shared
    return Memory(arguments, constants, result.bytes, temp_bytes, peak)


def memory_of(module: hlo.HloModuleOp) -> Memory:
    """The memory of a module whose buffers are assigned."""
    if module.arena_bytes is None:
        raise hlo.HloError(f"module @{module.id} has no buffers; run hlo-assign-buffers first")
    return memory_with(module, module.arena_bytes.data)


def parse_bytes(size: object) -> int:
    """A number of bytes, or text such as 40MiB or 1.5GB. K, M, G and T alone are powers of 1024."""
    text = str(int(size)) if isinstance(size, float) and size.is_integer() else str(size)
    found = re.fullmatch(r"\s*([0-9]{1,30}(?:\.[0-9]{1,30})?)\s*([a-zA-Z]*)\s*", text)
    if found is None or found[2].lower() not in _UNITS or ("." in found[1] and not found[2]):
        raise hlo.HloError(
            f"{size!r} is not a memory size: give bytes, or a number and a unit such as 40MiB, 1.5GB or 14K"
        )
    return int(Fraction(found[1]) * _UNITS[found[2].lower()])


def format_bytes(size: int) -> str:
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        if size >= (scale := _UNITS[unit.lower()]):
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
