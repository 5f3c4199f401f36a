import re

import pytest

from bsviz import Pattern, preset, preset_stack
from bsviz.bench.suite import recording
from bsviz.charts.chart import Chart
from bsviz.course import library
from bsviz.course.facts import FACTS
from bsviz.course.placeholders import PLACEHOLDER, names_in
from bsviz.course.present import mark, present
from bsviz.course.subject import Subject
from bsviz.prediction import cards
from bsviz.quality import training

COURSE = library.course()

# The choice that each step's explanation was written for. Links to these lessons must keep opening.
ANSWERS = {
    "blocks": [2, 0, 2, 0],
    "softmax": [1, 0, 2],
    "causality": [1, 1, 1],
    "hops": [1, 1, 2, 2, 2],
    "counting": [1, 1, 1],
    "online-softmax": [2, 1, 1, 0],
    "sharing-work": [0, 2, 1, 0],
    "measured": [2, 2, 1, 1],
    "exact": [0, 2, 1, 2],
    "sinks": [1, 2, 2, 0],
    "real-models": [2, 1, 0],
    "choosing-blocks": [0, 1, 2, 2],
    "review": [1, 2, 0, 1],
}


def test_every_shipped_file_loads():
    assert (list(COURSE.lessons), len(COURSE.challenges), COURSE.problems) == (list(ANSWERS), 5, [])


@pytest.mark.parametrize("name", ANSWERS)
def test_every_step_computes_the_answer_that_it_explains(name, monkeypatch):
    monkeypatch.setattr(training, "STEPS", 200)
    steps = COURSE.lessons[name].steps
    shown = [present(step) for step in steps]
    assert [each.right_choice for each in shown] == ANSWERS[name]
    for step, each in zip(steps, shown, strict=True):
        assert not isinstance(each.figure, Chart) or each.figure.finished()["data"]
        assert not any(re.search(r"\d\.(?!\d)", label) for label in each.choices)
        prose = PLACEHOLDER.sub("", step.text + step.question + step.explanation)
        assert not re.search(r"\d", prose), "a number must be computed"
        assert not names_in(each.text + each.question + each.explanation)
        is_recorded = any("recorded" in name for name in [*step.facts, step.figure])
        assert is_recorded == any(source.startswith("A recording") for source in each.sources)


def test_the_answers_that_are_given_in_words_are_true_of_their_models():
    def value(fact, model, seq_len=131_072):
        return FACTS[fact].value(Subject(preset("dense"), model=preset_stack(model, seq_len)))

    assert (
        1.9 < value("model_cache", "gemma-3-27b", 262_144) / value("model_cache", "gemma-3-27b") < 2
    )
    assert 1 < value("model_cache_share", "deepseek-v3.2") < 1.3
    # Each 2-byte number takes a multiplication and an addition for each query head that shares it.
    assert value("model_operations_per_byte", "gpt-oss-120b") == 64 / 8


def test_the_lesson_and_the_roofline_agree_on_the_card_s_operations_per_byte():
    in_lesson = FACTS["recorded_operations_per_byte"].value(Subject(preset("dense")))
    assert in_lesson == cards.load("h200").measurements.ceilings.ridge


def test_the_recorded_speedup_is_for_the_pattern_beside_it():
    recorded = Pattern.from_dict(recording.shipped().breakdown.spec)
    assert COURSE.lessons["measured"].steps[2].pattern == recorded


@pytest.mark.parametrize("challenge", COURSE.challenges.values(), ids=list(COURSE.challenges))
def test_each_solution_solves_its_challenge_and_trivial_patterns_do_not(challenge):
    def solves(pattern):
        return all(each.is_met for each in mark(challenge, pattern))

    assert solves(challenge.solution), mark(challenge, challenge.solution)
    start = challenge.start
    assert not solves(start)
    assert not solves(start.replace(rules=[]))
    assert not solves(start.replace(rules=[{"type": "dense"}]))
    assert not solves(challenge.solution.replace(documents=[64] * 64))
    assert not solves(challenge.solution.replace(seq_len=2048))
