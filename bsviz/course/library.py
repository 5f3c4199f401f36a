"""Finds and reads the shipped lessons and challenges, and those in the host's own folder."""

import os
import tomllib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from bsviz.course.model import Challenge, Goal, Lesson, Step
from bsviz.errors import PatternError
from bsviz.formats import text
from bsviz.formats.files import read_bytes
from bsviz.pattern.messages import explain

FOLDER_VARIABLE = "BSVIZ_LESSONS"
_SHIPPED = [Path(__file__).with_name(name) for name in ("lessons", "challenges")]


@dataclass
class Course:
    """By the name in their links, which is the file's without its leading number."""

    lessons: dict[str, Lesson] = field(default_factory=dict)
    challenges: dict[str, Challenge] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """A broken file costs only itself."""


def parse(data: bytes) -> Lesson | Challenge:
    try:
        fields = tomllib.loads(text.decode(data))
        return (Challenge if "goals" in fields else Lesson).model_validate(fields)
    except PatternError:
        raise
    except ValidationError as error:
        raise PatternError(explain(error, Step, Goal, Lesson, Challenge)) from None
    except (ValueError, RecursionError) as error:
        raise PatternError(f"not valid TOML: {error}.") from None


@lru_cache(maxsize=256)
def _read(path: Path, modified: float) -> Lesson | Challenge:
    return parse(read_bytes(path))


def course() -> Course:
    """Files are read again when they change, so a teacher can write with the app running."""
    found, own = Course(), os.environ.get(FOLDER_VARIABLE)
    if own and not os.path.isdir(own):
        found.problems.append(f"{own} is not a folder, so no lessons were added.")
    for folder in [*_SHIPPED, *([Path(own)] if own else [])]:
        for path in sorted(folder.glob("[!.]*.toml")):
            name = path.stem.lstrip("0123456789").lstrip("-_ ") or path.stem
            try:
                item = _read(path, path.stat().st_mtime)
            except (PatternError, OSError) as error:
                found.problems.append(f"{path.name}: {error}")
                continue
            if isinstance(item, Lesson):
                found.lessons[name] = item
            else:
                found.challenges[name] = item
    return found
