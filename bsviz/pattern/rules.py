"""The rule types of spec version 1.

Each subclass of Rule in this file is a rule type of the spec. Its docstring is shown in the editor
and is part of the JSON Schema.
"""

import functools
import itertools
import math
import operator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, StrictStr, field_validator

from bsviz.pattern import bits as bit_text
from bsviz.pattern.axes import Axis
from bsviz.pattern.growth_order import Order, RuleGrowth
from bsviz.pattern.hashing import pair_hash
from bsviz.pattern.indices import Bounds, Indices, Interval, Mask, Span, same_run_bounds
from bsviz.pattern.rule import (
    FROM_ARRAY,
    Blocks,
    Count,
    Frozen,
    Integer,
    Offset,
    Probability,
    Rule,
    Seed,
    Size,
)
from bsviz.pattern.scaling import Scale, scaled_mask, scaled_number


def _differences(queries: Span, keys: Span) -> tuple[Indices, Indices]:
    """The least and greatest query - key in each block."""
    return queries.first - keys.last, queries.last - keys.first


def _holds_multiple(low: Indices, high: Indices, step: int) -> Mask:
    return high // step * step >= low


def _zero_or_power_of_two(values: Indices) -> Mask:
    return values & (values - 1) == 0


def _power_bounds(queries: Span, keys: Span) -> Bounds:
    low, high = _differences(queries, keys)
    nearest, farthest = np.maximum(low, -high), np.maximum(high, -low)
    powers = np.r_[0, 2 ** np.arange(31)]
    return Bounds(powers[np.searchsorted(powers, nearest)] <= farthest, np.array(False))


class Dense(Rule):
    """Every query attends every key."""

    type: Literal["dense"] = "dense"

    starting_fields: ClassVar = {}
    depends_on_position = False

    @property
    def axis(self) -> Axis:
        return "key"

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return np.array(True)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        return Bounds(np.array(True), np.array(True))

    def key_interval(self, query: Indices, length: int) -> Interval:
        return Interval(np.zeros_like(query), np.full_like(query, length))

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.QUADRATIC, rate=1)

    def scaled(self, scale: Scale) -> Self:
        return self

    @property
    def has_unit_choice(self) -> bool:
        return False

    @property
    def has_repeating_masks(self) -> bool:
        return True


class Window(Rule):
    """Neighbours up to `radius` steps away on both sides, a step being `dilation` long."""

    type: Literal["window"] = "window"
    radius: Count
    dilation: Size = 1

    starting_fields: ClassVar = {"radius": 1}
    depends_on_position = False

    @property
    def axis(self) -> Axis:
        return "distance"

    def _extent(self, length: int) -> int:
        return min(self.radius * self.dilation, length)

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        near = abs(query - key) <= self._extent(length)
        if self.dilation == 1:
            return near
        return near & (query % self.dilation == key % self.dilation)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        low, high = _differences(queries, keys)
        extent = self._extent(length)
        return Bounds(
            _holds_multiple(np.maximum(low, -extent), np.minimum(high, extent), self.dilation),
            (low >= -extent) & (high <= extent) & (self.dilation == 1),
        )

    def key_interval(self, query: Indices, length: int) -> Interval | None:
        extent = self._extent(length)
        return Interval(query - extent, query + (extent + 1)) if self.dilation == 1 else None

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        return (queries.first - keys.first,)

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.LINEAR)

    def scaled(self, scale: Scale) -> Self:
        # A dilated window stays dilated.
        dilation = max(min(self.dilation, 2), scaled_number(self.dilation, scale.distance_factor))
        radius = scaled_number(self.radius, scale.distance_factor * self.dilation / dilation)
        return self._with(radius=radius, dilation=dilation)


