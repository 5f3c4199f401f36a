"""What every rule has in common."""

import itertools
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from bsviz.pattern.axes import Axis
from bsviz.pattern.growth_order import RuleGrowth
from bsviz.pattern.indices import Bounds, Indices, Interval, Mask, Span
from bsviz.pattern.limits import MAX_RULE_NUMBER
from bsviz.pattern.scaling import Scale


def _as_python(value: Any) -> Any:
    """Converts a numpy or torch value to Python numbers and lists. Other values are unchanged."""
    try:
        return value.tolist() if hasattr(value, "tolist") else value
    except RuntimeError as error:
        raise ValueError(f"is a tensor whose values cannot be read ({error})") from None


def as_integer(value: Any) -> Any:
    """Converts any form of a whole number, such as 4096.0, to int. Other values are unchanged."""
    value = _as_python(value)
    # From 2**53 on, a float may already have been rounded to another whole number.
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _ordered_list(value: Any) -> Any:
    if isinstance(value, (set, frozenset, dict)):
        raise ValueError("must be a list")
    return _as_python(value)


FROM_ARRAY = BeforeValidator(_as_python)
Integer = Annotated[int, Strict(), BeforeValidator(as_integer)]
Boolean = Annotated[bool, Strict(), FROM_ARRAY]
Offset = Annotated[Integer, Field(ge=-MAX_RULE_NUMBER, le=MAX_RULE_NUMBER)]
Count = Annotated[Integer, Field(ge=0, le=MAX_RULE_NUMBER)]
Size = Annotated[Integer, Field(ge=1, le=MAX_RULE_NUMBER)]
Seed = Annotated[Integer, Field(ge=0, le=2**53 - 1)]
Probability = Annotated[float, Field(strict=True, ge=0, le=1, allow_inf_nan=False), FROM_ARRAY]
Block = Annotated[tuple[Integer, Integer], BeforeValidator(_ordered_list)]


def _keeping_plain_pairs(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Pairs of plain integers are kept, not copied. That is far quicker for a long list, and lets a
    pattern share its painted blocks with its earlier versions."""
    is_plain = (
        isinstance(value, (list, tuple))
        and set(map(type, value)) <= {tuple}
        and set(map(len, value)) <= {2}
        and set(map(type, itertools.chain.from_iterable(value))) <= {int}
    )
    return tuple(value) if is_plain else validate(value)


Blocks = Annotated[tuple[Block, ...], FROM_ARRAY, WrapValidator(_keeping_plain_pairs)]
Unit = Literal["blocks", "tokens"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Rule(Frozen):
    """A formula that says which queries may attend which keys, with indices counted in `unit`.

    The class also says how the rule grows with the length, and how it is scaled, edited and laid out.
    A subclass must define `starting_fields`, `depends_on_position`, `allows`, `growth` and `scaled`.
    The defaults of the other members say that the rule lacks a feature, or that nothing is known.
    """

    type: str
    unit: Unit = "blocks"

    starting_fields: ClassVar[dict[str, Any] | None]
    """The fields that the editor gives a new rule, or None if the editor does not offer the rule."""
    depends_on_position: ClassVar[bool]
    """Whether the formula counts from the sequence's start, and so can treat a packed document
    differently from the same document alone. It is False for random and explicit pairs."""
    hidden_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that hold bulk data, which the editor and descriptions do not show."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        missing = [name for name in Rule.__class_vars__ if not hasattr(cls, name)]
        if missing := sorted([*missing, *cls.__abstractmethods__]):
            raise TypeError(f"The rule {cls.__name__} must define {', '.join(missing)}.")

    @abstractmethod
    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        """Which pairs the rule allows. The indices are in the rule's unit and below `length`. They
        broadcast against each other, and the result broadcasts to their common shape."""

    @abstractmethod
    def growth(self, causal: bool) -> RuleGrowth | None:
        """How the allowed pairs grow with the length, or None if the rule fits only one length."""

    @abstractmethod
    def scaled(self, scale: Scale) -> Self:
        """A rule that approximates this one in a shorter sequence."""

    def cropped(self, old_length: int, new_length: int) -> Self:
        """A rule that allows the same pairs among the first `new_length` positions, in the rule's
        unit. A rule whose formula depends on the length must override this."""
        return self

    def canonical_fields(self) -> dict[str, Any]:
        """The fields that decide the mask, in the normalised form that digests are made from."""
        return self.model_dump(mode="json")

    def _with(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    # Features that only some rules have.

    @property
    def has_unit_choice(self) -> bool:
        """Whether the editor lets the user choose between blocks and tokens."""
        return len(get_args(type(self).model_fields["unit"].annotation)) > 1

    @property
    def is_random(self) -> bool:
        """A rule is random if it has a field named `seed`."""
        return "seed" in type(self).model_fields

    def reseeded(self, step: int) -> Self:
        """The rule with its seed raised by `step`. A rule with no seed is returned unchanged."""
        return self._with(seed=(dict(self)["seed"] + step) % 2**53) if self.is_random else self

    @property
    def period(self) -> int:
        """The stride or chunk size, which limits how far distances are scaled down; else 1."""
        return 1

    @property
    def fixed_length(self) -> int | None:
        """The only length that the rule fits, in its unit, if there is only one."""
        return None

    @property
    def prefix_size(self) -> int | None:
        """The size of the prefix, if the rule is meant to be causal after a prefix."""
        return None

    @property
    def listed_positions(self) -> tuple[int, ...]:
        """The positions that the rule names one by one. Negative ones count from the end."""
        return ()

    def with_positions_in(self, kept: range) -> Self:
        """The rule without those of its `listed_positions` that are outside `kept`."""
        return self

    # Hints that make the block layout faster. The defaults are right for every rule, but slow.

    @property
    def axis(self) -> Axis | None:
        """The coordinate that alone decides whether a pair is allowed, if there is one."""
        return None

    def parts(self) -> tuple["Rule", ...]:
        """Rules that together allow the same pairs, each with an `axis` if that is possible."""
        return (self,)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        """Which squares may hold an allowed pair, and which surely hold only allowed pairs.

        The spans are in the rule's unit, have any size, and may run past `length`. For a rule with
        no axis, each result has the full broadcast shape of the spans, or is a single value.
        """
        return Bounds(np.array(True), np.array(False))

    def key_interval(self, query: Indices, length: int) -> Interval | None:
        """The keys that each query attends, if they are always consecutive, and otherwise None.

        Both ends have the shape of `query`, and may lie outside the sequence. The layout
        builds token masks from them without evaluating `allows` for each pair.
        """
        return None

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        """For a token rule: arrays with one number per block, which identify the block's token mask.

        The layout computes one mask for all the blocks that have the same numbers. A window, for
        example, can return the distance between the block's first query and its first key. That
        distance is a multiple of the spans' size. The spans themselves can start anywhere, even
        below 0, because with `per_document` they are counted from a document's start.
        """
        return queries.first, keys.first

    @property
    def has_repeating_masks(self) -> bool:
        """For a token rule: whether the layout can skip blocks or share token masks among them."""
        # The default signature puts every block in a mask class of its own.
        return type(self).signature is not Rule.signature
