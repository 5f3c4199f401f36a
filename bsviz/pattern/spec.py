"""The fields of spec version 1, and the checks that span several of them."""

import hashlib
import json
import math
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    StrictStr,
    field_validator,
    model_serializer,
    model_validator,
)

from bsviz.pattern import limits
from bsviz.pattern.indices import Indices, Interval, Mask
from bsviz.pattern.rule import FROM_ARRAY, Block, Blocks, Boolean, Count, Frozen, Integer, Rule
from bsviz.pattern.rules import AnyRule, Random

VERSION = 1


def digest_of(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _copy_json(value: Any, depth: int = 0) -> Any:
    """Copies a JSON value, so that the caller cannot change a pattern afterwards."""
    if depth > limits.MAX_METADATA_DEPTH:
        raise ValueError(f"is nested more than {limits.MAX_METADATA_DEPTH} deep; flatten it")
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {name: _copy_json(inner, depth + 1) for name, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [_copy_json(inner, depth + 1) for inner in value]
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise ValueError(f"holds {value!r:.40}, which JSON cannot; use text, numbers, lists or objects")


class Spec(Frozen):
    """Which token pairs may attend, as validated data."""

    version: Integer = VERSION
    name: Annotated[StrictStr, Field(max_length=limits.MAX_NAME_LENGTH)] = ""
    seq_len: Annotated[Integer, Field(ge=1, le=limits.MAX_SEQ_LEN)]
    block_size: Annotated[Integer, Field(ge=1, le=limits.MAX_BLOCK_SIZE)]
    causal: Boolean = False
    rules: Annotated[tuple[AnyRule, ...], Field(max_length=limits.MAX_RULES)] = ()
    add_blocks: Blocks = ()
    remove_blocks: Blocks = ()
    documents: Annotated[tuple[Count, ...], FROM_ARRAY] | None = None
    per_document: Boolean = False
    metadata: Any = None

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(
                f"is {version}, but this bsviz reads version {VERSION}; a later one needs an upgrade"
            )
        return version

    @field_validator("documents")
    @classmethod
    def _without_empty_documents(cls, lengths: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return lengths and tuple(filter(None, lengths))

    @field_validator("metadata")
    @classmethod
    def _plain_json(cls, metadata: Any) -> Any:
        return _copy_json(metadata)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.blocks > limits.MAX_BLOCKS:
            raise ValueError(
                f"seq_len {self.seq_len:,} at block_size {self.block_size:,} makes "
                f"{self.blocks:,} blocks per side, and the limit is {limits.MAX_BLOCKS:,}; use a "
                f"block_size of {-(-self.seq_len // limits.MAX_BLOCKS)} or more"
            )
        if self.documents is not None and sum(self.documents) != self.seq_len:
            raise ValueError(
                f"documents sum to {sum(self.documents):,} tokens, but seq_len is "
                f"{self.seq_len:,}; make the two equal"
            )
        self._check_blocks("add_blocks", self.add_blocks)
        self._check_blocks("remove_blocks", self.remove_blocks)
        for index, rule in enumerate(self.rules):
            if rule.fixed_length not in (None, self.length_for(rule)):
                raise ValueError(
                    f"rules[{index}].bits is a mask over {rule.fixed_length:,} {rule.unit}, "
                    f"but the pattern has {self.length_for(rule):,}; keep the mask's size or "
                    "remove the rule"
                )
            if isinstance(rule, Random) and (saved := self.saved_draw(rule)):
                self._check_blocks(f"rules[{index}].realised.blocks", saved)
        return self

    @model_serializer(mode="wrap")
    def _written(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leaves out a false `per_document`, so that releases without that field read the spec."""
        fields: dict[str, Any] = write(self)
        if not self.per_document:
            fields.pop("per_document", None)
        return fields

    def __setstate__(self, state: dict[Any, Any]) -> None:
        # Saved models hold patterns that were pickled before `per_document` existed.
        super().__setstate__(state | {"__dict__": {"per_document": False} | state["__dict__"]})

    def _check_blocks(self, place: str, blocks: Iterable[Block]) -> None:
        count = self.blocks
        for index, (query, key) in enumerate(blocks):
            if not (0 <= query < count and 0 <= key < count):
                raise ValueError(
                    f"{place}[{index}] is [{query}, {key}], but blocks run from 0 to {count - 1}; "
                    "remove it or make the pattern longer"
                )

    @property
    def blocks(self) -> int:
        """The number of blocks per side. The last block may be short."""
        return -(-self.seq_len // self.block_size)

    def length_for(self, rule: Rule) -> int:
        """The sequence's length in the rule's unit."""
        return self.blocks if rule.unit == "blocks" else self.seq_len

    def unit_size(self, rule: Rule) -> int:
        """The number of tokens in one of the rule's units."""
        return self.block_size if rule.unit == "blocks" else 1

    @property
    def document_lengths(self) -> tuple[int, ...]:
        return self.documents or (self.seq_len,)

    @cached_property
    def _border_bytes(self) -> bytes:
        # These are bytes because a cached array would break the comparison of two specs.
        return np.array([0, *accumulate(self.document_lengths)], np.int32).tobytes()

    @property
    def _borders(self) -> Indices:
        """[documents + 1]: where each document starts, and where the last one ends."""
        return np.frombuffer(self._border_bytes, np.int32)

    def document_of(self, tokens: Indices) -> Indices:
        """The number of each token's document, in the shape of `tokens`."""
        return self._borders[1:-1].searchsorted(tokens, "right")

    def _document_around(self, tokens: Indices) -> Interval:
        borders, document = self._borders, self.document_of(tokens)
        return Interval(borders.take(document), borders[1:].take(document))

    def within_document(self, tokens: Indices) -> tuple[Indices, Indices]:
        """Each token's position in its document, and that document's length, both in the shape of
        `tokens`."""
        first, end = self._document_around(tokens)
        return tokens - first, end - first

    def restarts(self, rule: Rule) -> bool:
        """Whether the rule counts from each document's start. Random and explicit pairs never do."""
        is_formula = not rule.is_random and rule.fixed_length is None
        return self.per_document and bool(self.documents) and is_formula

    def longest_run(self, rule: Rule) -> int:
        """How far the rule counts, in its unit: the longest document's length if the rule restarts,
        and else the sequence's."""
        tokens = max(self.document_lengths) if self.restarts(rule) else self.seq_len
        return -(-tokens // self.unit_size(rule))

    def dense_allows(self, query: Indices, key: Indices) -> Mask:
        """The pairs that causality and documents alone allow. The token indices broadcast against
        each other, and the result broadcasts to their common shape.
        """
        allowed = key <= query if self.causal else np.array(True)
        if self.documents:
            allowed = allowed & (self.document_of(query) == self.document_of(key))
        return allowed

    def dense_keys(self, query: Indices) -> Interval:
        """The keys that causality and documents alone allow each query token, in the shape of
        `query`. Neither end ever falls as the query rises, and neither is past `seq_len`.
        """
        first, end = self._document_around(query)
        return Interval(first, np.minimum(end, query + 1) if self.causal else end)

    @property
    def deterministic_rules(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if not rule.is_random)

    def _digest(self, rules: Iterable[Rule], **more: Any) -> str:
        # Saved files hold digests, so the field is left out wherever it has no effect.
        if self.per_document and self.documents:
            more["per_document"] = True
        return digest_of(
            {
                "seq_len": self.seq_len,
                "block_size": self.block_size,
                "causal": self.causal,
                "documents": self.documents,
                "rules": sorted({digest_of(rule.canonical_fields()) for rule in rules}),
                **more,
            }
        )

    def draw_digest(self, rule: Random) -> str:
        """A hash of everything that the rule's draw depends on. Saved files hold it, so it must
        never change.
        """
        return self._digest(self.deterministic_rules, per_row=rule.per_row, seed=rule.seed)

    def saved_draw(self, rule: Random) -> tuple[Block, ...] | None:
        """The blocks saved with the rule, if they were drawn for exactly this pattern."""
        if rule.realised and rule.realised.digest == self.draw_digest(rule):
            return rule.realised.blocks
        return None

    @cached_property
    def digest(self) -> str:
        """A hash that identifies the mask. It ignores the name, the metadata, and the order and
        repeats of rules and blocks.
        """
        return self._digest(
            self.rules, add=sorted(set(self.add_blocks)), remove=sorted(set(self.remove_blocks))
        )

    @cached_property
    def ordered_digest(self) -> str:
        """Like `digest`, but the order of the rules counts, for results that refer to rules."""
        return digest_of([self.digest, *(rule.canonical_fields() for rule in self.rules)])
