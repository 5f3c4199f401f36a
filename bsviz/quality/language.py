"""What a pattern does to a pretrained language model that was never trained with it."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bsviz.analysis.pooling import cell_size, pool
from bsviz.analysis.work.counts import work
from bsviz.analysis.work.warnings import warnings_with_places
from bsviz.bench.machine import device_name
from bsviz.compute.backends import resolve
from bsviz.errors import PatternError
from bsviz.integrations.transformers.patch import Patch, patch_model, require_causal
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.indices import Mask
from bsviz.pattern.rules import Dense, Global, Window
from bsviz.pattern.stack import as_stack
from bsviz.progress import Report, silent
from bsviz.quality.cropping import cropped_stack
from bsviz.quality.pretrained import needed_crop, prepare
from bsviz.quality.records import WITHOUT_FIRST_BLOCK, Floats, Quality, perplexity

MAX_CELLS = 96
_SINK_BLOCKS = 32
_OWN_FEATURES = {
    "softcap": "capped scores",
    "sinks": "learnt sinks",
    "own_pairs": "a window or chunks of its own",
}


def dense_like(seq_len: int) -> Pattern:
    return Pattern(seq_len=seq_len, block_size=64, causal=True, rules=[Dense()])


def sink_experiments(stack: Stack) -> dict[str, Stack | Pattern]:
    """Two patterns of equal cost, and the given one with its first key block hidden."""
    size = -(-stack.seq_len // _SINK_BLOCKS)
    empty = Pattern(seq_len=stack.seq_len, block_size=size, causal=True)
    sink = Global(positions=(0,), direction="columns")

    def without_sink(pattern: Pattern) -> Pattern:
        # The first rows keep block 0, because for them it is nearby text and not only a sink.
        rows = range(-(-4 * size // pattern.block_size), pattern.blocks)
        return pattern.replace(remove_blocks=[*pattern.remove_blocks, *((row, 0) for row in rows)])

    return {
        WITHOUT_FIRST_BLOCK: Stack(
            [[without_sink(pattern) for pattern in heads] for heads in stack.layers]
        ),
        f"a window of 4 blocks of {size}": empty.replace(rules=[Window(radius=3)]),
        f"a window of 3 blocks of {size}, and the first": empty.replace(
            rules=[Window(radius=2), sink]
        ),
    }


class _AttentionMaps:
    """Collects each head's dense attention weights, and the share of them that the stack allows."""

    def __init__(self, stack: Stack) -> None:
        self.stack, self.size = stack, cell_size(stack.seq_len, MAX_CELLS)
        self.causal = np.tri(stack.seq_len, dtype=bool)
        self.rows = np.bincount(np.arange(stack.seq_len) // self.size)[:, None]
        self.layers: list[list[tuple[Any, ...]]] = []
        self.layer_numbers: list[int] = []

    def observe(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        softcap: float | None = None,
        sinks: Tensor | None = None,
        own_pairs: Mask | None = None,
    ) -> None:
        """Records one layer. q, k and v are [1, heads, tokens, head size]."""
        heads, found, last = query.shape[1], [], None
        stock = self.causal if own_pairs is None else own_pairs
        dense_pairs = np.maximum(1, pool(np.add, stock, self.size, np.uint32))
        hidden = torch.from_numpy(~stock).to(query.device)
        for head, pattern in enumerate(self.stack.heads(layer, heads)):
            if pattern is not last:
                last, mask = pattern, pattern.token_mask() & stock
                density = np.count_nonzero(mask) / np.count_nonzero(stock)
                allowed = np.ceil(255.0 * pool(np.add, mask, self.size, np.uint32) / dense_pairs)
            scores = query[0, head] @ key[0, head * key.shape[1] // heads].T * scale
            if softcap is not None:
                scores = softcap * (scores / softcap).tanh()
            shares = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
            if sinks is not None:
                shares *= (scores.logsumexp(-1, keepdim=True) - sinks[head]).sigmoid()
            weights = shares.cpu().numpy()
            # Subtracting the masked weight from 1 gives exactly 1 for a dense head.
            lost = weights.sum(where=~mask, dtype=np.float64) / weights.sum(dtype=np.float64)
            kept = max(0.0, 1 - lost)
            cells = (pool(np.add, weights, self.size) / self.rows).astype(np.float16)
            found.append((kept, weights[1:, 0].mean(), cells, allowed.astype(np.uint8), density))
        self.layers.append(found)
        self.layer_numbers.append(layer)

    def numbering_warnings(self) -> list[str]:
        if self.layer_numbers == list(range(len(self.layers))):
            return []
        return [f"The layers that are shown, counted from 0, are the model's {self.layer_numbers}."]

    def part(self, index: int) -> Any:
        return np.array([[head[index] for head in heads] for heads in self.layers])


def _quiet_patch(
    model: Any, source: Pattern | Stack, observer: Callable[..., None] | None = None
) -> Patch:
    """Patches the model without repeating the warnings of the measurement's first patch."""
    with warnings.catch_warnings(action="ignore"):
        return Patch(model, source, "auto", observer)


def _pairs(source: Pattern | Stack, layers: int) -> int:
    """The allowed pairs, summed over the patterns of the first layers."""
    listed = Counter(each for heads in as_stack(source).layers[:layers] for each in heads)
    return sum(count * work(pattern).allowed_pairs for pattern, count in listed.items())


def _losses(logits: Tensor, tokens: Tensor) -> Floats:
    """The [tokens - 1] next-token losses, from [tokens, vocabulary] logits and [1, tokens] ids."""
    losses = torch.nn.functional.cross_entropy(logits[:-1], tokens[0, 1:], reduction="none")
    if not losses.isfinite().all():
        raise PatternError("The model's loss is not finite on this text.")
    return losses.cpu().numpy()


@torch.inference_mode()
def measure_quality(
    source: Pattern | Stack, name: str, text: str, report: Report = silent
) -> Quality:
    """Runs the model at the pattern's length. Refuses a text or a model that is too short for that."""
    stack = as_stack(source)
    require_causal(stack)
    model, tokens, words = prepare(name, text, stack.seq_len, report)

    def logits() -> Tensor:
        found: Tensor = model(tokens, use_cache=False).logits[0]
        return found

    def losses_with(chosen: Pattern | Stack) -> Floats:
        with _quiet_patch(model, chosen):
            return _losses(logits(), tokens)

    report(0.2, "Running the model with the pattern")
    with warnings.catch_warnings(record=True, action="always") as raised:
        patch = patch_model(model, stack)
    with patch:
        sparse_loss = _losses(logits(), tokens)
    report(0.35, "Running the stock model")
    stock, maps = logits(), _AttentionMaps(stack)
    dense_loss = _losses(stock, tokens)
    report(0.45, "Reading the attention maps")
    with _quiet_patch(model, dense_like(stack.seq_len), maps.observe):
        difference = float(logits().sub_(stock).abs_().max())
    del stock
    sinks, experiments = {}, sink_experiments(stack)
    for nth, (label, chosen) in enumerate(experiments.items()):
        report(0.7 + nth / 10, "Trying it with and without a sink")
        sinks[label] = perplexity(losses_with(chosen))
    used = len(maps.layers)
    return Quality(
        model=name,
        device=device_name(model.device),
        backend=resolve("auto", model.device, torch.float32, 1),
        dense_loss=dense_loss,
        sparse_loss=sparse_loss,
        mass_kept=maps.part(0),
        first_token_mass=maps.part(1),
        logit_difference=difference,
        sink_perplexities=sinks,
        maps=maps.part(2),
        allowed=maps.part(3),
        tokens_per_cell=maps.size,
        words=words,
        density=maps.part(4),
        first_block_matters=_pairs(experiments[WITHOUT_FIRST_BLOCK], used) < _pairs(stack, used),
        warnings=[
            *(str(each.message) for each in raised if each.category is UserWarning),
            *maps.numbering_warnings(),
            *warnings_with_places(Stack(stack.layers[:used])),
        ],
    )


def measure_what_fits(
    source: Pattern | Stack, name: str, text: str, report: Report = silent
) -> Quality:
    """Like `measure_quality`, but on the pattern's first tokens if the text or model is shorter."""
    stack = as_stack(source)
    require_causal(stack)
    if crop := needed_crop(name, text, stack.seq_len, report):
        stack = cropped_stack(stack, crop.tokens)
    return replace(measure_quality(stack, name, text, report), crop=crop)


@torch.inference_mode()
def head_inputs(
    name: str, text: str, seq_len: int, layer: int, head: int, report: Report = silent
) -> tuple[Floats, Floats, Floats]:
    """One head's q, k and v in the dense model, each [tokens, head size]. q includes the scale."""
    model, tokens, _ = prepare(name, text, seq_len, report)
    found: list[list[Tensor]] = []

    def observe(
        number: int, query: Tensor, key: Tensor, value: Tensor, scale: float, **own: Any
    ) -> None:
        heads, layers = query.shape[1], model.config.num_hidden_layers
        if layer >= layers or head >= heads:
            raise PatternError(f"{name} has layers 0 to {layers - 1} and heads 0 to {heads - 1}.")
        if number == layer and own:
            raise PatternError(
                f"Layer {layer} of {name} has {' and '.join(_OWN_FEATURES[each] for each in own)}, "
                "so q, k and v alone do not give its attention. Choose another layer or model."
            )
        if number == layer:
            shared = head * key.shape[1] // heads
            found.append([query[0, head] * scale, key[0, shared], value[0, shared]])

    report(0.5, "Running the model")
    with Patch(model, dense_like(seq_len), "auto", observe):
        model.base_model(tokens, use_cache=False)
    if not found:
        raise PatternError(f"Layer {layer} of {name} has no softmax attention. Choose another.")
    query, key, value = (tensor.double().cpu().numpy() for tensor in found[0])
    return query, key, value
