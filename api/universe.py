"""What xDSL's tools find here: the dialect, the passes, the front end and the targets.

Every `xdsl-opt` run imports this, so nothing else is imported until it is used.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from xdsl.universe import Universe

from xdsl_hlo.passes import expand, fusion, groups, interop, memory, simplify, tiling


def _lazy(places: dict[str, str]) -> dict[str, Callable[[], Any]]:
    def loader(place: str) -> Callable[[], Any]:
        return lambda: resolve_name(f"xdsl_hlo.{place}")

    return {name: loader(place) for name, place in places.items()}


PASSES = (
    simplify.PASSES
    | expand.PASSES
    | tiling.PASSES
    | fusion.PASSES
    | memory.PASSES
    | groups.PASSES
    | interop.PASSES
)

UNIVERSE = Universe(
    all_dialects=_lazy({"hlo": "dialects.hlo:HLO"}),
    all_passes=_lazy(
        PASSES
        | {
            "hlo-cpu-pipeline": "passes.pipelines:CpuPipeline",
            "hlo-gpu-pipeline": "passes.pipelines:GpuPipeline",
        }
    ),
    all_frontends=_lazy({"hlo": "formats.driver:HloFrontend"}),
    all_targets=_lazy(
        {
            "hlo": "formats.driver:HloTarget",
            "hlo-llvm": "lowering.cpu.target:LlvmTarget",
            "hlo-ptx": "lowering.gpu.ptx:PtxTarget",
        }
    ),
)
