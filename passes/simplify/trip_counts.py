"""Trip counts, written where they outlive fusion."""

from dataclasses import dataclass

from xdsl_hlo.analysis.loops import Loop, note_trips
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass


@dataclass(frozen=True)
class NoteTripCounts(HloPass):
    """Notes XLA's `known_trip_count` on exactly those while loops whose trip count is certain.

    The host then runs that loop on a GPU without waiting for its condition.
    """

    name = "hlo-note-trip-counts"

    def run(self, module: hlo.HloModuleOp) -> None:
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            for op in computation.instructions:
                if isinstance(op, hlo.WhileOp):
                    note_trips(op, loop.trips if (loop := Loop.of(op)) else None)
