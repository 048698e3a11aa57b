"""Modules and computations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, ClassVar, Self, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, Region
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator, Pure, SymbolOpInterface

from xdsl_hlo.dialects.attributes import (
    AliasesAttr,
    CalleeAttr,
    NumberAttr,
    PairsAttr,
    PlainAttr,
    ScheduleAttr,
    TextAttr,
)
from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.dialects.instruction import Instruction, parse_properties, print_properties
from xdsl_hlo.dialects.names import Names
from xdsl_hlo.dialects.values import ParameterOp


class Role(Enum):
    """How a computation runs."""

    SEQUENTIAL = "instruction by instruction, with a schedule and buffers"
    FUSION = "as one kernel"
    SCALAR = "on single elements, inside the kernel of a reduce, sort, scatter or map"


@irdl_op_definition
class ReturnOp(IRDLOperation):
    """Names the root of a computation."""

    name = "hlo.return"
    root = operand_def()
    traits = traits_def(IsTerminator(), Pure())
    assembly_format = "$root attr-dict `:` type($root)"


@irdl_op_definition
class ComputationOp(IRDLOperation):
    """A list of instructions with a root. It stands in a module, or in the region of its only caller."""

    name = "hlo.computation"
    sym_name = prop_def(StringAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), Pure(), SymbolOpInterface())

    __eq__, __hash__ = cast(Any, object.__eq__), object.__hash__  # as for instructions

    @classmethod
    def make(
        cls, name: str, instructions: Iterable[Instruction] = (), root: Instruction | None = None
    ) -> Self:
        op = cls.create(properties={"sym_name": StringAttr(name)}, regions=[Region(Block(instructions))])
        if root is not None:
            op.root = root
        return op

    @property
    def id(self) -> str:
        return self.sym_name.data

    @property
    def block(self) -> Block:
        return self.regions[0].block

    @property
    def instructions(self) -> list[Instruction]:
        """A snapshot, in block order: operands come before their users."""
        found: list[Any] = []
        op = self.block.first_op
        while op is not None and type(op) is not ReturnOp:
            found.append(op)
            op = op.next_op
        return found

    @property
    def parameters(self) -> list[ParameterOp]:
        return sorted([x for x in self.instructions if type(x) is ParameterOp], key=lambda x: x.number.data)

    @property
    def root(self) -> Instruction:
        return cast(Any, self.block.last_op).operands[0].op

    @root.setter
    def root(self, instruction: Instruction) -> None:
        if isinstance(last := self.block.last_op, ReturnOp):
            last.operands = [instruction.result]
        else:
            self.block.add_op(ReturnOp.create(operands=[instruction.result]))

    @property
    def module(self) -> HloModuleOp:
        op = self.parent_op()
        while op is not None and not isinstance(op, HloModuleOp):
            op = op.parent_op()
        if op is None:
            raise HloError(f"@{self.id} is not inside an hlo.module")
        return op

    def as_region(self) -> Region:
        return Region(Block([self]))

    def reorder(self, instructions: Sequence[Instruction]) -> None:
        """Put the block's instructions in this order."""
        block, end = self.block, cast(Operation, self.block.last_op)
        if instructions != self.instructions:
            for op in instructions:
                block.insert_op_before(block.detach_op(op), end)

    def control_edges(self) -> list[tuple[Instruction, Instruction]]:
        """The (earlier, later) pairs that control dependencies ask for."""
        instructions = self.instructions
        if not any("after" in op.properties for op in instructions):
            return []
        by_name = {op.id: op for op in instructions}
        return [(by_name[name], op) for op in instructions if op.after for name in op.after.data]

    def pinned(self) -> set[Instruction]:
        """The instructions with control edges, which rewrites must not merge or remove."""
        return {op for edge in self.control_edges() for op in edge}

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.id)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        for op in self.block.ops:
            if isinstance(op, Instruction) and op.result.is_valid_name(op.id):
                op.result.name_hint = op.id
        printer.print_region(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name()
        attributes = parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            properties={"sym_name": name},
            attributes=attributes.data if attributes else {},
            regions=[parser.parse_region()],
        )


