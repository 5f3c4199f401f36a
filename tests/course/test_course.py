import re

import pytest

from bsviz import Pattern, PatternError
from bsviz.course import library
from bsviz.course.model import PLACEHOLDER
from bsviz.course.present import mark, present
from bsviz.quality import training
from bsviz.speed import recording

COURSE = library.course()
STEP = """title = "Mine"
[[steps]]
title = "First"
text = "It has {allowed_pairs} pairs."
pattern = { preset = "diagonal", seq_len = 8, block_size = 4 }
"""

# The choice that each step's explanation was written for. Links to these lessons must keep opening.
ANSWERS = {
    "blocks": [2, 0, 2, 0],
    "softmax": [1, 0, 2],
    "causality": [1, 1, 1],
    "hops": [1, 1, 2, 2, 2],
    "counting": [1, 1, 1],
    "measured": [2, 2, 1, 1],
    "exact": [0, 2, 1, 2],
    "sinks": [1, 2, 2, 0],
}


def test_the_course_is_whole():
    assert (list(COURSE.lessons), len(COURSE.challenges), COURSE.problems) == (list(ANSWERS), 5, [])


@pytest.mark.parametrize("name", ANSWERS)
def test_every_step_computes_the_answer_that_it_explains(name, monkeypatch):
    monkeypatch.setattr(training, "STEPS", 200)
    steps = COURSE.lessons[name].steps
    shown = [present(step) for step in steps]
    assert [each.right_choice for each in shown] == ANSWERS[name]
    for step, each in zip(steps, shown, strict=True):
        for visual in (each.picture, each.figure):
            assert isinstance(visual, (str, type(None))) or visual.finished().to_dict()["data"]
        prose = PLACEHOLDER.sub("", step.text + step.question + step.explanation)
        assert not re.search(r"\d", prose), "a number must be computed"
        assert "{" not in each.text + each.question + each.explanation
        is_recorded = any("recorded" in name for name in [*step.facts, step.figure])
        assert is_recorded == any(source.startswith("A recording") for source in each.sources)


def test_the_recorded_speedup_is_for_the_pattern_beside_it():
    recorded = Pattern.from_dict(recording.shipped().breakdown.spec)
    assert COURSE.lessons["measured"].steps[2].pattern == recorded


@pytest.mark.parametrize("challenge", COURSE.challenges.values(), ids=list(COURSE.challenges))
def test_each_solution_solves_its_challenge_and_nothing_lazy_does(challenge):
    def solves(pattern):
        return all(each.is_met for each in mark(challenge, pattern))

    assert solves(challenge.solution), mark(challenge, challenge.solution)
    start = challenge.start
    assert not solves(start)
    assert not solves(start.replace(rules=[]))
    assert not solves(start.replace(rules=[{"type": "dense"}]))
    assert not solves(challenge.solution.replace(documents=[64] * 64))
    assert not solves(challenge.solution.replace(seq_len=2048))


def test_a_teacher_s_lesson_is_added_and_a_broken_one_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("BSVIZ_LESSONS", str(tmp_path))
    (tmp_path / "9-mine.toml").write_text(STEP)
    (tmp_path / "broken.toml").write_text("title = ")
    course = library.course()
    assert present(course.lessons["mine"].steps[0]).text == "It has 32 pairs."
    assert [problem.split(":")[0] for problem in course.problems] == ["broken.toml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            STEP.replace("allowed_pairs", "alowed_pairs"),
            r'steps\[0\] names the fact.*"allowed_pairs"',
        ),
        (STEP + 'figur = "row"', 'did you mean "figure"'),
        (STEP + 'question = "Why?"', "needs a question, an answer"),
        (STEP + "query = 8", "tokens run from 0 to 7"),
        (
            STEP.replace("seq_len = 8", "seq_len = 0"),
            r"steps\[0\].pattern seq_len must be at least 1",
        ),
    ],
)
def test_a_mistake_in_a_lesson_names_its_place(text, message):
    with pytest.raises(PatternError, match=message):
        library.parse(text.encode())
