"""Shapes and layouts in HLO text: `f32[2,3]{0,1:T(8,128)}`, `(s32[], token[])`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.scanner import Scanner, token, without_comments

# A brace opens a layout only where a number or a colon follows. Otherwise it opens a computation.
_LAYOUT = r"\{\s*+((?:[\d:](?:[^{}]++|\{[^{}]*+\})*+)?)\}"
_ARRAY = token(rf"(\w++)\s*+\[([^\]]*+)\](?:\s*+{_LAYOUT})?")
# In old constants, `s32[2] {1, 0}`, the braces after a space hold the elements.
_ARRAY_OF_LITERAL = token(rf"(\w++)\[([^\]]*+)\](?:{_LAYOUT})?")
_NUMBERS = re.compile(r"\s*+(\d{1,19}\s*+(,\s*+\d{1,19}\s*+)*+)?", re.ASCII)
SHAPE_AHEAD = re.compile(r"[(\s]*+\w++\s*+\[|\([(\s]*+\)", re.ASCII)


class LaidOut(NamedTuple):
    """A shape, and for each leaf what stood between its braces: nothing where that is row-major."""

    shape: hlo.AnyShape
    layouts: tuple[str, ...]


def read_shape(scanner: Scanner, of_literal: bool = False) -> LaidOut:
    start = scanner.position
    if found := scanner.match(_ARRAY_OF_LITERAL if of_literal else _ARRAY):
        try:
            return _array(*found.groups(""))
        except hlo.HloError as error:
            scanner.fail(str(error), start)
    if not scanner.accept("("):
        scanner.expected("a shape")
    with scanner.nested():
        items = [read_shape(scanner, of_literal) for _ in scanner.items(")")]
    layouts = tuple(layout for item in items for layout in item.layouts)
    return LaidOut(hlo.TupleShape(tuple(item.shape for item in items)), layouts)


@lru_cache(maxsize=4096)
def _array(element: str, sizes: str, layout: str) -> LaidOut:
    if element not in hlo.ELEMENTS:
        raise hlo.HloError(f"unsupported element type {element}")
    if "<=" in sizes or "?" in sizes:
        raise hlo.HloError(f"{element}[{sizes}] is a dynamic shape; only static shapes are supported")
    if (dims := _numbers(without_comments(sizes))) is None or (dims and element == "token"):
        raise hlo.HloError(f"malformed dimensions in {element}[{sizes}]")
    shape = hlo.shape_of(hlo.type_of(hlo.Shape(hlo.ELEMENTS[element], dims)))
    layout = "".join(without_comments(layout).split())
    if not fits(layout, len(dims)):
        raise hlo.HloError(f"{{{layout}}} is no layout of {shape}")
    return LaidOut(shape, ("" if layout == layout_text(row_major(len(dims))) else layout,))


def _numbers(text: str) -> hlo.Dims | None:
    return tuple(map(int, text.replace(",", " ").split())) if _NUMBERS.fullmatch(text) else None


def row_major(rank: int) -> hlo.Dims:
    return tuple(reversed(range(rank)))


def layout_text(order: hlo.Dims) -> str:
    return ",".join(map(str, order))


def minor_to_major(layout: str, rank: int) -> hlo.Dims:
    return _numbers(layout.partition(":")[0]) or row_major(rank)


def fits(layout: str, rank: int) -> bool:
    order = _numbers(layout.partition(":")[0])
    return not layout or (order is not None and sorted(order) == list(range(rank)))


def layouts_of(op: hlo.Instruction) -> tuple[str, ...]:
    """A layout for each leaf. Notes that a rewrite has outdated count as row-major."""
    leaves = op.any_shape.leaves
    layouts = op.layouts.data if op.layouts else ()
    if len(layouts) == len(leaves) and all(fits(text, leaf.rank) for text, leaf in zip(layouts, leaves)):
        return layouts
    return ("",) * len(leaves)


def write_shape(shape: hlo.AnyShape, layouts: Iterator[str]) -> str:
    if isinstance(shape, hlo.TupleShape):
        return f"({', '.join([write_shape(item, layouts) for item in shape.items])})"
    return f"{shape}{{{layout}}}" if (layout := next(layouts)) else str(shape)