@irdl_op_definition
class HloModuleOp(IRDLOperation):
    """A program: computations, the one that is its entry, and optionally a schedule."""

    name = "hlo.module"
    sym_name = prop_def(StringAttr)
    entry_name = prop_def(CalleeAttr, prop_name="entry")
    aliases = opt_prop_def(AliasesAttr)
    # Header attributes and stack-frame tables of HLO text, kept as written.
    extras = opt_prop_def(PairsAttr)
    tables = opt_prop_def(TextAttr)
    # What the kernels were planned for, and the size of the arena once buffers are assigned.
    target = opt_prop_def(PairsAttr)
    arena_bytes = opt_prop_def(NumberAttr)
    schedule = opt_prop_def(ScheduleAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    PROPERTIES: ClassVar[dict[str, type[PlainAttr[Any]]]] = {
        "entry": CalleeAttr,
        "aliases": AliasesAttr,
        "extras": PairsAttr,
        "tables": TextAttr,
        "target": PairsAttr,
        "arena_bytes": NumberAttr,
        "schedule": ScheduleAttr,
    }

    @classmethod
    def make(cls, name: str, computations: Iterable[ComputationOp] = (), entry: str = "main") -> Self:
        properties = {"sym_name": StringAttr(name), "entry": CalleeAttr(entry)}
        return cls.create(properties=properties, regions=[Region(Block(computations))])

    @property
    def id(self) -> str:
        return self.sym_name.data

    @property
    def entry(self) -> ComputationOp:
        return self.lookup(self.entry_name.data)

    @property
    def top_level(self) -> list[ComputationOp]:
        """The computations that are called by name."""
        return cast(list[ComputationOp], list(self.body.block.ops))

    @property
    def _by_name(self) -> dict[str, ComputationOp]:
        return vars(self).setdefault("known_computations", {})

    def lookup(self, name: str) -> ComputationOp:
        """Find a computation without the scan that xDSL's symbol tables make each time."""
        found = self._by_name.get(name)
        if found is None or found.parent is not self.body.block or found.id != name:
            self._by_name.clear()
            self._by_name.update({computation.id: computation for computation in self.top_level})
            if (found := self._by_name.get(name)) is None:
                raise HloError(f"there is no computation @{name}")
        return found

    def add(self, computation: ComputationOp) -> ComputationOp:
        self.body.block.insert_op_before(computation, self.entry)
        self._by_name[computation.id] = computation
        return computation

    def all_computations(self) -> Iterator[ComputationOp]:
        """Every computation, called or not, in regions too."""
        pending = self.top_level[::-1]
        while pending:
            computation = pending.pop()
            yield computation
            pending += [op.callees()[0] for op in reversed(computation.instructions) if op.regions]

    def computations(self, *roles: Role) -> list[ComputationOp]:
        """The computations that the entry reaches in one of these roles (default: any), callees first."""
        found: dict[ComputationOp, None] = {}
        seen: set[tuple[ComputationOp, Role]] = set()
        stack = [(self.entry, Role.SEQUENTIAL, False)]
        while stack:
            computation, role, finished = stack.pop()
            if finished and (role in roles or not roles):
                found[computation] = None
            elif not finished and (computation, role) not in seen:
                seen.add((computation, role))
                stack.append((computation, role, True))
                # What a fusion or a scalar computation calls is never sequential.
                if role is Role.SEQUENTIAL or roles != (Role.SEQUENTIAL,):
                    stack += [(*call, False) for call in _calls(computation, role)][::-1]
        return list(found)

    @property
    def names(self) -> Names:
        """The source of fresh names for instructions and computations."""
        if "known_names" not in vars(self):
            named = [item for c in self.all_computations() for item in (c, *c.instructions)]
            vars(self)["known_names"] = Names(item.id for item in named)
        return vars(self)["known_names"]

    def become(self, other: HloModuleOp) -> None:
        """Take over the computations and the properties of another module, which is left empty."""
        self.detach_region(self.body)
        self.add_region(other.detach_region(other.body))
        self.properties = other.properties
        self.forget_names()

    def forget_names(self) -> None:
        """Have `names` read the module again, since others may have changed it."""
        vars(self).pop("known_names", None)

    def verify_(self) -> None:
        from xdsl_hlo.dialects.verify import verify_module

        verify_module(self)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.id)
        print_properties(printer, self, self.PROPERTIES)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name()
        properties = parse_properties(parser, cls.PROPERTIES)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            properties={"sym_name": name, **properties},
            attributes=attributes.data if attributes else {},
            regions=[parser.parse_region()],
        )


def _calls(computation: ComputationOp, role: Role) -> Iterator[tuple[ComputationOp, Role]]:
    for op in computation.instructions:
        if op.regions or op.callee_keys():
            asked = getattr(op, "CALLEE_ROLE", Role.SCALAR)
            for callee in op.callees():
                yield callee, role if asked is Role.SEQUENTIAL or role is Role.SCALAR else asked


def hlo_modules(op: Operation) -> list[HloModuleOp]:
    """The `hlo.module`s in some IR, which may be another compiler's."""
    if isinstance(op, HloModuleOp):
        return [op]
    blocks = [block for region in op.regions for block in region.blocks]
    return [module for block in blocks for inner in block.ops for module in hlo_modules(inner)]


def only_module(op: Operation) -> HloModuleOp:
    modules = hlo_modules(op)
    if len(modules) != 1:
        raise HloError(f"expected one HLO module, found {len(modules)}")
    return modules[0]
