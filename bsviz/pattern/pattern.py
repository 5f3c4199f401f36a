"""The Pattern that users hold: a spec, with what is derived from it."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from bsviz.cache import SizedCache
from bsviz.errors import PatternError
from bsviz.pattern import bits, display, handles, limits
from bsviz.pattern.indices import Mask
from bsviz.pattern.layout import draws, tokens
from bsviz.pattern.layout.block_layout import BlockLayout, block_grid, build_layout
from bsviz.pattern.layout.painting import painted_layout
from bsviz.pattern.messages import explain, shown
from bsviz.pattern.rule import Rule, Unit
from bsviz.pattern.rules import Random
from bsviz.pattern.spec import Spec
from bsviz_kernels.tiles import Tiles, TooManyTilesError, retile

_layouts: SizedCache[BlockLayout] = SizedCache(lambda layout: layout.nbytes, max_bytes=2**29)


class Pattern(Spec):
    """An immutable value that says which token pairs may attend. Its fields are the spec's."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise PatternError(explain(error)) from None
        # A saved draw that is stale or equals a new draw is dropped, so that a pattern equals
        # its own export.
        self.__dict__["rules"] = tuple(map(self._without_redundant_draw, self.rules))

    def _without_redundant_draw(self, rule: Rule) -> Rule:
        if not isinstance(rule, Random) or rule.realised is None:
            return rule
        saved = self.saved_draw(rule)
        if saved is None or np.array_equal(block_grid(self, saved), draws.drawn_grid(self, rule)):
            return rule.model_copy(update={"realised": None})
        return rule

    def __hash__(self) -> int:
        return hash(self.digest)

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any]) -> Self:
        if not isinstance(spec, Mapping) or not all(isinstance(name, str) for name in spec):
            raise PatternError(
                f'A spec is an object with "seq_len" and "block_size", not {shown(spec)}.'
            )
        return cls(**spec)

    @classmethod
    def from_mask(
        cls,
        array: ArrayLike,
        block_size: int = 64,
        *,
        unit: Unit = "blocks",
        seq_len: int | None = None,
        causal: bool = False,
    ) -> Self:
        """A pattern from an array of 0 and 1, of shape [blocks, blocks] or [tokens, tokens].

        `seq_len` is needed only where a block mask's last block is short.
        """
        mask = _square_mask(array)
        if seq_len is None:
            block_size = cls(seq_len=1, block_size=block_size).block_size
            seq_len = len(mask) * (1 if unit == "tokens" else block_size)
        rule = {"type": "mask", "unit": unit, "bits": bits.encode(mask)}
        return cls(seq_len=seq_len, block_size=block_size, causal=causal, rules=[rule])

    def replace(self, **changes: Any) -> Self:
        """A new, validated pattern with some fields changed."""
        fields = {name: getattr(self, name) for name in Spec.model_fields}
        return type(self)(**(fields | changes))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        # pydantic's own copy would carry the cached digest over to a different mask.
        return self.replace(**(update or {}))

    def to_dict(self) -> dict[str, Any]:
        """The spec as JSON values, with each `random` rule's realised blocks."""
        spec = self.brief()
        for rule, written in zip(self.rules, spec["rules"], strict=True):
            if isinstance(rule, Random):
                saved = self.saved_draw(rule)
                drawn = np.argwhere(draws.drawn_grid(self, rule)) if saved is None else saved
                blocks = np.reshape(drawn, (-1, 2)).tolist()
                written["realised"] = {"digest": self.draw_digest(rule), "blocks": blocks}
        return spec

    def brief(self) -> dict[str, Any]:
        """The spec without the draws that can be recomputed, for links, code and recordings."""
        spec = self.model_dump(mode="json", exclude={"metadata"}, exclude_none=True)
        if self.metadata is not None:
            spec["metadata"] = json.loads(json.dumps(self.metadata))
        return spec

    def to_json(self) -> str:
        """A line for each field and each rule, so that long block lists stay readable."""
        lines = []
        for name, value in self.to_dict().items():
            text = json.dumps(value)
            if name == "rules" and value:
                text = "[\n" + ",\n".join(f"    {json.dumps(rule)}" for rule in value) + "\n  ]"
            lines.append(f'  "{name}": {text}')
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def token_mask(self) -> Mask:
        """[seq_len, seq_len]: True where the query (row) may attend the key (column)."""
        if self.seq_len > limits.MAX_MASK_SIDE:
            raise PatternError(
                f"A token mask of {self.seq_len:,} tokens takes {self.seq_len**2 / 2**30:,.1f} "
                f"GiB, and the limit is {limits.MAX_MASK_SIDE:,} tokens. Use the block mask."
            )
        return tokens.token_mask(self)

    def block_mask(self) -> Mask:
        """[blocks, blocks]: True where a block holds an allowed pair."""
        return layout_of(self).active

    def plot(self) -> Any:
        """A Plotly figure of the blocks, coloured by rule."""
        return display.renderer().plot(self)

    @cached_property
    def _handle(self) -> int:
        """A number from which `handles.find` gives a pattern with the same mask."""
        handle = int(self.digest[:15], 16)
        self.__dict__["_handle_holder"] = handles.register(handle, self)
        return handle

    def _keep_for_traced_code(self) -> None:
        # This is a method because torch.compile 2.11 passes no other object to untraced code.
        handles.keep_for_ever(self._handle)

    def __getstate__(self) -> dict[Any, Any]:
        # A handle has to be registered in the process that uses it.
        state = super().__getstate__()
        kept = {name: value for name, value in self.__dict__.items() if "_handle" not in name}
        return state | {"__dict__": kept}

    def __deepcopy__(self, memo: Any = None) -> Self:
        return self.replace()

    def _repr_html_(self) -> str:
        return display.renderer().html(self)


