"""Turns pydantic's errors into sentences that say where the problem is and how to fix it."""

import difflib
import json
from collections.abc import Iterable, Sized
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from bsviz.pattern.rules import RULE_TYPES, Realised
from bsviz.pattern.spec import Spec

_MAX_PROBLEMS = 3
_REQUIREMENTS = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text",
    "string_unicode": "valid Unicode text",
    "tuple_type": "a list",
    "model_type": "an object",
    "model_attributes_type": 'an object such as {{"type": "window", "radius": 1}}',
    "literal_error": "{expected}",
    "enum": "{expected}",
    "greater_than_equal": "at least {ge:,}",
    "less_than_equal": "at most {le:,}",
    "string_too_long": "at most {max_length:,} characters long",
    "too_long": "a list of at most {max_length:,} entries",
    "too_short": "a list of {min_length:,} or more entries",
}


def shown(value: Any) -> str:
    """A value as its author would have written it in JSON, cut to fit in a sentence."""
    try:
        text = json.dumps(value)
        # Letters of any language are shown as they are, unless they could steer a terminal.
        if (readable := json.dumps(value, ensure_ascii=False)).isprintable():
            text = readable
    except (TypeError, ValueError, RecursionError):
        text = f"a {type(value).__name__}"
    return text if len(text) <= 60 else text[:57] + "..."


def suggestion(word: Any, choices: Iterable[str]) -> str:
    choices = [choice for choice in choices if choice != word]
    close = difflib.get_close_matches(str(word)[:100].lower(), choices, n=1)
    return f'did you mean "{close[0]}"?' if close else f"use one of {', '.join(choices)}"


def explain(error: ValidationError, *models: type[BaseModel]) -> str:
    """Describes a validation error. Field names are suggested from `models`, by default Spec."""
    return explain_problems(error.errors(), *models)


def explain_problems(problems: list[ErrorDetails], *models: type[BaseModel]) -> str:
    """Like `explain`, for some of an error's problems."""
    known = {name: each for model in models or (Spec,) for name, each in model.model_fields.items()}
    problems = [problem for problem in problems if not is_side_effect(problem)]
    # A misspelt field is also a missing one, and the misspelling is the better clue.
    problems.sort(key=lambda problem: problem["type"] != "extra_forbidden")
    sentences = [_sentence(problem, known) for problem in problems[:_MAX_PROBLEMS]]
    if len(problems) > _MAX_PROBLEMS:
        sentences.append(f"({len(problems) - _MAX_PROBLEMS:,} more)")
    return " ".join(text if text[-1] in "?)" else text + "." for text in sentences)


def first_problem(error: ValidationError) -> str:
    """The field and pydantic's own words, for files that bsviz writes and people seldom edit."""
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"]))
    return f"{field}: {first['msg']}" if field else first["msg"]


def is_side_effect(problem: ErrorDetails) -> bool:
    """pydantic drops a list's faulty entries, and then also finds the list too short."""
    if problem["type"] != "too_short" or not isinstance(problem["input"], Sized):
        return False
    return len(problem["input"]) > problem["ctx"]["actual_length"]


def _sentence(problem: ErrorDetails, fields: dict[str, Any]) -> str:
    steps, kind, context = list(problem["loc"]), problem["type"], problem.get("ctx", {})
    if len(steps) > 2 and steps[0] == "rules":
        # pydantic puts the rule's type into the path, where the user wrote nothing.
        fields = RULE_TYPES[str(steps.pop(2))].model_fields
        if "realised" in steps[:-1]:
            fields = Realised.model_fields
    place = "".join(
        f"[{step}]" if isinstance(step, int) else f".{str(step)[:60]}" for step in steps
    )[1:]

    if kind == "value_error":
        return f"{place} {context['error']}".strip()
    if kind == "extra_forbidden":
        return f"{place} is not a known field; {suggestion(steps[-1], fields)}"
    if kind == "missing" and isinstance(steps[-1], int):
        return f"{place} is missing; a block is written [query block, key block]"
    if kind == "missing":
        return f"{place} is missing; add it"
    if kind == "union_tag_not_found":
        return f"{place}.type is missing; use one of {', '.join(RULE_TYPES)}"
    if kind == "union_tag_invalid":
        tag = context["tag"]
        return f"{place}.type is {shown(tag)}, which is not a rule; {suggestion(tag, RULE_TYPES)}"
    if kind in _REQUIREMENTS:
        requirement = _REQUIREMENTS[kind].format(**context)
        return f"{place or 'it'} must be {requirement}, not {shown(problem['input'])}"
    return f"{place}: {problem['msg']}"
