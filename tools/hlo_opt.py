"""hlo-opt: xdsl-opt with errors that read as messages."""

import sys

from xdsl.xdsl_opt_main import xDSLOptMain

from xdsl_hlo.dialects.errors import HloError


def main() -> None:
    try:
        xDSLOptMain("Runs passes on HLO modules.").run()
    except HloError as error:
        sys.exit(f"error: {error}")
