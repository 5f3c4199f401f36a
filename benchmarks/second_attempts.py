"""Simulates how often the optimistic softmax needs a second attempt on a trained model's scores.

It needs no GPU. The attention is dense and causal, with or without the first tile of keys.

    python benchmarks/second_attempts.py
"""

import torch

from bsviz.integrations.transformers.patch import Patch
from bsviz.progress import silent
from bsviz.quality.language import dense_like, prepare
from bsviz.quality.records import DEFAULT_MODELS, sample_text
from bsviz_kernels.hopper.optimistic_softmax import LARGEST_SUM
from bsviz_kernels.options import LOG2_E

TOKENS, TILE, WARP_ROWS, GROUP_ROWS = 1024, 128, 16, 64


def share_repeated(scores: torch.Tensor, first_column: int) -> float:
    """`scores` is [heads, tokens, tokens], scaled for exp2. A row's first tile is not counted."""
    repeated = []
    for row, band in enumerate(scores.split(TILE, 1)[first_column:], first_column):
        first, *later = band.split(TILE, 2)[first_column : row + 1]
        maximum = first.amax(2)
        for tile in later:
            # Each of a row's four threads holds two of every eight keys.
            sums = (tile - maximum[..., None]).exp2().unflatten(2, (-1, 4, 2)).sum((2, 4))
            too_large = (sums > LARGEST_SUM.value).any(2)
            in_warp = too_large.unflatten(1, (-1, WARP_ROWS)).any(2).repeat_interleave(WARP_ROWS, 1)
            maximum = torch.where(in_warp, maximum.maximum(tile.amax(2)), maximum)
            repeated.append(too_large.unflatten(1, (-1, GROUP_ROWS)).any(2))
    return torch.stack(repeated).float().mean().item()


def scores_of(name: str) -> torch.Tensor:
    """The scores of all heads of all layers on the sample text."""
    by_layer, future = [], torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)

    def observe(layer, q, k, v, scale):
        k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
        by_layer.append((q[0] @ k[0].mT * scale * LOG2_E).masked_fill(future, -torch.inf))

    model, tokens, _ = prepare(name, sample_text(), TOKENS, silent)
    with torch.no_grad(), Patch(model, dense_like(TOKENS), "auto", observe):
        model.base_model(tokens, use_cache=False)
    return torch.cat(by_layer)


if __name__ == "__main__":
    print(f"The steps in which a warp group makes a second attempt, for {TOKENS:,} tokens")
    for name in DEFAULT_MODELS:
        scores = scores_of(name)
        every_key, later_keys = (share_repeated(scores, column) for column in (0, 1))
        print(f"{name}: {every_key:.1%}, and {later_keys:.1%} without the first {TILE} keys")
