"""Marks a sheet of names and links against the challenges."""

import csv
import hashlib
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from bsviz.course.library import distinct_titles
from bsviz.course.model import Challenge
from bsviz.course.present import Mark, mark
from bsviz.errors import PatternError
from bsviz.formats import links, text
from bsviz.pattern import Pattern
from bsviz.pattern.messages import shown, suggestion
from bsviz.pattern.pattern import layout_of
from bsviz.progress import Report, silent

_ROWS_ABOVE_HEADER = 5


class Entry(NamedTuple):
    name: str
    link: str
    challenge: str


@dataclass
class Grade:
    entry: Entry
    challenge: str = ""
    goals: list[Mark] = field(default_factory=list)
    problem: str = ""
    """Why the entry could not be marked."""
    note: str = ""
    is_given_solution: bool = False
    same_as: list[Entry] = field(default_factory=list)

    @property
    def is_solved(self) -> bool:
        return not self.problem and all(goal.is_met for goal in self.goals)


def _columns(header: list[str], rows: list[list[str]]) -> dict[str, list[int]]:
    """The columns that hold each field. A column that has exactly the title "name" and is not empty
    is the only name column. Only the exact title "challenge" may override a link's challenge."""
    titles = [" ".join(title.casefold().replace("_", " ").split()) for title in header]

    def titled(words: str) -> list[int]:
        return [at for at, title in enumerate(titles) if re.search(rf"\b({words})\b", title)]

    def is_filled(at: int) -> bool:
        return any(at < len(row) and row[at].strip() for row in rows)

    link = titled("links?|url")
    name = [at for at in titled("name") if at not in link and "challenge" not in titles[at]]
    exact = [at for at in name if titles[at] == "name" and is_filled(at)]
    challenge = [at for at, title in enumerate(titles) if title == "challenge"]
    return {"name": exact or name, "link": link, "challenge": challenge[:1]}


def _entries(rows: list[list[str]], columns: dict[str, list[int]]) -> Iterator[Entry]:
    """Each link is an entry, so a row can give several."""
    for row in rows:
        if any(map(str.strip, row)):
            # Several name columns, such as a first and a last name, are joined.
            name, link, challenge = (
                " ".join(row[at].strip() for at in columns[field] if at < len(row)).strip()
                for field in ("name", "link", "challenge")
            )
            # A mail program may break a long link over several lines.
            parts = re.split(r"(?=https?://)", link.replace("\n", ""))
            found = [part for part in parts if "://" in part] or [link]
            yield from (Entry(name, each, challenge) for each in dict.fromkeys(found))


def read_sheet(data: bytes) -> list[Entry]:
    if data.startswith(b"PK\x03\x04"):
        raise PatternError("this is a spreadsheet's own format; save it as CSV.")
    source, failure = text.decode(data), ""
    for delimiter in "\t;,":
        reader = csv.reader(io.StringIO(source), delimiter=delimiter, strict=True)
        try:
            rows = list(reader)
        except csv.Error as error:
            failure = f" Line {reader.line_num} is not valid CSV ({error})."
            continue
        for header, row in enumerate(rows[: _ROWS_ABOVE_HEADER + 1]):
            columns = _columns(row, rows[header + 1 :])
            if columns["name"] and columns["link"]:
                return list(_entries(rows[header + 1 :], columns))
    raise PatternError(f'no header row with the columns "name" and "link" was found.{failure}')


def _parameter(link: str, name: str) -> str:
    """Searches the text, because the link may be inside a spreadsheet formula or a redirecting link."""
    found = re.search(rf"[?&;]{name}=([^&#\s\"<>]*)", link)
    found = found or re.search(rf"[?&;]{name}=([^&#\s\"<>]*)", unquote(link))
    return unquote(found[1].rstrip(".,;)").replace("+", " ")) if found else ""


def _pattern_in(link: str) -> Pattern:
    code = _parameter(link, links.PARAMETER)
    if not code:
        raise PatternError("The link holds no pattern." if link else "There is no link.")
    if code.startswith("draft."):
        raise PatternError("The link names a pattern that only the student's browser holds.")
    return links.decode(code)


def _challenge_named(wanted: str, linked: str, challenges: Mapping[str, Challenge]) -> str:
    """The name of the challenge with that name or title, or "" if there is none."""
    if not wanted:
        return ""
    if wanted in challenges:
        return wanted
    found = [
        name
        for name, title in distinct_titles(challenges).items()
        if wanted.casefold() in map(str.casefold, (name, title, challenges[name].title))
    ]
    if linked in found:
        return linked
    if len(found) > 1:
        raise PatternError(
            f"Several challenges are called {shown(wanted)}. Name one of them: {', '.join(found)}."
        )
    return found[0] if found else ""


def _unknown_challenge(wanted: str, challenges: Mapping[str, Challenge]) -> PatternError:
    if not wanted:
        return PatternError("Neither the link nor a challenge column names the challenge.")
    return PatternError(
        f"The challenge {shown(wanted)} is unknown; {suggestion(wanted, challenges).rstrip('.')}"
        " For a challenge of your own, add --lessons."
    )


def _mask_digest(pattern: Pattern) -> str:
    """Equal for patterns that allow the same pairs, whatever their rules and names."""
    layout = layout_of(pattern)
    parts = layout.states, layout.masks[layout.mask_ids]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


def _mark_entry(grade: Grade, challenges: Mapping[str, Challenge]) -> str:
    """Fills in the grade, and returns the digest of the entry's mask."""
    link = grade.entry.link
    linked = _parameter(link, "challenge")
    wanted = grade.entry.challenge or linked
    # This comes first, so that the row of a broken link still names its challenge.
    grade.challenge = _challenge_named(wanted, linked, challenges)
    pattern = _pattern_in(link)
    if not grade.challenge:
        raise _unknown_challenge(wanted, challenges)
    if linked not in ("", grade.challenge):
        grade.note = f"The link was made for the challenge {shown(linked)}."
    challenge = challenges[grade.challenge]
    size, *grade.goals = mark(challenge, pattern)
    if not size.is_met:
        raise PatternError(f"The challenge needs {size.goal}, but the pattern has {size.found}.")
    digest = _mask_digest(pattern)
    grade.is_given_solution = digest == _mask_digest(challenge.solution)
    return digest


def grade_all(
    entries: list[Entry], challenges: Mapping[str, Challenge], report: Report = silent
) -> list[Grade]:
    grades, by_mask = [Grade(entry) for entry in entries], defaultdict(list)
    for done, grade in enumerate(grades):
        report(done / len(grades), "Marking")
        try:
            digest = _mark_entry(grade, challenges)
            by_mask[grade.challenge, digest].append(grade)
        except PatternError as error:
            grade.problem = str(error)
    for equal in by_mask.values():
        for grade in equal:
            grade.same_as = [other.entry for other in equal if other is not grade]
    return grades
