"""Runs the examples of README.md and docs/*.md, each page from top to bottom in a folder of its own.

- The `python` blocks of a page share a namespace.
- An `sh` block runs if it calls one of our commands, and so do the `$ ` lines of a `console` block.
- The folder starts with a copy of `examples/`, and with a small module named `step.hlo`.

A comment on the line before a block changes what happens to it:

    <!-- not run: needs a GPU -->     it is skipped; give the reason
    <!-- file: layer.mlir -->         it is saved under that name, for later blocks to use
"""

import os
import re
import shutil
import subprocess
import sysconfig
import textwrap
from pathlib import Path

import pytest

from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.writer import write

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>not run|file): (?P<detail>.+?) -->\n+)?"
    r" *```(?P<language>\w*).*\n(?P<code>(?s:.*?))^ *```",
    re.MULTILINE,
)
OUR_COMMAND = re.compile(r"(?:^|[|&;/ ])(?:hlo-(?:opt|run|aot|report)|xdsl-opt|python3? -m xdsl_hlo)\b", re.M)
PROMPTED = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


def step_module():
    b = hlo.Builder.new_module("step")
    x, w = b.parameter(0, hlo.Shape(hlo.F32, (256, 64))), b.parameter(1, hlo.Shape(hlo.F32, (64, 64)))
    b.finish(b.reduce(b(hlo.TanhOp, b.dot(x, w)), [0]))
    return write(b.module)


def run_page(text, name):
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block["language"], textwrap.dedent(block["code"])
        line = text.count("\n", 0, block.start("code"))
        if block["mark"] == "file":
            Path(block["detail"]).write_text(code)
        elif block["mark"]:
            continue
        elif language == "python":
            exec(compile("\n" * line + code, name, "exec"), namespace)
        elif language in ("sh", "bash", "console"):
            run_commands(
                "\n".join(PROMPTED.findall(code)) if language == "console" else code, f"{name}:{line}"
            )


def run_commands(script, place):
    if OUR_COMMAND.search(script):
        assert not re.search(r"\bpip3? install", script), f"{place} installs things; mark it as not run"
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(
            command, env=os.environ | {"PATH": path}, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, f"{place} failed:\n{script}\n{done.stderr}"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path("step.hlo").write_text(step_module())
    run_page(page.read_text(encoding="utf-8"), str(page))


def test_broken_examples_are_noticed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("<!-- not run: it fails -->\n```python\n1 / 0\n```\n", "page")
    with pytest.raises(ZeroDivisionError):
        run_page("```python\nx = 0\n```\n\n```python\n1 / x\n```\n", "page")
    with pytest.raises(AssertionError, match="page:1 failed"):
        run_page("```console\n$ hlo-opt missing.hlo | cat\nits output\n```\n", "page")
