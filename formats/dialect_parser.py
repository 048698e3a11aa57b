"""The dialect's own text, through xDSL's parser, with every error at a line and a column."""

import re
from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import AnyFloat, ModuleOp
from xdsl.ir import Operation, TypeAttribute
from xdsl.parser import AttrParser, Parser
from xdsl.utils.exceptions import ParseError

from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.scanner import place

# xDSL's lexer takes exponential time to refuse a malformed string, so those are found first.
_UP_TO_BAD_STRING = re.compile(
    r"""(?:[^"/]++|//[^\n]*+|/|"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+")*+(?=")"""
)

# A tensor type, or a tuple of them, in which no alias or comment can stand.
_TENSOR = r"tensor<(?:\w++|\w++<\w++>)>"
_PLAIN_TYPE = re.compile(f"{_TENSOR}|tuple<{_TENSOR}(?:, {_TENSOR})*+>")


class _DenseElement(AttrParser._TensorLiteralElement):
    def to_type(self, parser: AttrParser, type: Any) -> Any:
        """A float in hexadecimal is its bits. xDSL would read dense<0xFF800000> as 4.29e9, not -inf."""
        if isinstance(type, AnyFloat) and isinstance(self.value, int) and self.span.text[:2] in ("0x", "0X"):
            return next(type.iter_unpack(self.value.to_bytes(type.compile_time_size, "little")))
        return super().to_type(parser, type)


class _LocatingParser(Parser):
    _TensorLiteralElement = _DenseElement

    def __init__(self, context: Context, text: str, source: str):
        self.offsets: dict[Operation | None, int] = {}
        self._types: dict[str, TypeAttribute | None] = {}
        super().__init__(context, text, source)

    def parse_optional_type(self) -> TypeAttribute | None:
        """A module repeats a few types, and reading each anew would take half of the time."""
        if not (found := _PLAIN_TYPE.match(self.lexer.input.content, self.pos)):
            return super().parse_optional_type()
        if found[0] in self._types:
            self._resume_from(found.end())
        else:
            self._types[found[0]] = super().parse_optional_type()
        return self._types[found[0]]

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        self.offsets[op] = start
        return op


def _full_context() -> Context:
    """An hlo.module may stand inside another compiler's IR."""
    context = Context()
    for name, load in get_all_dialects().items():
        context.register_dialect(name, load)
    context.load_dialect(hlo.HLO)
    return context


def parse_dialect(text: str, source: str, context: Context | None, verify: bool) -> ModuleOp:
    def fail(position: int, cause: str) -> NoReturn:
        raise hlo.HloError(f"{place(text, source, position)}: {cause}") from None

    if found := _UP_TO_BAD_STRING.match(text):
        fail(found.end(), "this string has a bad escape, or does not end on its line")
    # On malformed input xDSL raises much besides its own errors, from ValueError to AssertionError.
    parser = None
    try:
        parser = _LocatingParser(context or _full_context(), text, source)
        module = parser.parse_module()
    except ParseError as error:
        fail(error.span.start, error.msg.strip())
    except RecursionError:
        fail(parser.pos if parser else 0, "nested too deeply")
    except Exception as error:
        fail(parser.pos if parser else 0, _describe(error))
    for op in module.walk(region_first=True) if verify else ():
        try:
            op.verify(verify_nested_ops=False)
        except Exception as error:
            fail(parser.offsets.get(getattr(error, "op", None), parser.offsets.get(op, 0)), _describe(error))
    return module


def _describe(error: BaseException) -> str:
    return str(error).strip() or f"malformed input ({type(error).__name__})"