class Columns(Rule):
    """Stripes: every query attends `width` keys out of each `stride`, starting at `offset`."""

    type: Literal["columns"] = "columns"
    stride: Size
    offset: Offset = 0
    width: Size = 1

    starting_fields: ClassVar = {"stride": 8}
    depends_on_position = True

    @property
    def axis(self) -> Axis:
        return "key"

    def _phase(self, key: Indices) -> Indices:
        return (key - self.offset) % self.stride

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return self._phase(key) < self.width

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        phase = self._phase(keys.first)
        return Bounds(
            (phase < self.width) | (phase + keys.size > self.stride),
            (phase + keys.size <= self.width) | (self.width >= self.stride),
        )

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        return (self._phase(keys.first),)

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.QUADRATIC, rate=min(1, self.width / self.stride))

    def scaled(self, scale: Scale) -> Self:
        factor = scale.period_factor(self.stride)
        stride, width = scaled_number(self.stride, factor), scaled_number(self.width, factor)
        # Under causality a stripe can summarise its period only from the end, so it stays there.
        at_end = (self.offset + self.width) % self.stride == 0
        offset = stride - width if at_end else self.offset % self.stride * stride // self.stride
        return self._with(stride=stride, width=width, offset=offset)

    @property
    def period(self) -> int:
        return self.stride


class Diagonals(Rule):
    """Keys whose distance from the query is a multiple of `stride`."""

    type: Literal["diagonals"] = "diagonals"
    stride: Size

    starting_fields: ClassVar = {"stride": 8}
    depends_on_position = False

    @property
    def axis(self) -> Axis:
        return "distance"

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return query % self.stride == key % self.stride

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        low, high = _differences(queries, keys)
        return Bounds(_holds_multiple(low, high, self.stride), np.array(self.stride == 1))

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        return ((queries.first - keys.first) % self.stride,)

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.QUADRATIC, rate=1 / self.stride)

    def scaled(self, scale: Scale) -> Self:
        return self._with(stride=scaled_number(self.stride, scale.period_factor(self.stride)))

    @property
    def period(self) -> int:
        return self.stride


class Global(Rule):
    """Listed positions are seen by all (columns), see all (rows), or both; -1 is the last."""

    type: Literal["global"] = "global"
    positions: Annotated[tuple[Integer, ...], FROM_ARRAY]
    direction: Literal["both", "columns", "rows"] = "both"

    starting_fields: ClassVar = {"positions": [0]}
    depends_on_position = True

    @property
    def axis(self) -> Axis | None:
        return None if self.direction == "both" else "query" if self.direction == "rows" else "key"

    def parts(self) -> tuple[Rule, ...]:
        directions = ("rows", "columns") if self.direction == "both" else (self.direction,)
        return tuple(self._with(direction=each) for each in directions)

    def _listed(self, axis: str, length: int) -> Indices:
        """The sorted positions that this rule makes global along `axis`."""
        listed = self.positions if self.direction in ("both", axis) else ()
        return np.array(sorted({at % length for at in listed if -length <= at < length}), np.int32)

    def _is_listed(self, axis: str, index: Indices, length: int) -> Mask:
        if self.direction not in ("both", axis):
            return np.zeros(np.shape(index), bool)
        table = np.zeros(length, bool)
        table[self._listed(axis, length)] = True
        return table.take(index)

    def _count(self, axis: str, span: Span, length: int) -> Indices:
        listed = self._listed(axis, length)
        return np.searchsorted(listed, span.last, "right") - np.searchsorted(listed, span.first)

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return self._is_listed("rows", query, length) | self._is_listed("columns", key, length)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        most = np.maximum(
            self._count("rows", queries, length), self._count("columns", keys, length)
        )
        return Bounds(most > 0, most == keys.size)

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        return (
            np.where(self._count("rows", queries, length) > 0, queries.first, -1),
            np.where(self._count("columns", keys, length) > 0, keys.first, -1),
        )

    def canonical_fields(self) -> dict[str, Any]:
        return super().canonical_fields() | {"positions": sorted(set(self.positions))}

    def growth(self, causal: bool) -> RuleGrowth:
        columns, rows = self.direction != "rows", self.direction != "columns"
        # Under causality an early row or a late column holds only a fixed number of pairs.
        grows = any(not causal or (columns if at >= 0 else rows) for at in self.positions)
        return RuleGrowth(Order.LINEAR if grows else Order.CONSTANT, at_fixed_positions=True)

    def scaled(self, scale: Scale) -> Self:
        inside = [at for at in self.positions if -scale.old_length <= at < scale.old_length]
        moved = {math.floor(at * scale.length_factor) for at in inside}
        return self._with(positions=tuple(sorted(moved)))

    def cropped(self, old_length: int, new_length: int) -> Self:
        inside = {at % old_length for at in self.positions if -old_length <= at < old_length}
        return self._with(positions=tuple(sorted(at for at in inside if at < new_length)))

    @property
    def listed_positions(self) -> tuple[int, ...]:
        return self.positions

    def with_positions_in(self, kept: range) -> Self:
        return self._with(positions=tuple(at for at in self.positions if at in kept))


