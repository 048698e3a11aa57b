"""Integer expressions for indices and addresses.

An index is a constant plus multiples of terms. Every term knows its range, which is what lets
the divisions of a reshape cancel, a padding's test fold away, and a load be proved in bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias


@dataclass(frozen=True, eq=False)
class Variable:
    """A loop counter, or the number of a vector's lane."""

    low: int
    high: int
    is_lane: bool = False

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset([self])


@dataclass(frozen=True)
class Clamped:
    """An index that the program computed, clamped to a range. `source` is an expression's node."""

    source: Any
    low: int
    high: int

    @property
    def variables(self) -> frozenset[Variable]:
        return self.source.variables


@dataclass(frozen=True)
class Division:
    """The quotient or the remainder of an index that is never negative."""

    dividend: Index
    divisor: int
    is_remainder: bool

    @property
    def low(self) -> int:
        return 0 if self.is_remainder else self.dividend.low // self.divisor

    @property
    def high(self) -> int:
        return self.divisor - 1 if self.is_remainder else self.dividend.high // self.divisor

    @property
    def variables(self) -> frozenset[Variable]:
        return self.dividend.variables


Term: TypeAlias = Variable | Clamped | Division


class Index:
    def __init__(self, constant: int = 0, terms: Mapping[Term, int] = {}):
        self.constant = constant
        self.terms: dict[Term, int] = {term: factor for term, factor in terms.items() if factor}

    @staticmethod
    def of(term: Term) -> Index:
        return Index(term.low) if term.low == term.high else Index(0, {term: 1})

    @cached_property
    def low(self) -> int:
        return self.constant + sum(k * (t.low if k > 0 else t.high) for t, k in self.terms.items())

    @cached_property
    def high(self) -> int:
        return self.constant + sum(k * (t.high if k > 0 else t.low) for t, k in self.terms.items())

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset[Variable]().union(*(term.variables for term in self.terms))

    @cached_property
    def _hash(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        terms = dict(self.terms)
        for term, factor in other.terms.items():
            terms[term] = terms.get(term, 0) + factor
        return Index(self.constant + other.constant, terms)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        return Index(self.constant * factor, {term: k * factor for term, k in self.terms.items()})

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole, rest
        # (g*a + b) // (g*c) is a // c where 0 <= b < g. This takes a lane number out of a division.
        for common in sorted({math.gcd(k, divisor) for k in rest.terms.values()} - {1}, reverse=True):
            multiples, small = rest._split(common)
            if small.high < common:
                quotient, remainder = divmod(multiples, divisor // common)
                return whole + quotient, remainder * common + small
        quotient = Index.of(Division(rest, divisor, False))
        match list(rest.terms.items()):
            case [(Division(inner, first, False), 1)] if not rest.constant:  # (x // a) // b = x // (a*b)
                quotient = inner // (first * divisor)
        return whole + quotient, Index.of(Division(rest, divisor, True))

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`whole` and `rest` with self = whole*divisor + rest, and 0 <= rest.low < divisor."""
        rest = Index(self.constant, {term: k for term, k in self.terms.items() if k % divisor})
        carried = rest.low // divisor
        whole = Index(carried, {term: k // divisor for term, k in self.terms.items() if not k % divisor})
        return whole, rest - carried * divisor

    def recombined(self) -> Index:
        """With x for each (x // c)*c + x % c."""
        for term, factor in self.terms.items():
            if isinstance(term, Division) and term.is_remainder:
                quotient = term.dividend // term.divisor
                if all(self.terms.get(t) == k * factor * term.divisor for t, k in quotient.terms.items()):
                    spelled_out = quotient * term.divisor + Index.of(term)
                    return (self + (term.dividend - spelled_out) * factor).recombined()
        return self

    def substitute(self, values: Mapping[Variable, Index]) -> Index:
        """With indices in place of variables. Clamped terms stay as they are."""
        result = Index(self.constant)
        for term, factor in self.terms.items():
            if isinstance(term, Division):
                value = divmod(term.dividend.substitute(values), term.divisor)[term.is_remainder]
            else:
                value = values[term] if isinstance(term, Variable) and term in values else Index.of(term)
            result += value * factor
        return result.recombined()

    def stride(self, variable: Variable) -> int | None:
        """How far one step of a variable moves the index, or None where that is not a constant."""
        if any(term is not variable and variable in term.variables for term in self.terms):
            return None
        return self.terms.get(variable, 0)

    def without(self, variable: Variable) -> Index:
        return Index(self.constant, {term: k for term, k in self.terms.items() if term is not variable})

    def with_dividends(self) -> Iterator[Index]:
        yield self
        for term in self.terms:
            if isinstance(term, Division):
                yield from term.dividend.with_dividends()


Position: TypeAlias = tuple[Index, ...]


def linearize(position: Sequence[Index], dims: Sequence[int]) -> Index:
    """The row-major number of a position."""
    number = Index()
    for index, size in zip(position, dims):
        number = number * size + index
    return number.recombined()


def delinearize(number: Index, dims: Sequence[int]) -> Position:
    position: list[Index] = []
    for size in reversed(dims[1:]):
        number, index = divmod(number, size)
        position.append(index)
    return (number, *reversed(position))[: len(dims)]