def fresh_layout(spec: Spec) -> BlockLayout:
    rules = [rule for rule in spec.rules if not isinstance(rule, Random)]
    return build_layout(spec, rules, draws.listed_grid(spec), block_grid(spec, spec.remove_blocks))


def layout_of(pattern: Pattern) -> BlockLayout:
    """The pattern's block layout, built once."""

    def build() -> BlockLayout:
        if pattern.add_blocks or pattern.remove_blocks:
            unpainted = _layouts.find(pattern.replace(add_blocks=(), remove_blocks=()).digest)
            if unpainted and (painted := painted_layout(pattern, unpainted)):
                return painted
        return fresh_layout(pattern)

    return _layouts.get(pattern.digest, build)


def tiles_of(pattern: Pattern, side: int) -> Tiles:
    """The pattern's pairs in square tiles of `side` tokens."""
    try:
        return retile(layout_of(pattern).tiles(), side, side)
    except TooManyTilesError as error:
        raise PatternError(str(error)) from None


def require_pattern(value: Any) -> Pattern:
    if not isinstance(value, Pattern):
        raise PatternError(
            f"The pattern must be a Pattern, not {type(value).__name__}; "
            "bsviz.preset, bsviz.load and Pattern.from_dict make one."
        )
    return value


def _as_numpy(array: Any) -> NDArray[Any]:
    """Also takes a torch tensor on any device, or a list of them, without importing torch."""
    if isinstance(array, (list, tuple)) and any(hasattr(row, "detach") for row in array):
        return np.asarray([_as_numpy(row) for row in array])
    if not hasattr(array, "detach"):
        return np.asarray(array)
    tensor = array.detach().cpu().to_dense()
    # numpy has no bfloat16 or float8.
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return np.asarray(tensor.float() if is_narrow else tensor)


def _square_mask(array: ArrayLike) -> Mask:
    try:
        values = _as_numpy(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise PatternError(f"The mask is not a square array: {error}") from None
    if values.ndim != 2 or values.shape[0] != values.shape[1] or values.size == 0:
        raise PatternError(f"A mask must be square and not empty, but has shape {values.shape}.")
    if len(values) > limits.MAX_MASK_SIDE:
        raise PatternError(f"A mask's side is at most {limits.MAX_MASK_SIDE:,}: {values.shape}.")
    if values.dtype.kind not in "biuf":
        raise PatternError(f"A mask holds 0 and 1, or booleans, not values of {values.dtype}.")
    if values.dtype != bool and (odd := (values != 0) & (values != 1)).any():
        row, column = np.unravel_index(odd.argmax(), odd.shape)
        raise PatternError(
            f"The mask holds {values[row, column]} at row {row}, column {column}; "
            "use 1 for allowed and 0 for masked."
        )
    return values.astype(bool, copy=False)
