"""The passes that make, repair and drop the schedule."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl_hlo.analysis.dataflow import Dataflow
from xdsl_hlo.analysis.footprint import Footprints, Orders, footprints
from xdsl_hlo.analysis.heap import Graph, Heap
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.memory.orders import Order, best_order, dfs_order, list_order, post_order

ALGORITHMS = {"list": list_order, "dfs": dfs_order, "post-order": post_order, "default": best_order}


def choose_orders(prints: Footprints, algorithm: Callable[[Graph], Order]) -> Orders:
    """Order callees first, so that their callers know what they need."""
    orders: Orders = {}
    peaks: dict[hlo.ComputationOp, int] = {}
    for computation, footprint in prints.items():
        graph = footprint.with_callees(peaks)
        orders[computation] = algorithm(graph)
        peaks[computation] = Heap(graph, orders[computation]).peak
    return orders


def write_orders(module: hlo.HloModuleOp, prints: Footprints, orders: Orders) -> None:
    hlo.write_schedule(module, {c: prints[c].sequence(order) for c, order in orders.items()})


@dataclass(frozen=True)
class MemoryScheduler(HloPass):
    """Orders each sequential computation so that few bytes are live at once.

    `algorithm` is list, dfs, post-order or default. The default takes the lowest peak of the other
    three, and improves on it by search.
    """

    name = "hlo-memory-scheduler"
    algorithm: str = "default"

    def run(self, module: hlo.HloModuleOp) -> None:
        if self.algorithm not in ALGORITHMS:
            raise hlo.HloError(f"unknown scheduler '{self.algorithm}'; choose from {', '.join(ALGORITHMS)}")
        prints = footprints(Dataflow(module))
        write_orders(module, prints, choose_orders(prints, ALGORITHMS[self.algorithm]))


@dataclass(frozen=True)
class Descheduler(HloPass):
    """Drops the schedule."""

    name = "hlo-descheduler"

    def run(self, module: hlo.HloModuleOp) -> None:
        module.schedule = None


@dataclass(frozen=True)
class UpdateSchedule(HloPass):
    """Repairs the schedule after a foreign pass: deleted instructions leave it, the others keep their
    order, and new ones run as early as they can.
    """

    name = "hlo-update-schedule"

    def run(self, module: hlo.HloModuleOp) -> None:
        hlo.update_schedule(module)