class Chunks(Rule):
    """Positions attend within their own run of `size`; the two ends do not join."""

    type: Literal["chunks"] = "chunks"
    size: Size
    shift: Offset = 0

    starting_fields: ClassVar = {"size": 4}
    depends_on_position = True

    def _chunk(self, index: Indices) -> Indices:
        # Floor division gives the positions before `shift` a chunk of their own.
        return (index - self.shift) // self.size

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return self._chunk(query) == self._chunk(key)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        return same_run_bounds(self._chunk, queries, keys)

    def key_interval(self, query: Indices, length: int) -> Interval:
        first = query - (query - self.shift) % self.size
        return Interval(first, first + self.size)

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        return (queries.first - self.shift) % self.size, queries.first - keys.first

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.LINEAR)

    def scaled(self, scale: Scale) -> Self:
        size = scaled_number(self.size, scale.period_factor(self.size))
        return self._with(size=size, shift=self.shift % self.size * size // self.size)

    @property
    def period(self) -> int:
        return self.size


class Powers(Rule):
    """Keys at a distance of 0, 1, 2, 4, 8 and so on."""

    type: Literal["powers"] = "powers"

    starting_fields: ClassVar = {}
    depends_on_position = False

    @property
    def axis(self) -> Axis:
        return "distance"

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return _zero_or_power_of_two(abs(query - key))

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        return _power_bounds(queries, keys)

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        return (queries.first - keys.first,)

    def growth(self, causal: bool) -> RuleGrowth:
        # Doubling the length adds one key on each side.
        return RuleGrowth(Order.LOG_LINEAR, rate=2)

    def scaled(self, scale: Scale) -> Self:
        return self


class Butterfly(Rule):
    """Keys whose index differs from the query's in at most one bit."""

    type: Literal["butterfly"] = "butterfly"

    starting_fields: ClassVar = {}
    depends_on_position = True

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return _zero_or_power_of_two(query ^ key)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        # Flipping one bit moves an index by a power of two.
        return _power_bounds(queries, keys)

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        if keys.size.bit_count() == 1:
            # In a document that starts inside a block, a span overlaps two aligned runs.
            ends = itertools.product((queries.first, queries.last), (keys.first, keys.last))
            return queries.first % keys.size, *(query ^ key for query, key in ends)
        return super().signature(queries, keys, length)

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.LOG_LINEAR, rate=1)

    def scaled(self, scale: Scale) -> Self:
        return self


class Prefix(Rule):
    """Every query attends the first `size` positions, and everything up to itself."""

    type: Literal["prefix"] = "prefix"
    size: Count

    starting_fields: ClassVar = {"size": 256, "unit": "tokens"}
    depends_on_position = True

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return (key < self.size) | (key <= query)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        return Bounds(
            self.allows(queries.last, keys.first, length),
            self.allows(queries.first, keys.last, length),
        )

    def key_interval(self, query: Indices, length: int) -> Interval:
        return Interval(np.zeros_like(query), np.maximum(query + 1, self.size))

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        in_prefix = np.clip(self.size - keys.first, 0, keys.size)
        return in_prefix, np.sign(queries.first - keys.first)

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.QUADRATIC, rate=1 if causal else 0.5)

    def scaled(self, scale: Scale) -> Self:
        return self._with(size=scaled_number(self.size, scale.length_factor))

    @property
    def prefix_size(self) -> int:
        return self.size


class Neighborhood(Rule):
    """A square of `radius` around the query, on an image `width` wide that is read row by row."""

    type: Literal["neighborhood"] = "neighborhood"
    width: Size
    radius: Count

    starting_fields: ClassVar = {"width": 8, "radius": 1}
    depends_on_position = True

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        down = abs(query // self.width - key // self.width)
        across = abs(query % self.width - key % self.width)
        return np.maximum(down, across) <= self.radius

    def _extents(self, span: Span) -> list[tuple[Indices, Indices]]:
        """The least and greatest row on the grid, and the same for the column."""
        (top, left), (bottom, right) = divmod(span.first, self.width), divmod(span.last, self.width)
        wraps = top != bottom
        return [(top, bottom), (np.where(wraps, 0, left), np.where(wraps, self.width - 1, right))]

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        some, every = np.array(True), np.array(True)
        for (low, high), (key_low, key_high) in zip(
            self._extents(queries), self._extents(keys), strict=True
        ):
            some = some & (low - self.radius <= key_high) & (key_low - self.radius <= high)
            every = every & (high - self.radius <= key_low) & (key_high - self.radius <= low)
        return Bounds(some, every)

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        return queries.first % self.width, queries.first - keys.first

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.LINEAR)

    def scaled(self, scale: Scale) -> Self:
        side_factor = scale.length_factor**0.5
        width, radius = (scaled_number(each, side_factor) for each in (self.width, self.radius))
        return self._with(width=width, radius=radius)


