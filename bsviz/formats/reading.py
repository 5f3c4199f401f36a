"""What a reader is told, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any

from bsviz.errors import PatternError
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.limits import MAX_STACK_PATTERNS


def _check_index(name: str, value: Any, least: int) -> None:
    if value is not None and (type(value) is not int or not least <= value <= MAX_STACK_PATTERNS):
        raise PatternError(f"{name} must be a whole number from {least} to {MAX_STACK_PATTERNS:,}.")


@dataclass(frozen=True)
class Request:
    overrides: dict[str, Any] = field(default_factory=dict)
    """Spec fields that supply or replace the file's."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """`seq_len` and `block_size`, for a format that holds none."""
    heads: int | None = None
    usual_heads: int | None = None
    """For a format that holds no head count, if `heads` is not given."""
    unit: str | None = None
    """What a mask's entries stand for."""

    def __post_init__(self) -> None:
        _check_index("heads", self.heads, 1)


@dataclass(frozen=True)
class Reading:
    stack: Stack
    notes: tuple[str, ...] = ()
    """What was assumed, or could not be taken over exactly."""

    @property
    def is_single(self) -> bool:
        return len({each.digest for heads in self.stack.layers for each in heads}) == 1

    def pattern(self, layer: int | None = None, head: int | None = None) -> Pattern:
        _check_index("layer", layer, 0)
        _check_index("head", head, 0)
        if layer is None and head is None and not self.is_single:
            raise PatternError(
                "The file's layers or heads have different patterns. Choose one with --head or "
                "--layer (head= or layer= in Python), or read them all with bsviz.load_stack."
            )
        layers = self.stack.layers
        heads = layers[(layer or 0) % len(layers)]
        return heads[(head or 0) % len(heads)]
