import csv
import io
from urllib.parse import quote

import pytest

from bsviz.cli import main
from bsviz.course import library
from bsviz.formats import links
from specs import window

CHALLENGE = library.course().challenges["small-world"]
OWN = CHALLENGE.start.replace(rules=[window(0), {"type": "global", "positions": [5]}])


def link(pattern, challenge="small-world"):
    return f"http://class.example/challenges?challenge={challenge}&pattern={links.encode(pattern)}"


def sheet(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def grade(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("BSVIZ_LESSONS", "")

    def run(text, *flags, encoding="utf-8"):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        status = main(["grade", str(tmp_path / "sheet.csv"), *flags])
        out, err = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(out))) if status == 0 else err

    return run


def test_each_row_gets_its_goals_and_copies_are_flagged(grade):
    disguised = OWN.replace(name="Mine", rules=[*reversed(OWN.rules)], add_blocks=[[9, 9]])
    entries = [OWN, disguised, CHALLENGE.solution, CHALLENGE.start]
    rows = grade(sheet([("name", "link"), *zip("ABCD", map(link, entries), strict=True)]))
    assert [row["solved"] for row in rows] == ["yes", "yes", "yes", "no"]
    assert [row["same_as"] for row in rows] == ["B", "A", "", ""]
    assert [row["same_as_solution"] for row in rows] == ["no", "no", "yes", "no"]
    assert [row["goal_1_found"] for row in rows] == ["2", "2", "2", "32"]
    assert rows[0]["goal_2_found"] == f"{(64 + 2 * 63) / 64**2:.1%}"


def test_a_broken_link_is_its_own_row_s_result(grade):
    broken = {
        link(OWN)[:-9]: "cut off",
        "": "no link",
        "http://class.example/challenges?challenge=small-world": "holds no pattern",
        "http://class.example/?pattern=draft.abc": "student's browser",
        link(OWN, "smal-world"): "small-world",
        link(OWN.replace(causal=True)): "The challenge needs",
    }
    *rows, last = grade(sheet([("name", "link"), *(("A", each) for each in [*broken, link(OWN)])]))
    for row, problem in zip(rows, broken.values(), strict=True):
        assert (row["solved"], problem in row["problem"]) == ("no", True), row
    assert last["solved"] == "yes"
    assert rows[0]["challenge"] == last["challenge"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        (["Name ", "LINK"], ["Zoë Ng", link(OWN)], {"delimiter": ";", "quoting": csv.QUOTE_ALL}),
        (["link", "name"], [f" {link(OWN)}.", "Zoë Ng"], {"delimiter": "\t"}),
        (
            ["Timestamp", "First name", "Last name", "Paste your challenge link"],
            ["1/2/2026", "Zoë", "Ng", f"https://mail.example/?url={quote(link(OWN), safe='')}&x=1"],
            {},
        ),
        (["PK", "Name", "Your name", "Your link"], ["1", "", "Zoë Ng", link(OWN)], {}),
        (["Name (last, first)", "Link"], ["Zoë Ng", link(OWN)], {"delimiter": ";"}),
        (["name", "link", "Which challenge was hardest?"], ["Zoë Ng", link(OWN), "no-hubs"], {}),
        (["name", "link", "challenge"], ["Zoë Ng", link(OWN, ""), "A small world"], {}),
    ],
)
def test_a_sheet_as_people_save_it_gives_the_clean_result(grade, header, cells, options, encoding):
    clean = grade(sheet([("name", "link"), ("Zoë Ng", link(OWN))]))
    assert grade(sheet([header, cells, [""] * 2], **options), encoding=encoding) == clean


@pytest.mark.parametrize("joined_by", [" ", "\n", ", ", None])
def test_every_link_of_a_row_is_marked(grade, joined_by):
    cells = [link(OWN), link(OWN, "no-hubs")]
    cells = [joined_by.join(cells), ""] if joined_by else cells
    rows = grade(sheet([("name", "link", "link 2"), ("A", *cells)]))
    marks = [(row["name"], row["challenge"], row["solved"]) for row in rows]
    assert marks == [("A", "small-world", "yes"), ("A", "no-hubs", "no")]


def test_names_stay_text(grade):
    names = ["007", "NA", "=1+1", 'Lee, "Al"']
    rows = grade(sheet([("name", "link"), *((name, link(OWN)) for name in names)]))
    assert [row["name"] for row in rows] == ["007", "NA", "'=1+1", 'Lee, "Al"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("who,where\nA,b\n", '"name" and "link"'),
        ("name,link\n", "no row below"),
        ('name,link\n"A,b\nC,d\n', "not valid CSV"),
        ("PK\x03\x04", "save it as CSV"),
    ],
)
def test_a_sheet_that_cannot_be_read_is_refused(grade, text, message):
    assert message in grade(text)


def test_a_teacher_s_own_challenge_is_marked(grade, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'title = "T"\ntext = "x"\nhint = "h"\ngoals = [{ fact = "diameter", at_most = 2 }]\n'
        "start = { seq_len = 4096, block_size = 64 }\nsolution = { preset = 'bigbird' }\n"
    )
    text = sheet([("name", "link"), ("A", link(OWN, "mine"))])
    assert "add --lessons" in grade(text)[0]["problem"]
    assert grade(text, "--lessons", str(tmp_path))[0]["solved"] == "yes"


def test_challenges_with_one_title_are_not_confused(grade, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'title = "A small world"\ntext = "x"\nhint = "h"\n'
        'goals = [{ fact = "diameter", at_most = 1 }]\n'
        "start = { seq_len = 4096, block_size = 64 }\nsolution = { preset = 'dense' }\n"
    )
    entries = [
        ("A", link(OWN, "mine"), "A small world"),
        ("B", link(OWN), "A small world"),
        ("C", link(OWN, ""), "A small world (mine)"),
        ("D", link(OWN, ""), "A small world"),
    ]
    *rows, unclear = grade(
        sheet([("name", "link", "challenge"), *entries]), "--lessons", str(tmp_path)
    )
    marks = [(row["challenge"], row["solved"]) for row in rows]
    assert marks == [("mine", "no"), ("small-world", "yes"), ("mine", "no")]
    assert unclear["problem"].endswith("Name one of them: small-world, mine.")


def test_the_starting_lesson_is_valid_and_overwrites_nothing(tmp_path, capsys):
    from bsviz.course.checking import check_item

    assert main(["lessons", "new", str(tmp_path / "new")]) == 0
    path = tmp_path / "new" / "my-lesson.toml"
    assert check_item(library.parse(path.read_bytes())) == []
    path.write_text("mine")
    assert main(["lessons", "new", str(path)]) == 2
    assert (path.read_text(), "already exists" in capsys.readouterr().err) == ("mine", True)