class ExplicitMask(Rule):
    """A square mask that is spelled out, bit by bit."""

    type: Literal["mask"] = "mask"
    bits: StrictStr

    starting_fields: ClassVar = None  # It comes from a file.
    depends_on_position = False
    hidden_fields = ("bits",)

    @field_validator("bits")
    @classmethod
    def _decodes(cls, bits: str) -> str:
        bit_text.decode(bits)
        return bits

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        if query.shape[1:] == (1,) and key.ndim == 1 and 8 * len(key) > length:
            # Whole rows unpack far faster than their bits are picked.
            rows = np.unpackbits(bit_text.decode(self.bits)[query[:, 0]], axis=1)
            return rows.view(bool).take(key, axis=1)
        return bit_text.decode(self.bits)[query, key >> 3] & (128 >> (key & 7)) != 0

    def growth(self, causal: bool) -> None:
        return None

    def scaled(self, scale: Scale) -> Self:
        small = scaled_mask(bit_text.decode(self.bits), scale.new_length)
        return self._with(bits=bit_text.encode(small))

    def cropped(self, old_length: int, new_length: int) -> Self:
        rows = bit_text.decode(self.bits)[:new_length]
        corner = np.unpackbits(rows, axis=1, count=new_length).view(bool)
        return self._with(bits=bit_text.encode(corner))

    @property
    def fixed_length(self) -> int:
        return bit_text.side_of(self.bits)

    @property
    def has_unit_choice(self) -> bool:
        return False


class Realised(Frozen):
    """The blocks that a `random` rule drew, with a digest of what they were drawn from."""

    digest: StrictStr
    blocks: Blocks


class Random(Rule):
    """`per_row` blocks in each row, drawn among those that the other rules leave out."""

    type: Literal["random"] = "random"
    unit: Literal["blocks"] = "blocks"
    per_row: Count
    seed: Seed = 0
    realised: Realised | None = None

    starting_fields: ClassVar = {"per_row": 2}
    depends_on_position = False
    hidden_fields = ("realised",)

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        raise TypeError("A draw depends on the other rules, so layout/draws.py computes it.")

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.LINEAR if self.per_row else Order.CONSTANT)

    def scaled(self, scale: Scale) -> Self:
        return self._with(per_row=scaled_number(self.per_row, scale.length_factor), realised=None)

    def cropped(self, old_length: int, new_length: int) -> Self:
        # The caller lists the drawn blocks instead. An empty rule keeps the later rules' numbers.
        return type(self)(per_row=0)


class Scatter(Rule):
    """Single token pairs, each allowed with probability `density`."""

    type: Literal["scatter"] = "scatter"
    unit: Literal["tokens"] = "tokens"
    density: Probability
    seed: Seed = 0

    starting_fields: ClassVar = {"density": 0.01}
    depends_on_position = False

    @property
    def has_repeating_masks(self) -> bool:
        return self.density == 0

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return pair_hash(self.seed, query, key) < int(self.density * 2**32)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        return Bounds(np.array(self.density > 0), np.array(self.density == 1))

    def growth(self, causal: bool) -> RuleGrowth:
        return RuleGrowth(Order.QUADRATIC if self.density else Order.CONSTANT, rate=self.density)

    def scaled(self, scale: Scale) -> Self:
        return self


# A rule class must be defined above this line.
RULE_TYPES: dict[str, type[Rule]] = {
    rule.model_fields["type"].default: rule for rule in Rule.__subclasses__()
}

if TYPE_CHECKING:
    AnyRule = Rule
else:
    AnyRule = Annotated[
        functools.reduce(operator.or_, RULE_TYPES.values()), Field(discriminator="type")
    ]
