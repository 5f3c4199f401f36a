"""Finds and reads the shipped lessons and challenges, and those in the host's own folder.

The web server does this on every rerun, so nothing is computed here: see checking.py.
"""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from bsviz.course.model import Challenge, Lesson, Step
from bsviz.course.parsing import parse
from bsviz.errors import PatternError
from bsviz.formats.files import read_bytes

FOLDER_VARIABLE, HIDE_SOLUTIONS_VARIABLE = "BSVIZ_LESSONS", "BSVIZ_HIDE_SOLUTIONS"
_SHIPPED = [Path(__file__).with_name(name) for name in ("lessons", "challenges")]


class Place(NamedTuple):
    lesson: str
    step: int
    """Counted from 1, as in the link."""

    @property
    def name(self) -> str:
        return f"{self.lesson}.{self.step}"


@dataclass(frozen=True)
class CourseFile:
    file_name: str
    item: Lesson | Challenge
    is_shipped: bool


@dataclass
class Course:
    """The keys are the names in links: each file's name without its leading number."""

    lesson_files: dict[str, CourseFile] = field(default_factory=dict)
    challenge_files: dict[str, CourseFile] = field(default_factory=dict)
    lessons: dict[str, Lesson] = field(default_factory=dict)
    challenges: dict[str, Challenge] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Files that could not be read, and names that clash. The other files are not affected."""

    def places(self) -> list[Place]:
        return [
            Place(name, step + 1)
            for name, lesson in self.lessons.items()
            for step in range(len(lesson.steps))
        ]

    def step(self, place: Place) -> Step:
        return self.lessons[place.lesson].steps[place.step - 1]

    @property
    def host_files(self) -> list[CourseFile]:
        """The lessons and challenges that came from the host's folder."""
        files = [*self.lesson_files.values(), *self.challenge_files.values()]
        return [file for file in files if not file.is_shipped]


def distinct_titles(challenges: Mapping[str, Challenge]) -> dict[str, str]:
    """Each challenge's title. If several share a title, their names are added in brackets."""
    uses = Counter(each.title.casefold() for each in challenges.values())
    return {
        name: each.title if uses[each.title.casefold()] == 1 else f"{each.title} ({name})"
        for name, each in challenges.items()
    }


@lru_cache(maxsize=256)
def _read(path: Path, modified: int, size: int) -> Lesson | Challenge | str:
    """A broken file returns its error message, so that the failure is cached too.

    `modified` and `size` are only part of the cache key.
    """
    data = read_bytes(path)
    try:
        return parse(data)
    except PatternError as error:
        return str(error)


def _numeric_order(path: Path) -> tuple[list[str | int], str]:
    """Puts 9-a before 10-b, and week-9 before week-10."""
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path.name


def _add(found: Course, path: Path, file: CourseFile) -> None:
    files = found.lesson_files if isinstance(file.item, Lesson) else found.challenge_files
    wanted = path.stem.lstrip("0123456789").lstrip("-_ ") or path.stem
    # A host's file replaces a shipped one of the same name, but never another of the host's.
    taken = {name for name, other in files.items() if not other.is_shipped}
    name = path.stem if wanted in taken else wanted
    while name in taken:
        name += "-again"
    if name != wanted:
        found.problems.append(
            f'{path.name}: {files[wanted].file_name} already has the name "{wanted}" in links, so '
            f'this file has "{name}". Rename one, so that they differ after the leading number.'
        )
    files[name] = file
    if isinstance(file.item, Lesson):
        found.lessons[name] = file.item
    else:
        found.challenges[name] = file.item


def _add_folder(found: Course, folder: Path, is_shipped: bool) -> None:
    for path in sorted(folder.iterdir(), key=_numeric_order):
        name = path.name.lower()
        if name.startswith("."):
            continue
        if name.endswith(".toml.txt"):
            found.problems.append(f"{path.name}: it was not read; rename it to end in .toml.")
        if not name.endswith(".toml"):
            continue
        try:
            status = path.stat()
            item = _read(path, status.st_mtime_ns, status.st_size)
        except OSError as error:
            item = f"cannot be read ({error.strerror})."
        except PatternError as error:
            item = str(error).removeprefix(f"{path}: ")
        if isinstance(item, str):
            found.problems.append(f"{path.name}: {item}")
        else:
            _add(found, path, CourseFile(path.name, item, is_shipped))


def course() -> Course:
    """Files are read again when they change, so a teacher can write with the app running."""
    found = Course()
    for folder in _SHIPPED:
        _add_folder(found, folder, is_shipped=True)
    if own := os.environ.get(FOLDER_VARIABLE):
        try:
            _add_folder(found, Path(own), is_shipped=False)
        except OSError as error:
            found.problems.append(
                f"{own} is not a folder that can be read ({error.strerror}), so no lessons were added."
            )
    return found
