"""A mask as text, the way numpy, pandas, R or a spreadsheet writes it."""

import csv
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bsviz.errors import PatternError
from bsviz.pattern.indices import Mask
from bsviz.pattern.messages import shown

_WORDS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?")

# A comment or Excel's separator hint. #N/A and the token ##ing are no comments.
_NOT_DATA = re.compile(r'\s*(#(\s|$)|"?sep=|```)')
_MISSING_VALUE = re.compile(r"\s*(nan|na|n/a|null|none|-?inf|#n/a|#[a-z/0]+[!?])\s*", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: list[str]
    first_column: int = 1


@lru_cache(maxsize=1024)
def _number(cell: str) -> float | None:
    cell = cell.strip().lower()
    # 1,000 is one with a decimal comma, or a thousand.
    if _NUMBER.fullmatch(cell) and not re.fullmatch(r"[1-9],[0-9]{3}", cell):
        return float(cell.replace(",", "."))
    return _WORDS.get(cell)


def _is_bit(cell: str) -> bool:
    return _number(cell) in (0, 1)


def _are_labels(cells: list[str]) -> bool:
    """Words, or a count from 0 or 1. Other numbers could be data, or rows in another order."""
    numbers = [_number(cell) for cell in cells]
    counts = [list(range(start, start + len(cells))) for start in (0, 1)]
    are_words = all(number is None for number in numbers) and len(set(cells)) == len(cells)
    return numbers in counts or (are_words and not any(map(_MISSING_VALUE.fullmatch, cells)))


def _delimiter(last_line: str) -> str | None:
    """The last line decides, since a title may hold any punctuation; so may the line's label."""
    marks = [mark for mark in ";\t|," if mark in last_line]
    fitting = [
        mark for mark in marks if _is_bit(last_line.rstrip(mark).split(mark)[-1].strip('" '))
    ]
    return next(iter(fitting + marks), None)


def _rows(text: str) -> list[_Row]:
    lines = [
        (number, line.replace("[", " ").replace("]", " "))
        for number, line in enumerate(text.split("\n"), 1)
        if re.search(r"[^\s,;|\"\[\]]", line) and not _NOT_DATA.match(line)
    ]
    if not lines:
        raise PatternError("the file holds no rows.")
    delimiter = _delimiter(lines[-1][1].strip())
    rows = []
    for number, line in lines:
        try:
            cells = (
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if delimiter
                else line.split()
            )
        except csv.Error as error:
            raise PatternError(f"line {number} cannot be read as CSV: {error}.") from None
        while cells and not cells[-1].strip():
            cells.pop()
        if len(cells) == 1 and re.fullmatch(r"[01]{2,}", cells[0].strip()):
            cells = list(cells[0].strip())
        rows.append(_Row(number, cells))
    return rows


def _without_margin(rows: list[_Row]) -> list[_Row]:
    """A table that does not start in a spreadsheet's first column has empty cells before it."""
    margin = min(next((at for at, cell in enumerate(row.cells) if cell.strip()), 0) for row in rows)
    return [_Row(row.line, row.cells[margin:], 1 + margin) for row in rows]


def _without_labels(rows: list[_Row]) -> list[_Row]:
    """Labels go only if a square is left, so that a slip in the first row is not taken for one."""
    width = len(rows[-1].cells)
    while len(rows) > 1 and len(rows[0].cells) < width - 1 and not any(map(_is_bit, rows[0].cells)):
        rows = rows[1:]
    head, body = rows[0].cells, rows[1:]
    if len(rows) == width == len(head) and all(map(_is_bit, head[:1])):
        return rows

    def unindexed(some: list[_Row]) -> list[_Row] | None:
        if not all(row.cells for row in some) or not _are_labels([row.cells[0] for row in some]):
            return None
        return [_Row(row.line, row.cells[1:], row.first_column + 1) for row in some]

    if len(body) == width and _are_labels(head):
        return body
    if len(body) == width - 1 > 0 and not any(map(_MISSING_VALUE.fullmatch, head[:1])):
        columns = [cell.strip() for cell in head[-len(body) :]]
        index = ["".join(row.cells[:1]).strip() for row in body]
        if columns == index and not all(map(_is_bit, index)):
            return [_Row(row.line, row.cells[1:], row.first_column + 1) for row in body]
        if _are_labels(columns):
            reordered = columns != index and sorted(columns) == sorted(index)
            if reordered or (bare := unindexed(body)) is None:
                raise PatternError(
                    f"under the header in line {rows[0].line}, column 1 must name the rows in order: "
                    "as the header does, by other words, or by a count from 0 or 1."
                )
            return bare
    return (unindexed(rows) or rows) if len(rows) == width - 1 else rows


def parse(text: str) -> Mask:
    rows = _without_labels(_without_margin(_rows(text)))
    width, mask = len(rows[-1].cells), []
    for row in rows:
        numbers = list(map(_number, row.cells))
        if not set(numbers) <= {0, 1}:
            at = next(at for at, number in enumerate(numbers) if number not in (0, 1))
            raise PatternError(
                f"line {row.line}, column {at + row.first_column} holds "
                f"{shown(row.cells[at].strip())}; "
                "a mask is a square of 0 and 1, or of TRUE and FALSE, with or without labels."
            )
        if len(numbers) != width:
            raise PatternError(
                f"line {row.line} has {len(numbers)} entries, but line {rows[-1].line} has {width}."
            )
        mask.append(np.array(numbers, bool))
    if len(rows) != width:
        raise PatternError(f"the mask has {len(rows)} rows of {width} entries, but must be square.")
    return np.stack(mask)
