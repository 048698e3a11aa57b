"""What every HLO instruction has: one result, a name, a shape rule, effects and a tile rule."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self, cast

from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef, opt_prop_def, prop_def, result_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from xdsl_hlo.dialects.attributes import (
    CalleeAttr,
    CalleesAttr,
    NumberAttr,
    PairsAttr,
    PlainAttr,
    SlotsAttr,
    TextAttr,
    TextsAttr,
)
from xdsl_hlo.dialects.errors import HloError, InvalidOpError
from xdsl_hlo.dialects.operands import Operands
from xdsl_hlo.dialects.shapes import TOKEN, AnyShape, Shape, shape_of, type_of

if TYPE_CHECKING:
    from xdsl_hlo.dialects.module import ComputationOp, HloModuleOp

# Properties that every instruction may have, and that do not change what it computes.
NOTES = frozenset({"name", "metadata", "layouts", "extras", "after", "slots", "scratch", "scratch_slot"})


class Axis(NamedTuple):
    """One way to run an op slice by slice.

    A slice of the result along `result` needs the matching slice of each operand along
    `operands[i]`, or all of the operand where that is None. Where `result` is None the op
    reduces the axis, and each slice adds to the whole result.
    """

    result: int | None
    operands: tuple[int | None, ...]


class Instruction(IRDLOperation):
    """An op with one result. Parameters are instructions too, so an op stands for its value."""

    result = result_def()

    label = prop_def(TextAttr, prop_name="name")
    # Where it came from: op_name, source_file, source_line and so on.
    metadata = opt_prop_def(PairsAttr)
    # What HLO text showed between the braces after each leaf's shape.
    layouts = opt_prop_def(TextsAttr)
    # Attributes of HLO text that mean nothing here, such as sharding, kept as written.
    extras = opt_prop_def(PairsAttr)
    # The names of its control predecessors.
    after = opt_prop_def(TextsAttr)
    # Where each leaf of the result is stored, once buffers are assigned.
    slots = opt_prop_def(SlotsAttr)
    # Bytes that it needs only while it runs, for all its threads, and where they are.
    scratch = opt_prop_def(NumberAttr)
    scratch_slot = opt_prop_def(SlotsAttr)

    # The operands do not determine the result's shape, so `make` has to be given it.
    NEEDS_SHAPE: ClassVar[bool] = False

    # xDSL's own are written in Python, and its hash is an address, whose low bits collide in large tables.
    __eq__, __hash__ = cast(Any, object.__eq__), object.__hash__
    if not TYPE_CHECKING:
        operands = Operation.operands.getter(Operands)

    @classmethod
    def make(
        cls,
        *inputs: Instruction,
        shape: AnyShape | None = None,
        name: str = "",
        body: ComputationOp | str | None = None,
        **values: Any,
    ) -> Self:
        """Build the op from plain Python values, and infer or check its shape."""
        if isinstance(body, str):  # a while names its body, where a fusion holds it
            values["body"], body = body, None
        op = cls.create(
            operands=[operand.results[0] for operand in inputs],
            result_types=[type_of(shape)] if shape else [],
            regions=[body.as_region()] if body else [],
        )
        op.set(name=name or cls.opcode(), **values)
        try:
            op.require(shape is not None or not cls.NEEDS_SHAPE, "needs a result shape")
            if shape is None:
                op.results = SSAValues([OpResult(type_of(op.inferred_shape()), op, 0)])
            else:
                op.check_shape()
        except HloError:
            op.drop_all_references()
            raise
        return op

    def copy(self, inputs: Iterable[Instruction], shape: AnyShape | None = None) -> Self:
        """The same op on other inputs, under the same name, unchecked."""
        return self.create(
            operands=[operand.results[0] for operand in inputs],
            result_types=[type_of(shape) if shape else self.results[0].type],
            properties=self.properties,
            regions=[region.clone() for region in self.regions],
        )

    def set(self, **values: Any) -> None:
        """Set properties from plain Python values. None removes one."""
        kinds = self.property_kinds()
        for key, value in values.items():
            if key not in kinds:
                raise InvalidOpError(f"{self.opcode()} has no attribute '{key}'", self)
            if value is None:
                self.properties.pop(key, None)
            else:
                self.properties[key] = kinds[key].new(
                    tuple(value) if isinstance(value, list | range) else value
                )

    @classmethod
    @cache
    def property_kinds(cls) -> dict[str, type[PlainAttr[Any]]]:
        definitions = cls.get_irdl_definition().properties
        return {key: cast(Any, definition.constr).attr for key, definition in definitions.items()}

    @classmethod
    def opcode(cls) -> str:
        """The op's name in HLO text."""
        return cls.name.removeprefix("hlo.").replace("_", "-")

    # The graph

    @property
    def id(self) -> str:
        """The instruction's name, which is unique in its computation."""
        return self.label.data

    @property
    def any_shape(self) -> AnyShape:
        (result,) = self.results  # faster than indexing, which xDSL does in Python
        return shape_of(result.type)

    @property
    def shape(self) -> Shape:
        """The result's shape, where it has to be an array."""
        (result,) = self.results
        shape = shape_of(result.type)
        if not isinstance(shape, Shape):
            raise HloError(f"%{self.id} is a tuple, {shape}, where an array is needed")
        return shape

    @property
    def inputs(self) -> list[Instruction]:
        operands: Any = self._operands
        return [operand.op for operand in operands]

    @property
    def users(self) -> list[Instruction]:
        """The instructions that read this one, once each. Being the root is not a use."""
        readers = dict.fromkeys(use.operation for use in self.results[0].uses)
        return [op for op in readers if isinstance(op, Instruction)]

    @property
    def computation(self) -> ComputationOp:
        return cast("ComputationOp", self.parent_op())

    @property
    def module(self) -> HloModuleOp:
        return self.computation.module

    @property
    def is_root(self) -> bool:
        return self.computation.root is self

    def callee_names(self) -> list[str]:
        names: list[str] = []
        for key in self.callee_keys():
            if (value := cast(Any, self.properties.get(key))) is not None:
                names += [value.data] if isinstance(value, CalleeAttr) else value.data
        return names

    @classmethod
    @cache
    def callee_keys(cls) -> list[str]:
        return [key for key, kind in cls.property_kinds().items() if kind in (CalleeAttr, CalleesAttr)]

    def callees(self) -> list[ComputationOp]:
        """The computations that it runs: those it names, or the one in its region."""
        if self.regions:
            return [cast("ComputationOp", self.regions[0].block.first_op)]
        return [self.module.lookup(name) for name in self.callee_names()]

    def meaning(self) -> tuple[tuple[str, Any], ...]:
        """The properties that decide what it computes, in a hashable form."""
        values = cast(dict[str, Any], self.properties)
        return tuple((key, values[key].data) for key in sorted(values) if key not in NOTES)

    def source(self) -> str:
        """The source op and line, as far as the metadata tells."""
        notes = dict(self.metadata.data) if self.metadata else {}
        line = f" ({notes['source_file']}:{notes.get('source_line', '?')})" if "source_file" in notes else ""
        return notes.get("op_name", "") + line

    # What each op states about itself

    def infer(self) -> AnyShape:
        """The shape rule: check operands and properties, and give the result's shape."""
        raise NotImplementedError

    def check_callees(self) -> None:
        """Check the signatures of the computations that it runs."""

    def has_own_effects(self) -> bool:
        """Whether the op itself, leaving its callees aside, does more than compute its result."""
        return False

    def in_place(self) -> dict[int, int]:
        """For each leaf of the result that is an operand updated in place, that operand's number."""
        return {}

    def axes(self) -> list[Axis]:
        """The tile rule."""
        return []

    def resized(self, axis: Axis, size: int) -> dict[str, Any]:
        """The properties that change where only `size` positions of an axis are computed."""
        return {}

    # Checking

    def fail(self, cause: str) -> NoReturn:
        raise InvalidOpError(f"{self.opcode()} %{self.id}: {cause}", self)

    def require(self, condition: object, cause: str) -> None:
        if not condition:
            self.fail(cause)

    @contextmanager
    def being_rewritten(self) -> Generator[None]:
        """What stands for an op may pass a limit that the op does not. The error then names the op."""
        try:
            yield
        except InvalidOpError:
            raise
        except HloError as error:
            self.fail(f"cannot be rewritten in simpler ops: {error}")

    def arrays(self) -> list[Shape]:
        """The operands' shapes, which must be arrays."""
        shapes = [shape_of(operand.type) for operand in self.operands]
        for number, shape in enumerate(shapes):
            if not isinstance(shape, Shape) or shape.element is TOKEN:
                self.fail(f"operand {number} is {shape}, not an array")
        return cast(list[Shape], shapes)

    def declared(self) -> Shape:
        """The result's shape as given, which must be an array."""
        shape = self.any_shape
        if not isinstance(shape, Shape) or shape.element is TOKEN:
            self.fail(f"the result is {shape}, not an array")
        return shape

    def require_dims(self, dims: Sequence[int], rank: int, what: str = "dimensions") -> None:
        if len(set(dims)) != len(dims) or not all(0 <= dim < rank for dim in dims):
            self.fail(f"{what} {list(dims)} must be distinct and within rank {rank}")

    def require_signature(
        self, callee: ComputationOp, parameters: Sequence[AnyShape], result: AnyShape
    ) -> None:
        found = [parameter.any_shape for parameter in callee.parameters]
        if found != list(parameters) or callee.root.any_shape != result:
            self.fail(
                f"@{callee.id} takes {found} to {callee.root.any_shape}, "
                f"but must take {list(parameters)} to {result}"
            )

    @classmethod
    @cache
    def _requirements(cls) -> tuple[int, bool, list[str]]:
        definition = cls.get_irdl_definition()
        fixed = sum(not isinstance(operand, VariadicDef) for _, operand in definition.operands)
        needed = [key for key, kind in definition.properties.items() if not isinstance(kind, OptionalDef)]
        return fixed, fixed < len(definition.operands), needed

    def inferred_shape(self) -> AnyShape:
        fixed, variadic, needed = self._requirements()
        count = len(self.operands)
        if count < fixed or (count > fixed and not variadic):
            self.fail(f"takes {'at least ' * variadic}{fixed} operands, not {count}")
        for key in needed:
            if key not in self.properties:
                self.fail(f"needs the attribute '{key}'")
        return self.infer()

    def check_shape(self) -> None:
        if (inferred := self.inferred_shape()) != self.any_shape:
            self.fail(f"the result is declared as {self.any_shape}, but its operands give {inferred}")

    def verify_(self) -> None:
        self.require(all(isinstance(x.owner, Instruction) for x in self.operands), "reads a foreign value")
        try:
            self.check_shape()
        except InvalidOpError:
            raise
        except HloError as error:
            self.fail(str(error))

    # Syntax: %r = hlo.op "name"(%a, %b) key = value, ... : type {region}

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_string_literal(self.id)
        printer.print_operands(self.operands)
        print_properties(printer, self, self.property_kinds())
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.results[0].type)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = TextAttr(TextAttr.parse_bare(parser))
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_operand(parser))
        properties = parse_properties(parser, cls.property_kinds())
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        regions: list[Region] = [parser.parse_region() for _ in cls.get_irdl_definition().regions]
        return cls.create(
            operands=operands,
            result_types=[type],
            properties={"name": name, **properties},
            attributes=attributes,
            regions=regions,
        )


