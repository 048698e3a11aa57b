"""hlo-opt: xdsl-opt that tells formats apart by content, and whose errors read as messages."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.formats.reader import check_size, read
from xdsl_hlo.tools.errors import reporting_errors
from xdsl_hlo.tools.progress import showing_progress

SEPARATOR = "// -----"
ERRORS = (HloError, DiagnosticException, ParseError)


class HloOpt(xDSLOptMain):
    def setup_pipeline(self) -> None:
        try:
            super().setup_pipeline()
        except ValueError as error:  # an unknown pass, or a bad option
            raise HloError(str(error)) from None

    def chunks(self) -> Iterator[bytes]:
        """The parts of the input, each after enough empty lines that it keeps its line numbers."""
        stream, _ = self.get_input_stream()
        with stream:
            if self.args.input_file is not None:
                check_size(Path(self.args.input_file).stat().st_size, self.args.input_file)
            content = stream.read()
        separator = re.compile(b"^" + SEPARATOR.encode(), re.MULTILINE)
        lines = 0
        for chunk in separator.split(content) if self.args.split_input_file else [content]:
            yield b"\n" * lines + chunk
            lines += chunk.count(b"\n")

    def process(self, chunk: bytes) -> str:
        try:
            module = read(chunk, self.get_input_name(), self.ctx, verify=not self.args.disable_verify)
            if self.pipeline.passes:
                self.apply_passes(module)
            return self.output(module)
        except ERRORS as error:
            if not (self.args.verify_diagnostics or self.args.parsing_diagnostics):
                raise
            return f"error: {error}\n"

    def output(self, module: ModuleOp) -> str:
        try:
            return self.output_resulting_program(module)
        except ValueError as error:  # a bad option of the target
            raise HloError(str(error)) from None

    def run(self) -> None:
        """Nothing is written until all has gone well."""
        chunks = list(self.chunks())
        with showing_progress():
            text = f"{SEPARATOR}\n".join(map(self.process, chunks))
        if self.args.output_file in (None, "-"):
            sys.stdout.write(text)
            sys.stdout.flush()
        else:
            Path(self.args.output_file).write_text(text, encoding="utf-8")


def main(arguments: Sequence[str] | None = None) -> None:
    with reporting_errors(*ERRORS, ArgSpecParseError):
        HloOpt("Runs passes on HLO text, StableHLO text or the hlo dialect.", arguments).run()
