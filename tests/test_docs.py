import json
import re
import runpy
from pathlib import Path

import pytest

import bsviz

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_the_figures_are_those_of_the_recording():
    script = runpy.run_path(str(ROOT / "docs" / "update_figures.py"))
    for page in script["PAGES"]:
        assert script["updated"](page.read_text("utf-8")) == page.read_text("utf-8")


def test_the_readme_s_example_prints_what_it_says(capsys):
    exec(blocks(PAGES[0], "python")[0], {})
    assert capsys.readouterr().out == "622 2\n"


def test_the_spec_s_example_loads():
    spec = json.loads(blocks(ROOT / "docs" / "spec.md", "json")[0])
    assert bsviz.Pattern.from_dict(spec).block_mask()[40, 7]


@every_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
