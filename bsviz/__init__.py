"""Block-sparse attention: design a pattern, measure its work and reach, and run it."""

from typing import TYPE_CHECKING, Any

from bsviz.analysis.reach import reach
from bsviz.analysis.work import work
from bsviz.errors import BackendUnavailableError, PatternError
from bsviz.formats import load
from bsviz.pattern import Pattern, preset

if TYPE_CHECKING:
    from bsviz.compute.attention import attention

__all__ = [
    "BackendUnavailableError",
    "Pattern",
    "PatternError",
    "attention",
    "load",
    "preset",
    "reach",
    "work",
]


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, and much of bsviz never needs it.
    if name == "attention":
        from bsviz.compute.attention import attention

        globals()[name] = attention
        return attention
    raise AttributeError(f"module 'bsviz' has no attribute {name!r}")
