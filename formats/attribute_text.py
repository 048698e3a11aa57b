"""The values of attributes in HLO text. A property's kind decides its syntax.

Readers take a value as written, and raise ValueError with the form that they expected.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.replica_groups import read_groups
from xdsl_hlo.formats.scanner import NAME, STRING, quote, unquote, without_comments

Pairs = tuple[tuple[str, str], ...]

_INT = r"-?\d{1,18}"
_INTS = rf"\{{(?:{_INT}(?:,{_INT})*+)?\}}"
_RANGE = rf"\[({_INT}):({_INT})(?::({_INT}))?\]"
_ALIAS = rf"({_INTS}):(?:\(({_INT}),({_INTS})(?:,(may-alias|must-alias|USER|SYSTEM))?\)|({_INT}))"
_FIELD = re.compile(rf"\b(\w++)\s*+=\s*+({STRING}|\{{[^{{}}]*+\}}|[^\s,{{}}]++)", re.DOTALL)


def _checked(text: str, pattern: str, form: str) -> str:
    """The text without its spaces and comments, provided that it has the right form."""
    text = re.sub(r"\s+(?=\W)|(?<=\W)\s+", "", re.sub(r"\s+", " ", without_comments(text)))
    if not re.fullmatch(pattern, text, re.ASCII):
        raise ValueError(form)
    return text


def _list_of(item: str) -> str:
    return rf"\{{(?:{item}(?:,{item})*)?\}}"


def _ints(text: str) -> hlo.Dims:
    return tuple(map(int, re.findall(_INT, text)))


def braced(items: Iterable[object], separator: str = ",") -> str:
    return f"{{{separator.join(map(str, items))}}}"


def read_names(text: str) -> tuple[str, ...]:
    return tuple(re.findall(NAME, _checked(text, _list_of(f"%?{NAME}"), "names in braces")))


def _read_slice(text: str) -> tuple[hlo.Dims, ...]:
    ranges = re.findall(_RANGE, _checked(text, _list_of(_RANGE), "ranges like {[0:4], [1:9:2]}"))
    return tuple((int(start), int(limit), int(stride or 1)) for start, limit, stride in ranges)


def _write_slice(ranges: tuple[hlo.Dims, ...]) -> str:
    return braced((f"[{a}:{b}]" if step == 1 else f"[{a}:{b}:{step}]" for a, b, step in ranges), ", ")


def _read_grid(text: str, dim: str, form: str) -> list[hlo.Dims]:
    """Numbers for each dimension, as in 0_1x-1_2."""
    return [_ints(part) for part in _checked(text, f"{dim}(?:x{dim})*+", form).split("x")]


def _write_grid(dims: Iterable[Iterable[int]]) -> str:
    return "x".join("_".join(str(int(number)) for number in dim) for dim in dims)


def _read_padding(text: str) -> tuple[hlo.Dims, ...]:
    dims = _read_grid(text, f"{_INT}_{_INT}(?:_{_INT})?", "low_high or low_high_interior for each dimension")
    return tuple((*dim, 0)[:3] for dim in dims)


def _write_padding(padding: tuple[hlo.Dims, ...]) -> str:
    return _write_grid(padding if any(dim[2] for dim in padding) else [dim[:2] for dim in padding])


def read_fields(text: str) -> Pairs:
    """The fields of `{key=value key=value}`, with their values as written."""
    pieces = _FIELD.split(text)
    if "".join(without_comments("".join(pieces[::3])).replace(",", "").split()) != "{}":
        raise ValueError("{key=value ...}")
    return tuple(zip(pieces[1::3], pieces[2::3]))


_WINDOW_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("pad_low", "pad_high"),
    "lhs_dilate": ("base_dilation",),
    "rhs_dilate": ("window_dilation",),
    "rhs_reversal": ("reversed",),
}


def _read_window(text: str) -> tuple[hlo.WindowDim, ...]:
    form = "a window like {size=3x3 stride=2x2 pad=0_1x0_1}"
    columns: dict[str, Any] = {}
    for key, value in read_fields(text):
        if key not in _WINDOW_FIELDS:
            raise ValueError(form)
        fields = _WINDOW_FIELDS[key]
        columns.update(zip(fields, zip(*_read_grid(value, "_".join([_INT] * len(fields)), form))))
    if any(len(column) != len(columns.get("size", ())) for column in columns.values()):
        raise ValueError("a size, and as many dimensions in every other field")
    dims = [hlo.WindowDim(**dict(zip(columns, row))) for row in zip(*columns.values())]
    return tuple(dim._replace(reversed=bool(dim.reversed)) for dim in dims)


def _write_window(window: tuple[hlo.WindowDim, ...]) -> str:
    parts: list[str] = []
    for key, fields in _WINDOW_FIELDS.items():
        grid = [[getattr(dim, field) for field in fields] for dim in window]
        if any(dim != [hlo.WindowDim._field_defaults.get(field) for field in fields] for dim in grid):
            parts.append(f"{key}={_write_grid(grid)}")
    return braced(parts, " ")


def _read_metadata(text: str) -> Pairs:
    return tuple((key, unquote(value)) for key, value in read_fields(text))


def _write_metadata(metadata: Pairs) -> str:
    def spell(key: str, value: str) -> str:
        is_bare = re.fullmatch(rf"{_INT}|{_INTS}|true|false", value)
        return value if is_bare and not key.endswith(("_name", "_file", "op_type")) else quote(value)

    return braced((f"{key}={spell(key, value)}" for key, value in metadata), " ")


def _read_aliases(text: str) -> tuple[Any, ...]:
    found = re.findall(_ALIAS, _checked(text, _list_of(_ALIAS), "aliases like { {0}: (1, {}, may-alias) }"))
    return tuple(
        (_ints(output), int(number or bare_number), _ints(index), kind == "must-alias")
        for output, number, index, kind, bare_number in found
    )


def _write_aliases(aliases: tuple[Any, ...]) -> str:
    entries = (
        f"{braced(output)}: ({number}, {braced(index)}, {'must' if must else 'may'}-alias)"
        for output, number, index, must in aliases
    )
    return f"{{ {', '.join(entries)} }}"


class Syntax(NamedTuple):
    read: Callable[[str], Any]
    write: Callable[[Any], str]


_BY_KIND: dict[type, Syntax] = {
    hlo.NumberAttr: Syntax(lambda text: int(_checked(text, _INT, "an integer")), str),
    hlo.FlagAttr: Syntax(
        lambda text: _checked(text, "true|false", "true or false") == "true", lambda flag: str(flag).lower()
    ),
    hlo.TextAttr: Syntax(unquote, str),
    hlo.DimsAttr: Syntax(lambda text: _ints(_checked(text, _INTS, "integers in braces")), braced),
    hlo.GroupsAttr: Syntax(
        lambda text: read_groups(without_comments(text)), lambda groups: braced(map(braced, groups))
    ),
    hlo.WindowAttr: Syntax(_read_window, _write_window),
    hlo.AliasesAttr: Syntax(_read_aliases, _write_aliases),
}
# Where the kind does not tell.
_BY_KEY = {
    "slice": Syntax(_read_slice, _write_slice),
    "padding": Syntax(_read_padding, _write_padding),
    "metadata": Syntax(_read_metadata, _write_metadata),
    "custom_call_target": Syntax(unquote, quote),
    "backend_config": Syntax(str, str),
    "after": Syntax(read_names, braced),
}

# Properties of ours that HLO text has no attribute for.
PRIVATE = ("reason", "slots", "scratch", "scratch_slot")
# Properties that HLO text shows in some other way than `key=value`.
IMPLICIT = frozenset(
    {"name", "layouts", "extras", "number", "value", "operand_layout", "result_layout"}
    | {"operation", "called_as"}
)


@lru_cache(maxsize=4096)
def read_value(key: str, kind: type, text: str) -> Any:
    return (_BY_KEY.get(key) or _BY_KIND[kind]).read(text)


@lru_cache(maxsize=4096)
def write_value(key: str, kind: type, value: Any) -> str:
    return (_BY_KEY.get(key) or _BY_KIND[kind]).write(value)
