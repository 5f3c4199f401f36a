"""The mask function for transformers. It describes a model's own mask instead of building it.

A mask of 65,536 tokens would take 4 GiB. Its description is a few numbers, and at most one value
for each token. torch.compile can trace everything in this file.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import masking_utils

_NEVER_NONE = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}


class OwnMask:
    """The pairs that the model itself allows. Tokens are indexed from the start of the row, and the
    index counts padding and the tokens that a cache has dropped.

    Some models read or change their mask. For them, this object acts as the 4-D tensor that eager
    attention gets, with 0 for an allowed pair.
    """

    ndim = 4

    def __init__(
        self,
        causal: bool,
        first_query: int | Tensor | None = None,
        first_key: int = 0,
        radius: int | None = None,
        chunk: int | None = None,
        real: Tensor | None = None,
        links: Tensor | None = None,
        pairs: Tensor | None = None,
        is_described: bool = False,
    ) -> None:
        self.causal = causal
        self.first_query = first_query
        """The index of q's first token, or None if the model did not say."""
        self.first_key = first_key
        self.radius = radius
        """The farthest distance in the model's window."""
        self.chunk = chunk
        self.real = real
        """[batch, tokens] on the CPU: False for padding."""
        self.links = links
        """[2, batch, queries - 1] on the CPU: whether a token attends the one before it, and whether
        that one attends it. They show where packed documents end."""
        self.pairs = pairs
        """The 4-D mask, if the other fields cannot describe it."""
        self.is_described = is_described
        """Whether transformers stated the padding. If not, it is inferred from `pairs`."""
        self.options: dict[str, Any] = {}
        """The arguments with which transformers asked for the mask."""
        self.rows: Any = None
        """What the first layer read from this mask. The other layers use it again."""

    def as_tensor(self) -> Tensor:
        if self.pairs is not None and not self.is_described:
            return self.pairs
        mask: Tensor = masking_utils.eager_mask(**{**self.options, **_NEVER_NONE})
        return mask

    def to(self, target: Any, **options: Any) -> Any:
        # accelerate moves every argument to its layer's device, which a description does not need.
        is_device = isinstance(target, (torch.device, str, int)) and "dtype" not in options
        return self if is_device else self.as_tensor().to(target, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.as_tensor(), name)

    def __getitem__(self, index: Any) -> Tensor:
        return self.as_tensor()[index]

    # A comparison would otherwise be False without an error.
    def __eq__(self, other: Any) -> Any:
        return self.as_tensor() == other

    def __ne__(self, other: Any) -> Any:
        return self.as_tensor() != other

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, cls.as_tensor, (args, kwargs or {}))
        return function(*args, **kwargs)


def kept_offset(offset: int | Tensor) -> int | Tensor:
    """A static cache counts its tokens in a tensor, which it changes before the attention runs."""
    return offset.to("cpu", copy=True) if isinstance(offset, Tensor) else offset


def _built(options: dict[str, Any]) -> Tensor:
    pairs: Tensor = masking_utils.sdpa_mask(**{**options, **_NEVER_NONE})
    return pairs


def _links(options: dict[str, Any]) -> Tensor:
    allows, batch, device = options["mask_function"], options["batch_size"], options["device"]
    samples = torch.arange(batch, device=device)[:, None]
    tokens = torch.arange(options["q_length"], device=device)[None] + options["q_offset"]
    head, earlier, later = tokens.new_zeros(()), tokens[:, :-1], tokens[:, 1:]
    both_ways = allows(samples, head, later, earlier), allows(samples, head, earlier, later)
    return torch.stack([each.expand(batch, -1) for each in both_ways]).cpu()


def describe_mask(**options: Any) -> OwnMask:
    """Takes the arguments of `transformers.masking_utils.sdpa_mask`."""
    padding = options.get("attention_mask")
    if isinstance(padding, OwnMask):
        # With a static cache, `generate` asks for the mask and then passes it to the model.
        return padding
    # Only the functions that create bidirectional masks give this argument.
    causal = "allow_is_bidirectional_skip" not in options
    first_query, first_key = kept_offset(options["q_offset"]), options["kv_offset"]
    mask = OwnMask(causal, first_query, first_key, is_described=True)
    mask.options = options = {**options, "q_offset": first_query}
    if padding is not None:
        padding = masking_utils.prepare_padding_mask(padding, options["kv_length"], first_key)
        mask.real = padding.cpu()

    size, config = options.get("local_size"), options["config"]
    is_chunk = size is not None and size == getattr(config, "attention_chunk_size", None)
    if options["use_vmap"] or (is_chunk and size == getattr(config, "sliding_window", None)):
        mask.pairs = _built(options)
    if is_chunk:
        mask.chunk = size
    elif size is not None:
        mask.radius = size - 1 if causal else size

    # transformers forbids the skip when it has added packing or bidirectional groups of tokens.
    may_skip = options["allow_is_causal_skip" if causal else "allow_is_bidirectional_skip"]
    if mask.pairs is None and not may_skip and options["q_length"] > 1:
        mask.links = _links(options)
        if causal and not torch.compiler.is_compiling() and mask.links[1].any():
            mask.pairs, mask.links = _built(options), None
    return mask
