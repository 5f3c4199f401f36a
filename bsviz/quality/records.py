"""Results of the model experiments. They need no torch, so the web server can hold them."""

import math
import os
from dataclasses import dataclass
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from bsviz.pattern.indices import Indices

Floats = NDArray[np.floating]

TOY_TOKENS, TOY_BLOCKS, TOY_CLASSES = 32, 16, 8
RETRIEVAL, LOCAL = TASKS = ("retrieval", "local")

DEFAULT_MODELS = ("HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2", "openai-community/gpt2")
MODELS_VARIABLE = "BSVIZ_MODELS"
MAX_MODEL_TOKENS = 8192
MAX_TEXT_CHARACTERS = 200_000


def offered_models() -> list[str]:
    """What the host lets visitors load."""
    listed = os.environ.get(MODELS_VARIABLE, ",".join(DEFAULT_MODELS))
    return [name.strip() for name in listed.split(",") if name.strip()]


def sample_text() -> str:
    return resources.files(__package__).joinpath("sample.txt").read_text("utf-8")


@dataclass(frozen=True, eq=False)
class Accuracy:
    """On fresh sequences, in groups of (query, source) pairs."""

    groups: Indices
    dense: Floats
    sparse: Floats
    limit: Floats
    """The most that reach allows: 1 for a pair within the layers, and chance for any other."""


@dataclass(frozen=True, eq=False)
class Training:
    layers: int
    steps: Indices
    dense_loss: Floats
    sparse_loss: Floats
    overall: Accuracy
    by_distance: Accuracy
    by_hops: Accuracy
    """Group -1 holds the pairs with no path."""
    seconds: float
    device: str


@dataclass(frozen=True, eq=False)
class Quality:
    model: str
    device: str
    backend: str
    dense_loss: Floats
    sparse_loss: Floats
    """[tokens - 1]: nats for each token after the first. Dense is the stock model."""
    mass_kept: Floats
    """[layers, heads]: the share of the stock model's attention that falls on allowed pairs."""
    first_token_mass: Floats
    """[layers, heads]: the share that the later queries give to token 0."""
    logit_difference: float
    """The largest, between the stock model and a dense pattern run through bsviz."""
    sink_perplexities: dict[str, float]
    maps: NDArray[np.float16]
    """[layers, heads, cells, cells]: the mean weight that a cell's queries give to its keys."""
    allowed: NDArray[np.uint8]
    """Likewise, the share of the cell's dense pairs that is allowed, in 255ths."""
    tokens_per_cell: int
    words: list[str]

    @property
    def dense_perplexity(self) -> float:
        return perplexity(self.dense_loss)

    @property
    def sparse_perplexity(self) -> float:
        return perplexity(self.sparse_loss)

    @property
    def perplexities(self) -> dict[str, float]:
        own = {"dense": self.dense_perplexity, "this pattern": self.sparse_perplexity}
        return own | self.sink_perplexities


def perplexity(losses: Floats) -> float:
    return math.exp(losses.mean(dtype=np.float64))
