"""Choices for a contraction kernel: its register tile, whether it packs, and what threads share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl_hlo.analysis.kernels import PANEL_DEPTH
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.lowering.cpu import loop_plan
from xdsl_hlo.lowering.expression import Load, Node
from xdsl_hlo.lowering.index import Index, Variable
from xdsl_hlo.lowering.space import Probe

# Stands in for a loop that a dot does not have.
NO_LOOP = Variable(0, 0)


class Side(NamedTuple):
    """One operand of the dot."""

    nodes: list[Node]
    free: list[Variable]  # the loops that only this operand depends on

    @property
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    def is_consecutive(self, variable: Variable) -> bool:
        strides = [load.address.stride(variable) for load in self.loads]
        return all(stride in (0, 1) for stride in strides)

    def shares_a_cache_set(self, variable: Variable) -> bool:
        """Rows that are whole pages apart compete for the same few lines of the first-level cache."""
        steps = [(load.address.stride(variable) or 0) * load.element.bytes for load in self.loads]
        return any(step and step % 4096 == 0 for step in steps)


@dataclass
class Plan:
    """A register tile is `rows` elements of one operand times `vectors` vectors of the other."""

    vector_side: int
    column: Variable
    row: Variable
    rows: int
    vectors: int
    outer_rows: list[Variable]  # the other loops that can use the same panel
    cycles: float

    @property
    def row_blocks(self) -> int:
        return -(-self.row.size // self.rows)

    @property
    def tiles(self) -> int:
        """How many register tiles use each panel."""
        return self.row_blocks * math.prod(variable.size for variable in self.outer_rows)


def choose_plan(
    sides: Sequence[Side],
    addresses: Sequence[Index],
    depth: Sequence[Variable],
    lanes: int,
    widest: int,
    target: Target,
) -> Plan:
    """The tile that takes the fewest cycles for each element of the result."""
    terms = math.prod(variable.size for variable in depth)
    plans: list[Plan] = []
    for side in (1, 0):
        packed, other = sides[side], sides[1 - side]
        reuse = math.prod(variable.size for variable in other.free)
        for column in packed.free[::-1] or [NO_LOOP]:
            storing = sum(1 / lanes if address.stride(column) == 1 else 2.5 for address in addresses)
            packing = _packing_cycles(packed, column, depth, lanes) * terms / reuse
            for row in other.free[::-1] or [NO_LOOP]:
                outer = [variable for variable in other.free if variable is not row]
                for rows, vectors in _tile_shapes(row.size, column.size, lanes, widest, target):
                    step = _step_cycles(row.size, column.size, rows, vectors, lanes)
                    step *= 1 + 0.04 * max(0, rows - 4) * other.shares_a_cache_set(row)
                    plans.append(
                        Plan(side, column, row, rows, vectors, outer, storing + packing + step * (terms + 4))
                    )
    return min(plans, key=lambda plan: plan.cycles)


def _packing_cycles(side: Side, column: Variable, depth: Sequence[Variable], lanes: int) -> float:
    if side.is_consecutive(column):
        return 2 / lanes
    return 6 / lanes if loop_plan.transposed_loop(Probe(side.nodes, []), column, depth[-1:], lanes) else 1.5


def _tile_shapes(
    row_count: int, columns: int, lanes: int, widest: int, target: Target
) -> list[tuple[int, int]]:
    """What fits in the registers beside a row of the panel and one broadcast element."""
    shapes: list[tuple[int, int]] = []
    for vectors in range(min(widest, -(-columns // lanes)), 0, -1):
        most = min(row_count, 12, (target.vector_registers - vectors - 1) // vectors)
        shapes += [(rows, vectors) for rows in range(most, most // 2, -1)]
    return shapes


def _step_cycles(row_count: int, columns: int, rows: int, vectors: int, lanes: int) -> float:
    """Cycles for each element and term: two multiply-adds and two loads a cycle, with a latency of four."""

    def tile(vectors: int) -> float:
        return (
            max(rows * vectors / 2, (rows + vectors) / 2, 4) + 0.3 * vectors + 0.08 * rows if vectors else 0
        )

    panels, rest = divmod(-(-columns // lanes), vectors)
    # A narrower last panel is a second copy of all the code, which has to earn its compile time.
    cycles = -(-row_count // rows) * (panels * tile(vectors) + tile(rest)) * (1.03 if rest else 1)
    return cycles / (row_count * columns)


def split_depth(depth: Sequence[Variable]) -> tuple[list[Variable], int]:
    """The summed loops that are outside a panel, and how much of the next one is inside it."""
    inside = 1
    for position in reversed(range(len(depth))):
        size = depth[position].size
        if inside * size > PANEL_DEPTH:
            blocks = -(-size // max(1, PANEL_DEPTH // 2 // inside))
            return list(depth[:position]), -(-size // blocks)
        inside *= size
    return [], depth[0].size


def should_pack(side: Side, plan: Plan, depth: Sequence[Variable], width: int, tiles: int) -> bool:
    """Packing pays where the operand is scattered, or where enough tiles read it."""
    if not side.is_consecutive(plan.column):
        return True
    is_plain = len(side.nodes) == len(side.loads)
    is_compact = all(abs(load.address.stride(depth[-1]) or 0) <= width for load in side.loads)
    return tiles > (24 if is_plain and is_compact else 4)
