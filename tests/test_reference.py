"""The generated pages say what the definitions say."""

from pathlib import Path

import pytest

from xdsl_hlo.tools.reference import PAGES


@pytest.mark.parametrize("name", PAGES)
def test_page_is_current(name):
    is_current = (Path(__file__).parents[1] / "docs" / name).read_text(encoding="utf-8") == PAGES[name]()
    assert is_current, "run: python -m xdsl_hlo.tools.reference docs"
