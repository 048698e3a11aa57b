"""hlo-report: where a module's memory goes. It plans from shapes alone, and emits and runs nothing."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from xdsl_hlo.compiler import rare_collections
from xdsl_hlo.dialects import hlo
from xdsl_hlo.loading import parse
from xdsl_hlo.runtime.files import replacing
from xdsl_hlo.tools.errors import reporting_errors
from xdsl_hlo.tools.inputs import add_input_options, read_input, require_input
from xdsl_hlo.tools.progress import showing_progress
from xdsl_hlo.tools.report.findings import Findings, Table, printable

SUMMARY_ROWS = 8


def _lines(table: Table) -> Iterator[str]:
    yield f"\n{table.title}. {printable(table.lead)}"
    rows = [list(map(printable, row)) for row in (table.columns, *table.rows)] if table.rows else []
    widths = [max(map(len, cells)) for cells in zip(*(row for row in rows if len(row) > 1))]
    for row in rows:
        cells = [
            cell.strip().rjust(width) if heading.endswith(" ") and len(row) > 1 else cell.ljust(width)
            for cell, width, heading in zip(row, widths, table.columns)
        ]
        yield "  " + "  ".join(cells).rstrip()


def _findings(options: argparse.Namespace, text: bytes, source: str) -> Findings:
    with rare_collections():
        return Findings.of(hlo.only_module(parse(text, source)), options.memory_limit, options.threads)


def _summarize(options: argparse.Namespace) -> None:
    text, source = read_input(options.file)
    with showing_progress():
        findings = _findings(options, text, source)
    print(f"@{printable(findings.after.module.id)}: {findings.verdict()}")
    for table in (findings.totals(), *findings.tables(SUMMARY_ROWS)):
        print(*_lines(table), sep="\n")


def _write_page(options: argparse.Namespace) -> None:
    from xdsl_hlo.tools.report.page import page  # only this needs matplotlib

    text, source = read_input(options.file)
    with replacing(options.output) as file, showing_progress():
        findings = _findings(options, text, source)
        file.write(page(findings, Path(source).name).encode())
    print(f"wrote {options.output}. {findings.verdict()}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="hlo-report", description="Shows where a module's memory goes.")
    add_input_options(parser)
    parser.add_argument("-o", "--output", metavar="PAGE.html", type=Path, help="default: print a summary")
    options = parser.parse_args(arguments)
    require_input(parser, options)
    with reporting_errors():
        (_write_page if options.output else _summarize)(options)
