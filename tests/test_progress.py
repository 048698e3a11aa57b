"""The status line of long compilations."""

import os
import pty
import sys

import xdsl_hlo
from xdsl_hlo.tools import progress

TEXT = "ENTRY e { x = f32[2] parameter(0) ROOT y = f32[2] negate(x) }"


def on_a_terminal(monkeypatch, wait_for=b""):
    """What a terminal gets from a compilation that lasts until `wait_for` has been shown."""
    screen, end = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    shown = b""
    with open(end, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        with progress.showing_progress():
            xdsl_hlo.compile(TEXT)
            while wait_for not in shown:
                shown += os.read(screen, 1000)
        print("end", end="", file=stream, flush=True)
        while not shown.endswith(b"end"):
            shown += os.read(screen, 1000)
    os.close(screen)
    return shown


def test_a_long_compilation_shows_its_stage_and_then_clears_the_line(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    assert on_a_terminal(monkeypatch, b"generating machine code").endswith(b"\r\x1b[K\rend")


def test_a_short_compilation_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    assert on_a_terminal(monkeypatch) == b"end"


def test_a_pipe_gets_nothing(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.showing_progress():
        xdsl_hlo.compile(TEXT)
    assert capsys.readouterr().err == ""
