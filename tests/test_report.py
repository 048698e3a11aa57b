"""hlo-report: its figures, its summary, and its page in a browser."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import hlo_of, parse
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import xdsl_hlo
from xdsl_hlo.analysis.footprint import live_peak
from xdsl_hlo.tools import hlo_report
from xdsl_hlo.tools.report import charts
from xdsl_hlo.tools.report.findings import Findings

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
NAME = "</title></td><script>alert(1)</script><b>$x^$ & é"
SOURCE = f'op_name="{NAME}" source_file="m.py" source_line=7'

# The scores take 149 GiB, and the weights are elided.
HUGE = f"""HloModule huge
ENTRY e {{
  x = f32[200000,64] parameter(0)
  w = f32[200000,64] constant({{...}})
  s = f32[200000,200000] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
  p = f32[200000,200000] exponential(s), metadata={{{SOURCE}}}
  q = f32[200000,200000] sort(p), dimensions={{1}}, to_apply=less, metadata={{{SOURCE}}}
  y = f32[200000,64] dot(q, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  ROOT r = (f32[200000,64], f32[200000,64]) tuple(y, x)
}}
less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }}"""


def scan_gradient():
    def loss(w, h):
        return jax.lax.scan(lambda h, _: (jnp.tanh(h @ w), None), h, length=64)[0].sum()

    return hlo_of(jax.grad(loss), jnp.ones((8, 8)), jnp.ones((8, 8)))


def layers_gradient():
    def loss(w, h):
        for _ in range(5):
            h = jnp.tanh(h @ w)
        return jax.lax.cond(h[0, 0] > 0, jnp.sum, jnp.max, h)

    return hlo_of(jax.grad(loss), jnp.ones((64, 64)), jnp.ones((2048, 64)))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("huge.hlo").write_text(HUGE, encoding="utf-8")


@pytest.mark.parametrize(("make", "limit"), [(scan_gradient, "24KiB"), (layers_gradient, "3000KiB")])
def test_the_figures_are_those_of_the_executable(make, limit):
    text = make()
    findings = Findings.of(parse(text), limit, 2)
    assert findings.before.memory == xdsl_hlo.compile(text, threads=2).memory
    assert findings.after.memory.peak_bytes <= findings.limit < findings.before.memory.peak_bytes
    for plan in (findings.before, findings.after):
        assert sum(buffer.bytes for buffer in plan.at_peak()) == live_peak(plan.module)
        boxes = [(b.first, b.last, start, start + b.size) for b in plan.buffers for start in b.offsets]
        assert max(box[3] for box in boxes) == plan.memory.temp_bytes
        for a, b in itertools.combinations(boxes, 2):
            assert a[1] < b[0] or b[1] < a[0] or a[3] <= b[2] or b[3] <= a[2]
    rows = {table.key: table.rows for table in findings.tables(10)}
    assert rows["recomputed"] and rows["added"]


def test_summary_of_a_model_that_no_machine_here_holds(capsys):
    hlo_report.main(["huge.hlo", "--memory-limit=1GiB", "--threads=2"])
    output = capsys.readouterr().out
    assert output.startswith("@huge: Fits in 1.0 GiB")
    assert re.search(r"%tiles +f32\[\d+,200000\]", output)
    assert re.search(r"f32\[200000,64\] +48.8 MiB +1 +a constant or an argument is a result", output)
    assert f"{NAME} (m.py:7)" in output


def test_a_limit_that_cannot_be_met_shows_the_lowest_plan(capsys):
    hlo_report.main(["huge.hlo", "--memory-limit=1MiB", "--threads=2"])
    with pytest.raises(xdsl_hlo.MemoryLimitError) as error:
        xdsl_hlo.compile(HUGE, memory_limit="1MiB", threads=2)
    output = capsys.readouterr().out
    assert "Does not fit in 1.0 MiB" in output and "Lowest plan" in output
    assert f"({error.value.lowest_peak} bytes)" in output


def test_escape_codes_do_not_reach_the_terminal(capsys):
    Path("huge.hlo").write_text(HUGE.replace(NAME, "\x1b[2J"))
    hlo_report.main(["huge.hlo"])
    output = capsys.readouterr().out
    assert r"\x1b[2J" in output and "\x1b" not in output


def test_a_module_without_steps_has_a_page():
    Path("empty.hlo").write_text("ENTRY e { ROOT r = () tuple() }")
    hlo_report.main(["empty.hlo", "-o", "page.html"])
    assert "There are no temporaries" in Path("page.html").read_text(encoding="utf-8")


def test_only_the_page_needs_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for name in ("charts", "page"):
        monkeypatch.delitem(sys.modules, f"xdsl_hlo.tools.report.{name}", raising=False)
    hlo_report.main(["huge.hlo"])
    with pytest.raises(SystemExit, match=r"pip install 'xdsl-hlo\[report\]'"):
        hlo_report.main(["huge.hlo", "-o", "page.html"])
    assert os.listdir() == ["huge.hlo"]


class Document(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_in_a_browser(tmp_path):
    hlo_report.main(["huge.hlo", "--memory-limit=150MiB", "--threads=2", "-o", "page.html"])
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1200,1400", "--screenshot=page.png"]
    command = [BROWSER, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    document = Document(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode())

    assert document.tags.count("svg") == 2 and not {"script", "b", "link"}.intersection(document.tags)
    assert all(link.startswith(("#", "data:")) for link in document.links)
    assert {tag for tag, text in document.texts if NAME in text} == {"td", "title"}
    pixels = imread("page.png")[..., :3]
    for color in (charts.FIXED, charts.AT_PEAK):
        assert (np.abs(pixels - to_rgb(color)).max(axis=-1) < 0.01).sum() > 5000
