"""The Python blocks of each page run, in order, as one script.

A block that follows the line `<!-- needs: MODULE -->` runs in the extended tests alone.
"""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\n+)?```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(page, whole=False):
    """The page's code, on the lines that it has in the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        needed, code = block.groups()
        if needed is None or whole:
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + code
    return script


SCRIPTS = [
    *(pytest.param(page, False, id=page.name) for page in PAGES if script_of(page)),
    *(
        pytest.param(page, True, id=f"whole-{page.name}", marks=pytest.mark.extended)
        for page in PAGES
        if script_of(page, whole=True) != script_of(page)
    ),
]


@pytest.mark.parametrize(("page", "whole"), SCRIPTS)
def test_the_code_runs(page, whole, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}.py"
    script.write_text(script_of(page, whole), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except ImportError as error:
        if getattr(error.__cause__, "name", None) != "cupy":
            raise
        pytest.skip("the rest of the page needs CuPy")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    text = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    is_current = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == text
    assert is_current, "refresh it with: python docs/make_reference.py"
