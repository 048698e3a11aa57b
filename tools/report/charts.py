"""The report's charts, as SVG. Matplotlib never sees a name from the input, which it might read as TeX."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from io import StringIO
from typing import Any

from xdsl_hlo.analysis.memory import format_bytes
from xdsl_hlo.dialects import hlo
from xdsl_hlo.tools.report.findings import Findings, describe, printable
from xdsl_hlo.tools.report.timeline import Buffer, Timeline

try:
    from matplotlib import rc_context
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch, Rectangle
    from matplotlib.ticker import MaxNLocator
except ImportError:
    raise hlo.HloError("the page needs matplotlib: pip install 'xdsl-hlo[report]'") from None

FIXED, ARRAY, AT_PEAK, AGAIN, SCRATCH = "#d5dae1", "#6c9bd2", "#f0a13c", "#4fae86", "#a9b1bd"
INK, LIMIT, LOOP = "#1f2937", "#c93838", "#f1edfa"
WIDTH_INCHES = 11
# The largest buffers are shapes with a tooltip. The others share one bitmap, which bounds the page's size.
MOST_SHAPES = 600
MOST_LABELS = 20

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hlo-report",
    "svg.image_inline": True,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": SCRATCH,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}


@rc_context(_STYLE)
def memory_chart(findings: Findings) -> str:
    """Live bytes along the schedule, for each plan, on one scale."""
    figure = Figure(figsize=(WIDTH_INCHES, 2.9), layout="constrained")
    panels = figure.subplots(1, len(findings.plans), sharey=True, squeeze=False)[0]
    highest = max(plan.memory.peak_bytes for plan in findings.plans.values())
    unit, scale = _unit(highest)
    legend: list[Any] = [
        Patch(color=FIXED, label="arguments, constants and outputs"),
        Patch(color=ARRAY, label="temporaries"),
        Line2D([], [], color=AT_PEAK, marker="o", linestyle="", label="most alive"),
    ]
    for axes, (name, plan) in zip(panels, findings.plans.items()):
        fixed, live = plan.fixed_bytes / scale, [(plan.fixed_bytes + size) / scale for size in plan.profile]
        axes.axhspan(0, fixed, color=FIXED, linewidth=0)
        axes.stairs(live, baseline=fixed, fill=True, color=ARRAY, rasterized=len(live) > 5000)
        axes.plot(plan.peak_step + 0.5, max(live), "o", color=AT_PEAK, markersize=5, clip_on=False, zorder=4)
        axes.set_title(f"{name}: peak {format_bytes(plan.memory.peak_bytes)}")
        _step_axis(axes, plan)
    if findings.limit is not None and findings.limit <= 2 * highest:
        highest, label = max(highest, findings.limit), f"limit, {format_bytes(findings.limit)}"
        lines = [
            axes.axhline(findings.limit / scale, color=LIMIT, ls="--", lw=1, label=label) for axes in panels
        ]
        legend.append(lines[0])
    panels[0].set(ylabel=unit, ylim=(0, 1.05 * max(highest, 1) / scale))
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend))
    return _svg(figure, "memory", {})


@rc_context(_STYLE)
def arena_chart(findings: Findings) -> str:
    """Each buffer as a rectangle: its steps across, its bytes upwards."""
    plan, figure = findings.after, Figure(figsize=(WIDTH_INCHES, 3.9), layout="constrained")
    axes, (unit, scale) = figure.subplots(), _unit(plan.memory.temp_bytes)
    top = max(plan.memory.temp_bytes, 1) / scale
    again = {step.op for step in findings.recomputing}

    def color(buffer: Buffer) -> str:
        if buffer.first <= plan.peak_step <= buffer.last:
            return AT_PEAK
        if any(value.op in again for _, value in buffer.tenants):
            return AGAIN
        return ARRAY if buffer.tenants else SCRATCH

    def box(buffer: Buffer, offset: int) -> Rectangle:
        return Rectangle((buffer.first, offset / scale), buffer.last + 1 - buffer.first, buffer.size / scale)

    loops = [(first, last + 1 - first) for first, last in plan.spans.values()]
    axes.broken_barh(loops, (0, top), facecolor=LOOP, edgecolor="white", rasterized=len(loops) > MOST_SHAPES)
    places = [(buffer, offset) for buffer in plan.buffers for offset in buffer.offsets]
    places.sort(key=lambda place: -place[0].size * (place[0].last + 1 - place[0].first))
    tooltips: dict[str, str] = {}
    for number, (buffer, offset) in enumerate(places[:MOST_SHAPES]):
        shape, name = box(buffer, offset), f"buffer-{number}"
        # A white edge would swallow a thin buffer.
        is_thin = shape.get_width() < len(plan.steps) / 400 or shape.get_height() < top / 200
        shape.set(facecolor=color(buffer), edgecolor="white", linewidth=0 if is_thin else 0.4, gid=name)
        axes.add_artist(shape).set_in_layout(False)
        tooltips[name] = _tooltip(buffer, offset)
    if rest := places[MOST_SHAPES:]:
        corners, colors = [_corners(*place, scale) for place in rest], [color(buffer) for buffer, _ in rest]
        axes.add_collection(PolyCollection(corners, facecolors=colors, linewidths=0, rasterized=True))
    for rank, buffer in enumerate(plan.at_peak()[:MOST_LABELS], 1):
        for offset in buffer.offsets if buffer.size / scale > top / 36 else ():
            x, y = box(buffer, offset).get_center()
            axes.text(x, y, str(rank), ha="center", va="center_baseline", size=7.5, color=INK)
    axes.plot(plan.peak_step + 0.5, top * 1.02, "v", color=INK, markersize=5, clip_on=False)
    _step_axis(axes, plan)
    axes.set(ylabel=f"offset, {unit}", ylim=(0, top * 1.02))
    names = {ARRAY: "array", AT_PEAK: "alive at the peak", AGAIN: "recomputed", SCRATCH: "scratch"}
    legend = [Patch(color=c, label=name) for c, name in (names | {LOOP: "inside a loop or branch"}).items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend))
    return _svg(figure, "arena", tooltips)


def _corners(buffer: Buffer, offset: int, scale: int) -> list[tuple[float, float]]:
    left, right, low, high = buffer.first, buffer.last + 1, offset / scale, (offset + buffer.size) / scale
    return [(left, low), (right, low), (right, high), (left, high)]


def _tooltip(buffer: Buffer, offset: int) -> str:
    name, shape, source = describe(buffer, buffer.first)
    place = f"{format_bytes(buffer.size)} at offset {offset:,}, steps {buffer.first}-{buffer.last}"
    lines: Iterable[str] = filter(None, (f"{name} {shape}", place, source))
    return "\n".join(map(printable, lines))


def _unit(size: int) -> tuple[str, int]:
    power = min(4, max(0, (size.bit_length() - 2) // 10))
    return ("bytes", "KiB", "MiB", "GiB", "TiB")[power], 1024**power


def _step_axis(axes: Any, plan: Timeline) -> None:
    axes.set(xlabel="step of the schedule", xlim=(0, len(plan.profile)))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _svg(figure: Figure, name: str, tooltips: Mapping[str, str]) -> str:
    """For use inside HTML, where the ids of all charts must differ."""
    stream = StringIO()
    figure.savefig(
        stream, format="svg", dpi=150, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    text = stream.getvalue()

    def group(found: re.Match[str]) -> str:
        return (
            f"<g class='buffer'><title>{escape(tooltips[found[1]])}</title>"
            if found[1] in tooltips
            else "<g>"
        )

    text = re.sub(r'<g id="([^"]*)">', group, text[text.index("<svg") :])
    return text.replace("<svg", f'<svg id="{name}-chart" role="img" aria-label="{name} chart"', 1)
