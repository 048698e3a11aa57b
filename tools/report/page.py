"""The report as one page of HTML, which has no scripts and loads nothing."""

from collections.abc import Sequence
from html import escape

from xdsl_hlo.tools.report.charts import arena_chart, memory_chart
from xdsl_hlo.tools.report.findings import Findings, Table, printable

MOST_ROWS = 2000

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1f2937; background: white; margin: 0; }
main { max-width: 1120px; margin: 0 auto; padding: 20px 24px 48px; }
h1 { font-size: 22px; margin: 0; overflow-wrap: anywhere; }
h1 small { font-size: 14px; font-weight: normal; color: #6b7280; margin-left: 8px; }
h2 { font-size: 16px; margin: 22px 0 0; }
p { margin: 2px 0 8px; color: #566070; overflow-wrap: anywhere; }
#verdict { margin: 10px 0; padding: 8px 12px; font-size: 15px; color: inherit; border-left: 4px solid; }
#verdict.fits { background: #edf8f2; border-color: #4fae86; }
#verdict.misses { background: #fdf0f0; border-color: #c93838; }
svg { width: 100%; height: auto; display: block; }
svg text { pointer-events: none; }
.buffer:hover path { stroke: #1f2937 !important; stroke-width: 1 !important; }
.rows { max-height: 440px; overflow: auto; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th { position: sticky; top: 0; background: #f3f4f6; font-weight: 600; }
th, td { padding: 3px 10px; text-align: left; white-space: nowrap; vertical-align: top; }
td { border-bottom: 1px solid #eceef1; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
td.source { white-space: normal; overflow-wrap: anywhere; width: 100%; min-width: 16em; color: #566070; }
"""


def page(findings: Findings, source: str) -> str:
    name, totals = _text(findings.after.module.id), findings.totals()
    sections = "".join(_section(table) for table in findings.tables(MOST_ROWS))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: memory</title>
<style>{_STYLE}</style>
</head>
<body><main>
<h1>{name}<small>{_text(source)}</small></h1>
<p id="verdict" class="{"fits" if findings.fits else "misses"}">{_text(findings.verdict())}</p>
<section id="totals">{_table(totals)}<p>{_text(totals.lead)}</p></section>
<h2>Memory along the schedule</h2>
<p>A step is one kernel, and a loop's body is shown once. The peak also counts the gaps in the arena.</p>
{memory_chart(findings)}
<h2>The arena</h2>
<p>Where each temporary lies, and when. Point at one for its name. Numbers refer to the table below.</p>
{arena_chart(findings)}
{sections}</main></body>
</html>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _section(table: Table) -> str:
    heading = f"<h2>{_text(table.title)}</h2><p>{_text(table.lead)}</p>"
    return f'<section id="{table.key}">{heading}{_table(table) if table.rows else ""}</section>\n'


def _table(table: Table) -> str:
    kinds = ["number" if c.endswith(" ") else "source" if c == "source" else "name" for c in table.columns]

    def row(cells: Sequence[str], tag: str = "td") -> str:
        if len(cells) == 1:
            return f'<tr><td colspan="{len(kinds)}">{_text(cells[0])}</td></tr>\n'
        content = "".join(f'<{tag} class="{kind}">{_text(cell)}</{tag}>' for kind, cell in zip(kinds, cells))
        return f"<tr>{content}</tr>\n"

    return f'<div class="rows"><table>{row(table.columns, "th")}{"".join(map(row, table.rows))}</table></div>'
