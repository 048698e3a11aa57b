"""A cursor over HLO text.

What counts as a token depends on its place (`3x3`, `0_1x-1_2`, bare JSON), so there is no token
stream: the parser asks for the pattern that it expects next.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from xdsl_hlo.dialects.errors import HloError

MAX_NESTING = 64

COMMENT = r"//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+\*/"
SKIP = rf"\s*+(?:(?:{COMMENT})\s*+)*+"
STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
NAME = r"[A-Za-z_][\w.\-]*+"


def token(pattern: str) -> re.Pattern[str]:
    """A pattern that also passes over the spaces and comments after it."""
    return re.compile(f"(?:{pattern}){SKIP}", re.ASCII | re.DOTALL)


_NOTHING = token("")
_NAME = token(f"%?({NAME})")
_COMMENTS = re.compile(rf"{COMMENT}|(/\*.*)", re.DOTALL)
_WORD = re.compile(rf"""(?:[^\s,(){{}}\[\]"'/]++|{STRING})++""", re.DOTALL)
_BETWEEN_BRACKETS = re.compile(rf"""(?:[^(){{}}\[\]"'/]++|{STRING}|{COMMENT}|/(?!\*))*+""", re.DOTALL)
_SPACED_BRACE = re.compile(r"(?<=[\])]) +(?=\{)")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}


def place(text: str, source: str, position: int) -> str:
    line_start = text.rfind("\n", 0, position) + 1
    line = text.count("\n", 0, line_start) + 1
    return f"{source}:{line}:{position - line_start + 1}"


def without_comments(text: str) -> str:
    """For text that holds no strings. A comment that never ends stays."""
    return _COMMENTS.sub(lambda found: found[1] or " ", text) if "/" in text else text


def unquote(text: str) -> str:
    """The content of a string with C's escapes. Any other text is its own content."""
    if text[:1] not in ("'", '"'):
        return text
    if "\\" not in text:
        return text[1:-1]
    return _ESCAPE.sub(_unescape, text[1:-1].encode()).decode(errors="replace")


_ESCAPE = re.compile(rb"\\(?:([0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|[abfnrtv])|(.))", re.DOTALL)
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f\x7f"\\]')


def _unescape(found: re.Match[bytes]) -> bytes:
    return codecs.decode(found[0], "unicode_escape").encode("latin-1") if found[1] else found[2]


def quote(content: str) -> str:
    def escape(found: re.Match[str]) -> str:
        return "\\" + (found[0] if found[0] in '"\\' else f"{ord(found[0]):03o}")

    return f'"{_NEEDS_ESCAPE.sub(escape, content)}"'


class Scanner:
    """`position` is always at the start of a token, or at the end."""

    def __init__(self, text: str, source: str):
        self.text = text
        self.source = source
        self.position = 0
        self._depth = 0
        self.move_to(0)

    def fail(self, cause: str, position: int | None = None) -> NoReturn:
        where = place(self.text, self.source, self.position if position is None else position)
        raise HloError(f"{where}: {cause}") from None

    def expected(self, what: str) -> NoReturn:
        ahead = self.text[self.position : self.position + 20].split()
        self.fail(f"expected {what}, found {repr(ahead[0]) if ahead else 'the end of the text'}")

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def move_to(self, position: int) -> None:
        self.position = position
        self.match(_NOTHING)

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def sees(self, mark: str) -> bool:
        return self.text.startswith(mark, self.position)

    def accept(self, mark: str) -> bool:
        if found := self.text.startswith(mark, self.position):
            self.move_to(self.position + len(mark))
        return found

    def expect(self, mark: str) -> None:
        if not self.accept(mark):
            self.expected(f"'{mark}'")

    def name(self, what: str) -> str:
        return (self.match(_NAME) or self.expected(what))[1]

    def items(self, closer: str) -> Iterator[int]:
        """Count the items of a list, which the caller reads, and pass its commas and its end."""
        count = 0
        while not self.accept(closer):
            if count and not self.accept(","):
                self.expected(f"',' or '{closer}'")
            yield count
            count += 1

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth == MAX_NESTING:
            self.fail(f"nested more than {MAX_NESTING} deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def value(self) -> str:
        """A value as written: words, strings and bracketed groups, up to a comma or a space."""
        text, start = self.text, self.position
        end = start
        while True:
            if text[end : end + 1] in _CLOSERS:
                end = self._group_end(end)
            elif found := _WORD.match(text, end) or _SPACED_BRACE.match(text, end):
                end = found.end()
            else:
                break
        if end == start:
            self.expected("a value")
        self.move_to(end)
        return text[start:end]

    def _group_end(self, start: int) -> int:
        text, end, open_at = self.text, start + 1, [start]
        while open_at:
            between = _BETWEEN_BRACKETS.match(text, end)
            end = between.end() if between else end
            mark = text[end : end + 1]
            if mark in _CLOSERS:
                open_at.append(end)
                if len(open_at) > MAX_NESTING:
                    self.fail(f"nested more than {MAX_NESTING} deep", end)
            elif mark in ("'", '"', "/"):
                self.fail(f"this {'comment' if mark == '/' else 'string'} never ends", end)
            elif mark != _CLOSERS[text[opener := open_at.pop()]]:
                self.fail(f"this '{text[opener]}' is never closed", opener)
            end += 1
        return end
