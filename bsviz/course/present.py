"""Computes what a step shows, and marks a challenge."""

import math
import re
from dataclasses import dataclass
from typing import Any

from bsviz.compute import summaries
from bsviz.course.facts import FACTS, Subject
from bsviz.course.model import OTHER, PLACEHOLDER, Challenge, Goal, Step
from bsviz.course.visuals import VISUALS, Visual, token_picture
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import layout_of
from bsviz.progress import Report, silent


@dataclass(frozen=True)
class Shown:
    text: str
    question: str
    choices: tuple[str, ...]
    right_choice: int | None
    answer: str
    explanation: str
    picture: Visual | None
    figure: Visual | None
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Mark:
    goal: str
    found: str
    is_met: bool


def _nearest(choices: tuple[Any, ...], value: Any) -> int:
    if isinstance(value, str) or isinstance(choices[0], str):
        if value not in choices:
            raise PatternError(f"The lesson's answer is {value}, which is none of its choices.")
        return choices.index(value)
    # Guesses differ by factors, so nearness is a ratio wherever that is defined.
    scale = math.log if min(value, *choices) > 0 else float
    value = min(value, max(choices))
    return min(range(len(choices)), key=lambda at: abs(scale(choices[at]) - scale(value)))


def _rounded(label: str) -> str:
    """A rough choice should not look precise."""
    return re.sub(r"(\.\d*?)0+(?=\D|$)", r"\1", label).replace(".%", "%").replace(".×", "×")


def present(step: Step, report: Report = silent) -> Shown:
    sources: list[str] = []
    query = -1 if step.query is None else step.query
    own, other = (
        Subject(pattern, query, step.faults, step.task, report, sources)
        for pattern in (step.pattern, step.other or step.pattern)
    )
    report(0, "Computing the step")
    # A pattern past the limits must fail here, with a message, and not when the page draws it.
    layout_of(step.pattern)
    facts = {name: FACTS[name.removeprefix(OTHER)] for name in sorted(step.facts)}
    values = {
        name: fact.value(other if name.startswith(OTHER) else own) for name, fact in facts.items()
    }

    def filled(text: str) -> str:
        return PLACEHOLDER.sub(lambda found: facts[found[1]].written(values[found[1]]), text)

    right, labels = None, []
    if step.question:
        right, written = _nearest(step.choices, values[step.answer]), facts[step.answer].written
        labels = [written(choice) for choice in step.choices]
        if labels[right] != written(values[step.answer]):
            labels = [f"about {_rounded(label)}" for label in labels]
    figure = VISUALS[step.figure](own) if step.figure else None
    return Shown(
        filled(step.text),
        filled(step.question),
        tuple(labels),
        right,
        filled(f"{{{step.answer}}}") if step.answer else "",
        filled(step.explanation),
        token_picture(own, marks_query=step.query is not None),
        figure,
        tuple(dict.fromkeys(sources)),
    )


def _mark(goal: Goal, subject: Subject) -> Mark:
    fact = FACTS[goal.fact]
    if goal.one_of is not None:
        wanted = " or ".join(goal.one_of)
    elif goal.at_most is not None:
        wanted = f"at most {fact.written(goal.at_most)}"
    else:
        wanted = f"at least {fact.written(goal.at_least)}"
    title = f"{fact.title[0].upper()}{fact.title[1:]}: {wanted}"
    try:
        value = fact.value(subject)
    except PatternError as error:
        return Mark(title, str(error), False)
    if goal.one_of is not None:
        return Mark(title, value, value in goal.one_of)
    is_met = value <= goal.at_most if goal.at_most is not None else value >= goal.at_least
    return Mark(title, fact.written(value), bool(is_met))


def _frame(pattern: Pattern) -> str:
    documents = f", documents of {list(pattern.documents)}" if pattern.documents else ""
    return summaries.pattern_size(pattern) + documents


def mark(challenge: Challenge, pattern: Pattern, report: Report = silent) -> list[Mark]:
    """The first mark is for the size. The goals are looked at only once that is right."""
    wanted, found = _frame(challenge.start), _frame(pattern)
    size = Mark(wanted, found[:200], wanted == found)
    subject = Subject(pattern, report=report)
    return [size, *(_mark(goal, subject) for goal in challenge.goals if size.is_met)]
