"""Any of the three input formats, told apart by content."""

import re

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.formats.dialect_parser import parse_dialect
from xdsl_hlo.formats.hlo_parser import parse_hlo
from xdsl_hlo.formats.scanner import SKIP
from xdsl_hlo.formats.stablehlo import stablehlo_to_hlo

MAX_TEXT_BYTES = 2**31

_MLIR = re.compile(rf"""{SKIP}(?:["#!]|(?:builtin\.)?module\b(?![.\-])|\w++\.[a-z_]++\s++[@a-z])""")
_OUR_DIALECT = re.compile(r"""hlo\.module(?<![\w.]hlo\.module)(?:"\s*\(|\s+@)""")
_STABLEHLO = re.compile(r"\b(?:stable|[cmv])hlo\.")


def read(
    text: str | bytes, source: str = "<text>", context: Context | None = None, verify: bool = True
) -> ModuleOp:
    """Read HLO text, StableHLO text or the hlo dialect. Errors read `source:line:column: cause`.

    `context` and `verify` matter only to the dialect. Unverified, it can have a stale schedule.
    """
    check_size(len(text), source)
    text = _clean(text)
    if not _MLIR.match(text):
        return ModuleOp(list(parse_hlo(text, source)))
    if _OUR_DIALECT.search(text) or not _STABLEHLO.search(text):
        return parse_dialect(text, source, context, verify)
    return ModuleOp(list(parse_hlo(stablehlo_to_hlo(text, source), f"{source} (as HLO)")))


def check_size(size: int, source: str) -> None:
    """The commands ask this of a file before they load it."""
    if size > MAX_TEXT_BYTES:
        raise HloError(f"{source}:1:1: the text is over the limit of 2 GiB")


def _clean(text: str | bytes) -> str:
    """The same text, however an editor saved it."""
    if isinstance(text, str):
        text = text.encode(errors="replace")
    encoding = "utf-16" if text.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return text.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
