"""The elements of constants in HLO text, bit for bit. Bad text raises ValueError."""

import math
import re
from typing import Any

import ml_dtypes
import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.scanner import without_comments

Array = np.ndarray[Any, Any]

_ROW = re.compile(r"\{([^{}]*+)\}")
_PAIR = re.compile(r"\(([^(),]*+(?:\(\w++\))?),([^(),]*+(?:\(\w++\))?)\s*+\)")
_PAYLOAD = re.compile(r"(-?nan)\(0x([0-9a-fA-F]+)\)")
_FLOAT = r"[-+]?(inf|nan|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"
_FLAGS = {"true": "1", "false": "0"}


def read_literal(text: str, shape: hlo.Shape) -> hlo.Literal | None:
    """The elements of an array, or None where the dump elided them."""
    text = without_comments(text)
    if "..." in text:
        return None
    element = shape.element
    if element.kind == "complex":
        text, pairs = _PAIR.subn(r" \1 \2 ", text)
        if pairs != shape.size:
            raise ValueError(f"expected {shape.size} (real, imaginary) pairs, found {pairs}")
    words = _words(text.replace(",", " "), shape)
    numbers = _floats(words, element.real) if element.real.kind == "float" else _integers(words, element)
    return hlo.Literal(element, numbers.tobytes())


def _words(text: str, shape: hlo.Shape) -> list[str]:
    """The numbers in row-major order, once the braces are found to match the shape."""
    if not shape.size and not text.strip("{} \t\n"):
        return []
    *outer, length = shape.dims or (1,)
    pieces = _ROW.split(text if shape.dims else f"{{{text}}}")
    rows = [row.split() for row in pieces[1::2]]
    outline = "".join("r".join(pieces[::2]).split())
    if not rows or len(rows) != math.prod(outer) or outline != _nest(["r"] * len(rows), outer, ""):
        raise ValueError("the braces do not match the shape")
    parts = 2 if shape.element.kind == "complex" else 1
    for row in rows:
        if len(row) != length * parts:
            raise ValueError(f"expected {length} elements in a row, found {len(row) // parts}")
    return [word for row in rows for word in row]


def _nest(items: list[str], dims: list[int], separator: str) -> str:
    for dim in reversed(range(len(dims))):
        size = dims[dim]
        groups = (items[i * size : (i + 1) * size] for i in range(math.prod(dims[:dim])))
        items = [f"{{{separator.join(group)}}}" for group in groups]
    return items[0]


def _complaint(words: list[str], pattern: str, what: str) -> ValueError:
    culprit = next((word for word in words if not re.fullmatch(pattern, word)), "an element")
    return ValueError(f"{culprit} is not {what}")


def _integers(words: list[str], element: hlo.Element) -> Array:
    if element is hlo.PRED:
        words, lowest, highest = [_FLAGS.get(word, word) for word in words], 0, 1
    else:
        lowest, highest = ml_dtypes.iinfo(element.dtype).min, ml_dtypes.iinfo(element.dtype).max
    try:
        numbers = list(map(int, words))
    except ValueError:
        raise _complaint(words, r"[-+]?\d{1,20}", "an integer") from None
    for number in (min(numbers, default=0), max(numbers, default=0)):
        if not lowest <= number <= highest:
            raise ValueError(f"{number} is out of range")
    return np.array(numbers, np.uint64 if element is hlo.U64 else np.int64).astype(element.dtype)


def _floats(words: list[str], element: hlo.Element) -> Array:
    payloads: dict[int, int] = {}
    try:
        wide = np.array(words, np.float64)
    except ValueError:
        for i, word in enumerate(words):
            if found := _PAYLOAD.fullmatch(word):
                words[i], payloads[i] = found[1], int(found[2], 16)
        try:
            wide = np.array(words, np.float64)
        except ValueError:
            raise _complaint(words, _FLOAT, "a number") from None
    with np.errstate(all="ignore"):
        numbers = wide.astype(element.dtype)
    if (overflows := np.isfinite(wide) & ~np.isfinite(numbers)).any():
        raise ValueError(f"{words[overflows.argmax()]} is out of range")
    bits, mask = numbers.view(f"u{element.bytes}"), _payload_mask(element)
    for i, payload in payloads.items():
        if not 0 < payload <= mask:
            raise ValueError(f"{payload:#x} is no payload of a NaN")
        bits[i] = int(bits[i]) & ~mask | payload
    return numbers


def _payload_mask(element: hlo.Element) -> int:
    """The bits in which NaNs can differ, leaving the sign aside."""
    return 0 if element is hlo.F8E4M3FN else (1 << ml_dtypes.finfo(element.dtype).nmant) - 1


def write_literal(literal: hlo.Literal | None, shape: hlo.Shape) -> str:
    if literal is None:
        return "{...}"
    element = shape.element
    numbers = np.frombuffer(literal.bytes, element.real.dtype)
    if element.real.kind == "float":
        words = _float_words(numbers, element.real)
    else:
        words = [str(number).lower() for number in numbers.tolist()]
    if element.kind == "complex":
        words = [f"({real}, {imaginary})" for real, imaginary in zip(words[::2], words[1::2])]
    return _nest(words, list(shape.dims), ", ")


def _float_words(numbers: Array, element: hlo.Element) -> list[str]:
    with np.errstate(all="ignore"):
        wide = numbers.astype(np.float64)
        short = (wide if element is hlo.F64 else numbers.astype(np.float32)).astype(str)
        # Readers round twice, by way of f64, and a few shortest spellings do not survive that.
        inexact = short.astype(np.float64).astype(element.dtype).astype(np.float64) != wide
        # That of the largest number is a little larger still, which XLA refuses.
        inexact |= np.abs(wide) == float(ml_dtypes.finfo(element.dtype).max)
    # XLA reads -0 as an integer, which has no sign.
    words = [word if word == "-0.0" else word.removesuffix(".0") for word in short.tolist()]
    bits, mask = numbers.view(f"u{element.bytes}"), _payload_mask(element)
    for i in np.flatnonzero(inexact):
        if np.isnan(wide[i]):
            sign, payload = "-" * (int(bits[i]) >> element.bits - 1), int(bits[i]) & mask
            words[i] = f"{sign}nan" if payload == (mask + 1) // 2 else f"{sign}nan({payload:#x})"
        else:
            words[i] = repr(float(wide[i])).removesuffix(".0")
    return words
