"""Formats numbers for display. Rounding never shows a small value as 0, or a slowdown as 1.00×."""

import math
from collections.abc import Iterable


def percent(share: float) -> str:
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{100 * share:.2g}%" if 0 < share < 0.001 else f"{share:.1%}"


def ratio(value: float) -> str:
    if 0.995 <= value < 1:
        return "0.99×"
    return f"{value:,.1f}×" if value >= 10 else f"{value:.2f}×" if value >= 0.1 else f"{value:.2g}×"


def milliseconds(value: float) -> str:
    if 0 < value < 0.0001:
        return f"{value:.{2 - math.floor(math.log10(value))}f} ms"
    return f"{value:,.0f} ms" if value >= 100 else f"{value:#.3g} ms"


def device_time(ms: float) -> str:
    """Like `milliseconds`, but a time below 1 ms is in microseconds."""
    if ms >= 0.9995:
        return milliseconds(ms)
    return f"{1000 * ms:.0f} µs" if ms >= 0.1 or ms == 0 else f"{max(1000 * ms, 0.1):.1f} µs"


def duration(seconds: float) -> str:
    """Formats a waiting time, rounded up."""
    return f"{max(1, math.ceil(seconds))} s" if seconds < 120 else f"{math.ceil(seconds / 60)} min"


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:,.0f} {unit}" if unit == "B" else f"{count:,.1f} {unit}"


def compact(count: int) -> str:
    """A count below ten million is exact. A larger one has four digits, so that it fits in a
    metric.
    """
    for size, suffix in ((10**12, "T"), (10**9, "G"), (10**6, "M")):
        if count >= max(size, 10**7):
            return f"{count / size:.4g} {suffix}"
    return f"{count:,}"


def error(value: float | None) -> str:
    return "–" if value is None else "0" if value == 0 else f"{value:.1e}"


def perplexity(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object]) -> str:
    """Joins one or more items, as in "1, 2 and 3"."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def spreadsheet_safe(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
