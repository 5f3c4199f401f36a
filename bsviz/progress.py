"""How long jobs say how far they are."""

from collections.abc import Callable

Report = Callable[[float, str], None]
"""Takes the share of the work that is done, and what is happening now."""


def silent(fraction: float, message: str) -> None:
    """A Report for callers who want none."""


def within(report: Report, start: float, end: float) -> Report:
    """A Report for a step that takes the whole job from `start` to `end`."""
    return lambda fraction, message: report(start + fraction * (end - start), message)
