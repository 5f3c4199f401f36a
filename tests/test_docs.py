import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

import bsviz
from bsviz.cli import main
from bsviz.cli.arguments import parser
from bsviz.course import facts, library, model, present, visuals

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


@every_page
def test_the_examples_run(page):
    for code in blocks(page, "python"):
        exec(code, {})
    for text in blocks(page, "toml"):
        item = library.parse(text.encode())
        if isinstance(item, model.Lesson):
            assert all("{" not in present.present(step).explanation for step in item.steps)
        else:
            assert all(mark.is_met for mark in present.mark(item, item.solution))
    for line in re.findall(r"\bbsviz (.+)", "".join(blocks(page, "sh")).replace("\\\n", "")):
        words = shlex.split(line, comments=True)
        # Serving never ends, and a recording needs a GPU, so those are only parsed.
        if parser().parse_args(words).run.__name__ != "serve" and "--record" not in words:
            assert main(words) == 0


def test_every_fact_and_figure_that_a_lesson_may_name_is_listed():
    named = set(re.findall(r"`([\w-]+)`", (ROOT / "docs" / "teaching.md").read_text("utf-8")))
    assert {*facts.FACTS, *visuals.VISUALS} <= named
