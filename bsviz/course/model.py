"""What a lesson file and a challenge file may hold. docs/teaching.md describes each field."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, StrictStr, model_validator

from bsviz.course.facts import FACTS
from bsviz.course.visuals import NEED_TORCH, VISUALS
from bsviz.pattern import Pattern, preset
from bsviz.pattern.messages import shown, suggestion
from bsviz.pattern.rule import Frozen, Integer
from bsviz.quality.faulty import Fault

PLACEHOLDER = re.compile(r"\{([\w.]+)\}")
OTHER = "other."


def _pattern(value: Any) -> Any:
    if isinstance(value, dict) and "preset" in value:
        fields = dict(value)
        name, sizes = (
            fields.pop("preset"),
            [fields.pop(size, None) for size in ("seq_len", "block_size")],
        )
        return preset(name, *sizes).replace(**fields)
    return Pattern.from_dict(value)


def _check_name(name: str, known: Any, kind: str) -> None:
    if name not in known:
        raise ValueError(
            f"names the {kind} {shown(name)}, which is unknown; {suggestion(name, known)}"
        )


Written = Annotated[Pattern, BeforeValidator(_pattern)]


class Step(Frozen):
    title: StrictStr
    text: StrictStr
    pattern: Written
    other: Written | None = None
    query: Integer | None = None
    faults: tuple[Fault, ...] = ()
    task: Literal["retrieval", "local"] = "retrieval"
    question: StrictStr = ""
    answer: StrictStr = ""
    choices: tuple[Integer | FiniteFloat, ...] | tuple[StrictStr, ...] = ()
    explanation: StrictStr = ""
    figure: StrictStr = ""

    @property
    def facts(self) -> set[str]:
        texts = " ".join((self.text, self.question, self.explanation))
        return {*PLACEHOLDER.findall(texts), self.answer} - {""}

    @property
    def needs_torch(self) -> bool:
        named = (FACTS[name.removeprefix(OTHER)] for name in self.facts)
        return self.figure in NEED_TORCH or any(fact.needs_torch for fact in named)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in sorted(self.facts):
            _check_name(name.removeprefix(OTHER) if self.other else name, FACTS, "fact")
        if self.figure:
            _check_name(self.figure, VISUALS, "figure")
        if len({bool(self.question), bool(self.answer), len(self.choices) > 1}) > 1:
            raise ValueError("needs a question, an answer and two or more choices, or none of them")
        if self.query is not None and not 0 <= self.query < self.pattern.seq_len:
            raise ValueError(
                f"has query {self.query}, but tokens run from 0 to {self.pattern.seq_len - 1}"
            )
        return self


class Lesson(Frozen):
    title: StrictStr
    steps: Annotated[tuple[Step, ...], Field(min_length=1)]


class Goal(Frozen):
    fact: StrictStr
    at_most: Integer | FiniteFloat | None = None
    at_least: Integer | FiniteFloat | None = None
    one_of: tuple[StrictStr, ...] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_name(self.fact, FACTS, "fact")
        if [self.at_most, self.at_least, self.one_of].count(None) != 2:
            raise ValueError("needs exactly one of at_most, at_least and one_of")
        if (self.one_of is None) == (FACTS[self.fact].written is str):
            raise ValueError("must use one_of for a fact in words, and a limit for a number")
        return self


class Challenge(Frozen):
    title: StrictStr
    text: StrictStr
    hint: StrictStr
    start: Written
    """Its length, block size, causality and documents must stay."""
    solution: Written
    goals: Annotated[tuple[Goal, ...], Field(min_length=1)]
