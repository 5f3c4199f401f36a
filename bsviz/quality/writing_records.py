"""The result of letting a model write. It needs no torch, so the web server can hold it."""

from dataclasses import dataclass

from bsviz.pattern.indices import Indices

TEMPERATURE, TOP_K = 0.7, 40


@dataclass(frozen=True, eq=False)
class Continuation:
    ids: list[int]
    pieces: list[str]
    """The text that each new token adds."""
    cache_bytes: Indices
    """[steps]: the size of the cached keys and values after each step."""


@dataclass(frozen=True, eq=False)
class Writing:
    model: str
    device: str
    backend: str
    prompt: str
    prompt_tokens: int
    tokens_read: Indices
    """[steps]: the prompt is read in a few steps, and each later step reads one token."""
    dense: Continuation
    """The stock model with its usual cache."""
    sparse: Continuation
    logit_difference: float
    """The largest difference between the logits with the evicting cache and those with no cache."""
    warnings: list[str]

    @property
    def shared_tokens(self) -> int:
        """How many new tokens the two texts have in common before they part."""
        pairs = zip(self.dense.ids, self.sparse.ids, strict=True)
        return next((at for at, (a, b) in enumerate(pairs) if a != b), len(self.dense.ids))

    def step_that_wrote(self, count: int) -> int:
        """The step that gave the `count`-th new token."""
        return len(self.tokens_read) - len(self.dense.ids) + count - 1
