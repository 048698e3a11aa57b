"""The dialect's attributes. Each holds a plain Python value as `.data`."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xdsl_hlo.dialects.errors import InvalidOpError
from xdsl_hlo.dialects.shapes import ELEMENTS, TOKEN, Dims, Element

T = TypeVar("T")


def _print_plain(printer: Printer, value: Any) -> None:
    if isinstance(value, tuple):
        with printer.in_square_brackets():
            printer.print_list(value, lambda item: _print_plain(printer, item))
    elif isinstance(value, str):
        printer.print_string_literal(value)
    else:
        printer.print_string(str(value).lower())


def _parse_plain(parser: AttrParser, form: Any) -> Any:
    if isinstance(form, list):
        square = parser.Delimiter.SQUARE
        return tuple(parser.parse_comma_separated_list(square, lambda: _parse_plain(parser, form[0])))
    if isinstance(form, tuple):
        items = []
        with parser.in_square_brackets():
            for part in form:
                if items:
                    parser.parse_punctuation(",")
                items.append(_parse_plain(parser, part))
        return tuple(items)
    if form is bool:
        return parser.parse_boolean()
    if form is int:
        return parser.parse_integer(allow_boolean=False)
    # A string with escapes beyond ASCII reaches the parser as bytes.
    text = parser.parse_optional_str_literal()
    return parser.parse_bytes_literal().decode(errors="replace") if text is None else text


class PlainAttr(Data[T]):
    """Numbers, flags and strings in nested lists.

    FORM is `int`, `bool` or `str`; `[form]` for a list; or a tuple of forms for a record.
    Inside an op's own syntax the value is bare, without the attribute's name.
    """

    FORM: ClassVar[Any]

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> T:
        return _parse_plain(parser, cls.FORM)

    def print_bare(self, printer: Printer) -> None:
        _print_plain(printer, self.data)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with parser.in_angle_brackets():
            return cls.parse_bare(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            self.print_bare(printer)


@irdl_attr_definition
class NumberAttr(PlainAttr[int]):
    name = "hlo.number"
    FORM: ClassVar[Any] = int


@irdl_attr_definition
class FlagAttr(PlainAttr[bool]):
    name = "hlo.flag"
    FORM: ClassVar[Any] = bool


@irdl_attr_definition
class TextAttr(PlainAttr[str]):
    name = "hlo.text"
    FORM: ClassVar[Any] = str


@irdl_attr_definition
class DimsAttr(PlainAttr[Dims]):
    name = "hlo.dims"
    FORM: ClassVar[Any] = [int]


@irdl_attr_definition
class GroupsAttr(PlainAttr[tuple[Dims, ...]]):
    """Groups or pairs of the ids of replicas or partitions."""

    name = "hlo.groups"
    FORM: ClassVar[Any] = [[int]]


@irdl_attr_definition
class TextsAttr(PlainAttr[tuple[str, ...]]):
    name = "hlo.texts"
    FORM: ClassVar[Any] = [str]


@irdl_attr_definition
class PairsAttr(PlainAttr[tuple[tuple[str, str], ...]]):
    """Keys and values, in order."""

    name = "hlo.pairs"
    FORM: ClassVar[Any] = [(str, str)]


@irdl_attr_definition
class TriplesAttr(PlainAttr[tuple[tuple[int, int, int], ...]]):
    """Per dimension: a slice's (start, limit, stride), or a padding's (low, high, interior)."""

    name = "hlo.triples"
    FORM: ClassVar[Any] = [(int, int, int)]


@irdl_attr_definition
class CalleeAttr(PlainAttr[str]):
    """The name of a computation of the same module."""

    name = "hlo.callee"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> str:
        return parser.parse_symbol_name().data

    def print_bare(self, printer: Printer) -> None:
        printer.print_symbol_name(self.data)


@irdl_attr_definition
class CalleesAttr(PlainAttr[tuple[str, ...]]):
    name = "hlo.callees"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[str, ...]:
        square = parser.Delimiter.SQUARE
        return tuple(parser.parse_comma_separated_list(square, lambda: parser.parse_symbol_name().data))

    def print_bare(self, printer: Printer) -> None:
        with printer.in_square_brackets():
            printer.print_list(self.data, printer.print_symbol_name)


class WindowDim(NamedTuple):
    size: int
    stride: int = 1
    pad_low: int = 0
    pad_high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversed: bool = False

    def positions(self, length: int) -> int:
        """How many times the window fits along a dimension of this length."""
        padded = max(0, (length - 1) * self.base_dilation + 1) + self.pad_low + self.pad_high
        reach = max(0, (self.size - 1) * self.window_dilation + 1)
        return 0 if reach > padded else (padded - reach) // self.stride + 1

    @property
    def is_trivial(self) -> bool:
        return self[:4] == (1, 1, 0, 0) and self.base_dilation == 1


@irdl_attr_definition
class WindowAttr(PlainAttr[tuple[WindowDim, ...]]):
    """Printed as `[<size 3, pad_low 1>, ...]`, without the fields that have their default."""

    name = "hlo.window"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[WindowDim, ...]:
        def field() -> tuple[str, Any]:
            name = parser.parse_keyword_in(WindowDim._fields)
            return name, _parse_plain(parser, bool if name == "reversed" else int)

        def dim() -> WindowDim:
            fields = parser.parse_comma_separated_list(parser.Delimiter.ANGLE, field)
            return WindowDim(1)._replace(**dict(fields))

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, dim))

    def print_bare(self, printer: Printer) -> None:
        def dim(window: WindowDim) -> str:
            fields = [(k, v) for k, v in window._asdict().items() if v != WindowDim._field_defaults.get(k)]
            return "<" + ", ".join(f"{k} {v}".lower() for k, v in fields) + ">"

        printer.print_string("[" + ", ".join(map(dim, self.data)) + "]")


@irdl_attr_definition
class SlotsAttr(PlainAttr[tuple[tuple[str, int], ...]]):
    """Where buffers are: a space and a number each. docs/architecture.md lists the spaces."""

    name = "hlo.slots"
    FORM: ClassVar[Any] = [(str, int)]


@irdl_attr_definition
class AliasesAttr(PlainAttr[tuple[tuple[Dims, int, Dims, bool], ...]]):
    """Outputs that reuse a parameter: (output index, parameter, index in it, must alias)."""

    name = "hlo.aliases"
    FORM: ClassVar[Any] = [([int], int, [int], bool)]


@irdl_attr_definition
class ScheduleAttr(PlainAttr[tuple[tuple[str, tuple[str, ...]], ...]]):
    """For each sequential computation, its instructions' names in the order in which they run."""

    name = "hlo.schedule"
    FORM: ClassVar[Any] = [(str, [str])]


