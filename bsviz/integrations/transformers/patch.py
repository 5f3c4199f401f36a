"""Puts a pattern or a stack into a transformers model, through its attention interface."""

from typing import TYPE_CHECKING, Any, Self

from bsviz.compute.checks import checked_backend
from bsviz.errors import PatternError
from bsviz.integrations.transformers.models import (
    attention_layers,
    check_layers,
    is_causal_attention,
    layer_numbers,
    parents_of,
    restore_configs,
    switch_configs,
)
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.stack import as_stack

# These import transformers, which reads its settings from the environment when it is first imported.
if TYPE_CHECKING:
    from bsviz.integrations.transformers.cache import EvictingCache
    from bsviz.integrations.transformers.patch_state import Observer


def require_causal(stack: Stack) -> None:
    if not all(pattern.causal for pattern in stack.distinct):
        raise PatternError(
            "The pattern is not causal, so a decoder would read the very tokens that it is to "
            "predict. Make it causal."
        )


class Patch:
    """Holds a pattern in a model until `remove` is called, or its `with` block ends."""

    def __init__(
        self,
        model: Any,
        source: Pattern | Stack | None,
        backend: str,
        observer: "Observer | None" = None,
    ) -> None:
        from transformers import PreTrainedModel

        from bsviz.integrations.transformers import interface
        from bsviz.integrations.transformers.patch_state import PatchState

        stack = None if source is None else as_stack(source)
        if not isinstance(model, PreTrainedModel):
            raise PatternError(
                f"The model must be a transformers model, not {type(model).__name__}. If this "
                "is a wrapper, as from PEFT or torch.compile, patch the model inside it."
            )
        self._config, self._layers = model.config, attention_layers(model)
        self._is_decoder = is_causal_attention(self._layers[0]) and getattr(
            model.config, "is_causal", True
        )
        if stack is not None:
            if self._is_decoder:
                require_causal(stack)
            for number in layer_numbers(self._layers):
                stack.require_pattern_in(number % len(stack.layers))
        parents = parents_of(model, self._layers)
        check_layers(model, parents, stack)
        self._state = PatchState(stack, checked_backend(backend), observer)
        interface.register()
        self._configs = switch_configs(model, parents)
        self._handles = self._state.attach(self._layers, parents)

    def evicting_cache(self) -> "EvictingCache":
        """A new, empty KV cache that drops the keys which no later query can attend.

        Pass it to the model or to `generate` as `cache`. Its `nbytes` is the memory that it holds.
        """
        from bsviz.integrations.transformers.cache import EvictingCache

        if not self._is_decoder:
            raise PatternError("Only a causal decoder has a KV cache.")
        return EvictingCache(self._config)

    def remove(self) -> None:
        """Patches may be removed in any order. Removing one again does nothing."""
        if not self._handles:
            return
        while self._handles:
            self._handles.pop().remove()
        self._state.detach(self._layers)
        restore_configs(self._configs)

    def __enter__(self) -> Self:
        if not self._handles:
            raise PatternError("This patch was removed. Call patch_model again for a new one.")
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def patch_model(model: Any, p: Pattern | Stack | None = None, backend: str = "auto") -> Patch:
    """Runs a transformers decoder's or encoder's self-attention through `bsviz.attention`.

    A pair is allowed if both `p` and the model's own mask allow it, so without `p` the model gives
    its stock results. Positions count from each sample's or packed document's first real token, and
    inputs may be shorter than the pattern. The result is a context manager, and has `remove()` and
    `evicting_cache()`. A model, argument or mask that cannot be honoured raises `PatternError`.
    """
    return Patch(model, p, backend)
