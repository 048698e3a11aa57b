"""The tables that follow a module's header, and give the source line of each `stack_frame_id`."""

import re

from xdsl_hlo.formats.attribute_text import Pairs
from xdsl_hlo.formats.scanner import SKIP, STRING, token, unquote

_TITLE = "FileNames|FunctionNames|FileLocations|StackFrames"
_ROW = rf"(\d++)\s*+({STRING}|\{{[^{{}}]*+\}})"
TABLES = token(rf"((?:{SKIP}(?:{_TITLE})(?![\w.\-])(?:{SKIP}{_ROW})*)+)")


class StackFrames:
    def __init__(self, tables: str = ""):
        rows: dict[str, dict[str, str]] = {title: {} for title in _TITLE.split("|")}
        table: dict[str, str] = {}
        for title, number, row in re.findall(f"({_TITLE})|{_ROW}", tables):
            if title:
                table = rows[title]
            else:
                table[number] = row
        self._sources: dict[str, Pairs] = {}
        for number, frame in rows["StackFrames"].items():
            location = rows["FileLocations"].get(_field(frame, "file_location_id"), "")
            if file := rows["FileNames"].get(_field(location, "file_name_id")):
                line = _field(location, "line")
                self._sources[number] = (("source_file", unquote(file)), ("source_line", line))

    def resolved(self, metadata: Pairs) -> Pairs:
        """The metadata, with the file and line of its frame."""
        fields = dict(metadata)
        if "source_file" in fields or "source_line" in fields:
            return metadata
        return metadata + self._sources.get(fields.get("stack_frame_id", ""), ())

    def as_read(self, metadata: Pairs) -> Pairs:
        """The metadata, without what `resolved` added."""
        return metadata[:-2] if self.resolved(metadata[:-2]) == metadata else metadata


def _field(row: str, key: str) -> str:
    found = re.search(rf"\b{key}=(\d+)", row)
    return found[1] if found else "0"
