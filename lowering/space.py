"""The loops of a fusion's kernel: which there are, and what is read and written inside them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from xdsl_hlo.analysis.kernels import is_long_reduce, loop_shape
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.expression import Graph, Node, reshaped, slice_starts
from xdsl_hlo.lowering.index import Division, Index, Position, Variable, linearize


class Write(NamedTuple):
    """An element of an output, or what one position contributes to it if `reduce` is set."""

    leaf: int
    address: Index
    value: Node
    reduce: hlo.ReduceOp | None = None


def writes_at(graph: Graph, outputs: Sequence[hlo.Instruction], dims: hlo.Dims, at: Position) -> list[Write]:
    """What a kernel over `dims` writes at one position."""
    writes: list[Write] = []
    for output in outputs:
        shape = loop_shape(output)
        position = reshaped(at, dims, shape.dims)
        if isinstance(output, hlo.ReduceOp) and is_long_reduce(output):
            address = linearize([position[d] for d in output.kept], [shape.dims[d] for d in output.kept])
            for operand in output.inputs[: output.count]:
                writes.append(Write(len(writes), address, graph.read(operand, position), output))
        elif isinstance(output, hlo.DynamicUpdateSliceOp) and isinstance(output.inputs[0], hlo.ParameterOp):
            origin = graph.run(slice_starts(output.inputs[2:], output.shape, shape))
            address = linearize([i + start for i, start in zip(position, origin)], output.shape.dims)
            writes.append(Write(len(writes), address, graph.read(output.inputs[1], position)))
        else:
            writes.append(Write(len(writes), linearize(position, shape.dims), graph.read(output, position)))
    return writes


class Probe(NamedTuple):
    """A kernel's body in terms of the space's own variables, to plan with."""

    nodes: list[Node]
    addresses: list[Index]  # of the writes

    def indices(self) -> list[Index]:
        direct = [index for node in self.nodes for index in node.indices()] + self.addresses
        return [inner for index in direct for inner in index.with_dividends()]


Group = TypeVar("Group")


@dataclass
class Space(Generic[Group]):
    """Loop variables, outermost first, and the position that they stand for.

    Each variable is in a group, such as "reduced". Only neighbours within a group are ever merged.
    """

    groups: dict[Variable, Group]
    position: Position

    @staticmethod
    def over(dims: Sequence[int], groups: Sequence[Group]) -> Space[Group]:
        variables = [Variable(0, size - 1) for size in dims]
        moving = {variable: group for variable, group in zip(variables, groups) if variable.size > 1}
        return Space(moving, tuple(map(Index.of, variables)))

    def variables(self, group: Group) -> list[Variable]:
        return [variable for variable, its_group in self.groups.items() if its_group == group]

    def at(self, values: Mapping[Variable, Index]) -> Position:
        return tuple(index.substitute(values) for index in self.position)

    def simplify(self, probe: Callable[[Position], Probe]) -> Probe:
        """Split loops until reshapes need no division, then merge those that step through memory as one."""
        found = probe(self.position)
        while self._split_one(found.indices()):
            found = probe(self.position)
        indices, count = found.indices(), len(self.groups)
        for group in dict.fromkeys(self.groups.values()):
            indices = self._merge(self.variables(group), indices)
        return found if len(self.groups) == count else probe(self.position)

    def _replace(
        self, old: Sequence[Variable], new: Sequence[Variable], values: dict[Variable, Index]
    ) -> None:
        groups: dict[Variable, Group] = {}
        for variable, group in self.groups.items():
            groups |= dict.fromkeys(new if variable in old else [variable], group)
        self.groups, self.position = groups, self.at(values)

    def split(self, variable: Variable, step: int) -> tuple[Variable, Variable]:
        outer, inner = Variable(0, variable.size // step - 1), Variable(0, step - 1)
        self._replace([variable], [outer, inner], {variable: Index(0, {outer: step, inner: 1})})
        return outer, inner

    def _split_one(self, indices: Sequence[Index]) -> bool:
        for division in (term for index in indices for term in index.terms if isinstance(term, Division)):
            for variable, factor in division.dividend.terms.items():
                step, left = divmod(division.divisor, abs(factor))
                if isinstance(variable, Variable) and not left and 1 < step < variable.size:
                    if variable.size % step:
                        continue
                    self.split(variable, step)
                    return True
        return False

    def _merge(self, variables: list[Variable], indices: list[Index]) -> list[Index]:
        while len(variables) > 1:
            inner, outer = variables.pop(), variables[-1]
            if all(i.terms.get(outer, 0) == i.terms.get(inner, 0) * inner.size for i in indices):
                merged = variables[-1] = Variable(0, outer.size * inner.size - 1)
                values = dict(zip((outer, inner), divmod(Index.of(merged), inner.size)))
                self._replace([outer, inner], [merged], values)
                indices = [
                    i.without(outer).without(inner) + Index(0, {merged: i.terms.get(inner, 0)})
                    for i in indices
                ]
        return indices