class Literal(NamedTuple):
    """A constant's elements, row-major, exactly as NumPy stores them."""

    element: Element
    bytes: bytes


@irdl_attr_definition
class LiteralAttr(PlainAttr[Literal]):
    """Printed as `f32 [1.0, -inf]`, or as one hexadecimal string when long.

    xDSL's own dense attribute does not bring infinities, NaNs and signed zeros back from text.
    """

    name = "hlo.literal"
    LONG_BYTES: ClassVar[int] = 1024

    def print_bare(self, printer: Printer) -> None:
        element, data = self.data
        if len(data) > self.LONG_BYTES:
            printer.print_string(f'{element.name} "{data.hex()}"')
        else:
            numbers = (_spell(x, element.real) for x in np.frombuffer(data, element.real.dtype))
            printer.print_string(f"{element.name} [{', '.join(numbers)}]")

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Literal:
        element = ELEMENTS[parser.parse_keyword_in([name for name in ELEMENTS if name != TOKEN.name])]
        try:
            if (digits := parser.parse_optional_str_literal()) is not None:
                return Literal(element, bytes.fromhex(digits))
            square = parser.Delimiter.SQUARE
            numbers = parser.parse_comma_separated_list(square, lambda: _parse_number(parser, element.real))
            return Literal(element, b"".join(numbers))
        except (ValueError, OverflowError) as error:
            parser.raise_error(f"bad {element} constant: {error}")

    def verify(self) -> None:
        element, data = self.data
        if element.bits < 8 and np.frombuffer(data, np.uint8).max(initial=0) >> element.bits:
            raise InvalidOpError(f"a constant has bytes that are not {element} values")


def _spell(number: Any, element: Element) -> str:
    """The shortest text that `_parse_number` reads back to the same bits."""
    if element.kind != "float":
        return str(number).lower()
    short = number if element.bits == 32 else float(number)
    text = str(short) if "e" not in str(short) else np.format_float_scientific(short, trim="0")
    if np.array(float(text)).astype(element.dtype).tobytes() == number.tobytes() and text != "nan":
        return text
    return f"bits {int.from_bytes(number.tobytes(), 'little'):#x}"


def _parse_number(parser: AttrParser, element: Element) -> bytes:
    if element.kind != "float":
        return np.array(parser.parse_integer(), element.dtype).tobytes()
    if parser.parse_optional_keyword("bits"):
        return parser.parse_integer().to_bytes(element.bytes, "little")
    sign = -1.0 if parser.parse_optional_punctuation("-") else 1.0
    size = np.inf if parser.parse_optional_keyword("inf") else float(parser.parse_number())
    with np.errstate(over="ignore"):
        return np.array(sign * size).astype(element.dtype).tobytes()
