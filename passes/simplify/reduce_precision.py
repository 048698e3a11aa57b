"""Trying out a narrower float format, by rounding chosen values to it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import ml_dtypes
from xdsl.ir import Operation, SSAValue, Use

from xdsl_hlo.analysis.loops import sole_callers
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.loop_state import builder_after
from xdsl_hlo.passes.simplify.sweep import frozen_instructions

Location = Literal[
    "op-inputs", "op-outputs", "unfused-op-outputs", "fusion-inputs-by-content", "fusion-outputs-by-content"
]


@dataclass(frozen=True)
class ReducePrecisionInsertion(HloPass):
    """Inserts `reduce-precision` to show how a program would fare in a narrower float format.

    An instruction is chosen if its opcode is among `opcodes` and its name or its source op's name
    contains one of `names`; an empty list allows all. `location` says what is rounded:

    - `op-inputs`, `op-outputs`: the operands or the result of each chosen instruction;
    - `unfused-op-outputs`: its result, unless it is inside a fusion;
    - `fusion-inputs-by-content`, `fusion-outputs-by-content`: the operands or results of each fusion
      that holds a chosen instruction.

    A fusion's operands and results are rounded inside it. Scalar computations are left alone.
    """

    name = "hlo-reduce-precision-insertion"

    location: Location = "op-outputs"
    exponent_bits: int = 8
    mantissa_bits: int = 7
    opcodes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    def run(self, module: hlo.HloModuleOp) -> None:
        if self.exponent_bits < 1 or self.mantissa_bits < 0:
            raise hlo.HloError(f"{self.name}: needs exponent-bits >= 1 and mantissa-bits >= 0")
        for opcode in self.opcodes:
            if opcode not in hlo.OPCODES:
                raise hlo.HloError(f"{self.name}: unknown opcode '{opcode}'")
        callers = sole_callers(module)
        roles = [hlo.Role.SEQUENTIAL, *([hlo.Role.FUSION] if self.location.startswith("op-") else [])]
        places: list[tuple[hlo.Instruction, hlo.Instruction | None]] = []
        for computation in module.computations(*roles):
            frozen = frozen_instructions(computation, callers.get(computation))
            chosen = [op for op in computation.instructions if op not in frozen and self._chooses(op)]
            places += [place for op in chosen for place in self._places(op)]
        readers: dict[hlo.Instruction, set[hlo.Instruction | None]] = {}
        for value, reader in places:
            readers.setdefault(value, set()).add(reader)
        # xDSL copies all of an op's operands to change one, so each op's are changed together.
        changes: dict[Operation, dict[int, SSAValue]] = {}
        for value, chosen_readers in readers.items():
            for use, rounded in self._round(value, chosen_readers):
                changes.setdefault(use.operation, {})[use.index] = rounded
        for user, new in changes.items():
            user.operands = [new.get(index, old) for index, old in enumerate(user.operands)]

    def _chooses(self, op: hlo.Instruction) -> bool:
        if self.location.endswith("by-content"):
            return isinstance(op, hlo.FusionOp) and any(map(self._matches, op.body.instructions))
        return self._matches(op)

    def _matches(self, op: hlo.Instruction) -> bool:
        source = dict(op.metadata.data).get("op_name", "") if op.metadata else ""
        is_named = not self.names or any(part in op.id or part in source for part in self.names)
        return is_named and (not self.opcodes or op.opcode() in self.opcodes)

    def _places(self, op: hlo.Instruction) -> Iterator[tuple[hlo.Instruction, hlo.Instruction | None]]:
        """The values to round, each with the one reader that sees it rounded, or None for all."""
        if isinstance(op, hlo.FusionOp):
            values = op.body.parameters if "inputs" in self.location else op.outputs()
            yield from ((value, None) for value in values)
        elif "inputs" in self.location:
            yield from ((value, op) for value in op.inputs)
        else:
            yield op, None

    def _is_rounding(self, op: object) -> bool:
        bits = (
            (op.exponent_bits.data, op.mantissa_bits.data) if isinstance(op, hlo.ReducePrecisionOp) else None
        )
        return bits == (self.exponent_bits, self.mantissa_bits)

    def _round(
        self, value: hlo.Instruction, readers: Collection[hlo.Instruction | None]
    ) -> Iterator[tuple[Use, SSAValue]]:
        """Add the rounding, and give each use that is to read it."""
        shape = value.any_shape
        if not isinstance(shape, hlo.Shape) or shape.element.kind != "float" or self._is_rounding(value):
            return
        format = ml_dtypes.finfo(shape.element.dtype)
        if format.nexp <= self.exponent_bits and format.nmant <= self.mantissa_bits:
            return
        uses = [use for use in value.result.uses if None in readers or use.operation in readers]
        if uses := [use for use in uses if not self._is_rounding(use.operation)]:
            bits = {"exponent_bits": self.exponent_bits, "mantissa_bits": self.mantissa_bits}
            rounded = builder_after(value)(hlo.ReducePrecisionOp, value, name="reduce-precision", **bits)
            yield from ((use, rounded.result) for use in uses)
