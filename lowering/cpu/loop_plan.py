"""Choices for a loop kernel: the loop to vectorize, the loop to share, and where to cut loops."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import access
from xdsl_hlo.lowering.expression import Apply, Choose, Load
from xdsl_hlo.lowering.index import Index, Variable
from xdsl_hlo.lowering.space import Probe

# Cuts in several loops multiply the copies of the body. Past this many, outer loops keep their tests.
MAX_PIECES = 27
# A loop is shared evenly if its busiest thread has at most this much of the mean.
EVEN_ENOUGH = 1.07


class Piece(NamedTuple):
    """A stretch of a loop: `steps` steps of `lanes` positions each."""

    start: int
    steps: int
    lanes: int


def pieces(size: int, lanes: int, cuts: Sequence[int] = ()) -> list[Piece]:
    """Whole vectors, then a narrower one. A cut inside a vector gives that vector a piece of its own."""
    steps, tail = divmod(size, lanes)
    edges = {0, steps} | {min(steps, edge) for cut in cuts for edge in (cut // lanes, -(-cut // lanes))}
    whole = [Piece(start * lanes, stop - start, lanes) for start, stop in itertools.pairwise(sorted(edges))]
    return whole + [Piece(steps * lanes, 1, tail)] * (tail > 0)


def find_cuts(probe: Probe, variables: Sequence[Variable]) -> dict[Variable, list[int]]:
    """Where the tests of pads and concatenations change their answer, so that each piece needs none."""
    found: dict[Variable, set[int]] = {variable: set() for variable in variables}
    for test in (test for node in probe.nodes if isinstance(node, Choose) for test in node.tests):
        match list(test.terms.items()):
            case [(Variable() as variable, factor)] if variable in found:
                cut = -(test.constant // factor) if factor > 0 else test.constant // -factor + 1
                found[variable].add(cut)
    cuts: dict[Variable, list[int]] = {}
    copies = 1
    for variable in reversed(variables):
        affordable = copies == 1 or copies * (len(found[variable]) + 1) <= MAX_PIECES
        cuts[variable] = sorted(found[variable]) if affordable else []
        copies *= len(cuts[variable]) + 1
    return cuts


def arithmetic_cost(probe: Probe) -> int:
    applied = [node.function for node in probe.nodes if isinstance(node, Apply)]
    return sum(op.COST if isinstance(op, hlo.Elementwise) else 2 for op in applied)


def native_lanes(probe: Probe, target: Target) -> int:
    """As many lanes as a register holds of the widest type that is stored or loaded."""
    moved = [node.element for node in probe.nodes if isinstance(node, Load)]
    widest = max((element.bytes for element in moved or [node.element for node in probe.nodes]), default=4)
    if any(node.element.kind == "float" for node in probe.nodes):
        widest = max(widest, 4)
    return max(1, min(32, target.vector_bytes // widest))


def transposed_loop(
    probe: Probe, vector: Variable, others: Sequence[Variable], lanes: int
) -> Variable | None:
    """The loop along which an operand is consecutive, where it is far apart along the vector."""
    for load in probe.nodes:
        if (
            isinstance(load, Load)
            and load.in_bounds
            and abs(load.address.stride(vector) or 0) > access.MAX_STRIDE
        ):
            for other in others:
                if load.address.stride(other) == 1 and block_size(vector, other, lanes):
                    return other
    return None


def block_size(vector: Variable, row: Variable, lanes: int) -> int:
    return max((size for size in access.BLOCK_SIZES if size <= min(vector.size, row.size, lanes)), default=0)


def _access_cost(address: Index, variable: Variable, lanes: int, is_store: bool) -> float:
    stride = address.stride(variable)
    if stride in (0, 1):
        return stride or 0
    if stride is not None and abs(stride) <= access.MAX_STRIDE and not is_store:
        return 2 * abs(stride)
    return lanes * (2.5 if is_store else 1.5)


def choose_vector(
    probe: Probe,
    candidates: Sequence[Variable],
    reduced: Sequence[Variable],
    blockable: Sequence[Variable],
    lanes: int,
) -> Variable | None:
    """The loop that takes the fewest instructions for each position, or None if scalars do."""
    loads = [node for node in probe.nodes if isinstance(node, Load)]
    arithmetic, summed = arithmetic_cost(probe) / 2, math.prod(variable.size for variable in reduced)

    def cost(variable: Variable | None) -> float:
        if variable is None:
            return arithmetic + len(loads) + len(probe.addresses) + 1
        width = min(lanes, variable.size)
        step = 1 + arithmetic
        for load in loads:
            is_block = transposed_loop(Probe([load], []), variable, blockable, lanes) is not None
            step += 6 if is_block else _access_cost(load.address, variable, width, is_store=False)
        for address in probe.addresses:
            repeats = summed if reduced and not address.variables.intersection(reduced) else 1
            step += _access_cost(address, variable, width, is_store=True) / repeats
        steps, tail = divmod(variable.size, lanes)
        across_lanes = 3 * width.bit_length() / summed if variable in reduced else 0
        return (steps + tail.bit_count() ** 0.5) * step / variable.size + across_lanes

    return min([*reversed(candidates), None], key=cost)


def choose_shared(trips: dict[Variable, int], parts: int) -> Variable | None:
    """The outermost loop that threads can share evenly, or else the one that comes closest."""

    def waste(variable: Variable) -> float:
        if not trips[variable]:
            return math.inf
        return max(EVEN_ENOUGH, -(-trips[variable] // parts) * parts / trips[variable])

    return min(trips, key=waste, default=None)