def _parse_operand(parser: Parser) -> SSAValue:
    """The syntax leaves operands' types out, so they have to be defined already."""
    operand = parser.parse_unresolved_operand()
    if not (known := parser.ssa_values.get(operand.operand_name)):
        parser.raise_error(f"%{operand.operand_name} is not defined before this line", operand.span)
    return parser.resolve_operand(operand, known[0].type)


def print_properties(printer: Printer, op: IRDLOperation, kinds: dict[str, type[PlainAttr[Any]]]) -> None:
    """Print `key = value, ...` for those of `kinds` that differ from their defaults."""
    definitions = op.get_irdl_definition().properties
    separator = " "
    for key in kinds:
        value = op.properties.get(key)
        if key != "name" and isinstance(value, PlainAttr) and value != definitions[key].default_value:
            printer.print_string(f"{separator}{key} = ")
            value.print_bare(printer)
            separator = ", "


def parse_properties(parser: Parser, kinds: dict[str, type[PlainAttr[Any]]]) -> dict[str, Attribute]:
    properties: dict[str, Attribute] = {}
    key = parser.parse_optional_identifier()
    while key is not None:
        if key not in kinds:
            parser.raise_error(f"unknown attribute '{key}'")
        parser.parse_punctuation("=")
        properties[key] = kinds[key].new(kinds[key].parse_bare(parser))
        key = parser.parse_identifier() if parser.parse_optional_punctuation(",") else None
    return properties
