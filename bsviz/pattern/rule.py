"""What every rule has in common."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict

from bsviz.pattern.axes import Axis
from bsviz.pattern.indices import Bounds, Indices, Mask, Span
from bsviz.pattern.limits import MAX_RULE_NUMBER


def _from_numpy(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _in_order(value: Any) -> Any:
    if isinstance(value, (set, frozenset, dict)):
        raise ValueError("must be a list")
    return value


Integer = Annotated[int, Strict(), BeforeValidator(_from_numpy)]
Boolean = Annotated[bool, Strict(), BeforeValidator(_from_numpy)]
Offset = Annotated[Integer, Field(ge=-MAX_RULE_NUMBER, le=MAX_RULE_NUMBER)]
Count = Annotated[Integer, Field(ge=0, le=MAX_RULE_NUMBER)]
Size = Annotated[Integer, Field(ge=1, le=MAX_RULE_NUMBER)]
Seed = Annotated[Integer, Field(ge=0, le=2**53 - 1)]
Probability = Annotated[
    float, Field(strict=True, ge=0, le=1, allow_inf_nan=False), BeforeValidator(_from_numpy)
]
Block = Annotated[tuple[Integer, Integer], BeforeValidator(_in_order)]
Unit = Literal["blocks", "tokens"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Rule(Frozen):
    """Frozen data and a formula over query and key indices, counted in `unit`."""

    type: str
    unit: Unit = "blocks"

    @property
    def axis(self) -> Axis | None:
        """The one coordinate that decides a pair, if one does."""
        return None

    @property
    def never_repeats(self) -> bool:
        """For a token rule: it may touch any block, and gives each a mask of its own."""
        return False

    def parts(self) -> tuple["Rule", ...]:
        """Rules that together allow the same pairs, along one axis each if that can be."""
        return (self,)

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        """Indices are in this rule's unit, below `length`, and broadcast against each other."""
        raise NotImplementedError

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        """Which squares may hold an allowed pair, and which surely hold only such pairs.

        Spans are in this rule's unit, of any size, and may run past `length`. A rule with no axis
        gives each side in the full shape, or as one value.
        """
        return Bounds(np.array(True), np.array(False))

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        """For a token rule: numbers that are equal only for blocks whose masks are equal."""
        return queries.first, keys.first

    def meaning(self) -> dict[str, Any]:
        """The fields that decide the mask, in one spelling."""
        return self.model_dump(mode="json")
