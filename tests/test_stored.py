"""Modules as each release printed them, with every op and property. These files never change."""

from pathlib import Path

import pytest

import xdsl_hlo


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("stored/*.mlir")), ids=lambda path: path.stem
)
def test_what_a_release_printed_opens_whole(path):
    text = path.read_text(encoding="utf-8")
    assert str(xdsl_hlo.parse(text, path.name)) == text.rstrip()
