"""The state that a patch stores on a model's layers, and the hooks that check that it is used.

Gradient checkpointing runs a layer again during the backward pass, with the patch that the model
has at that time. If the patch has changed, the gradients are wrong. So a checkpointed forward pass
registers a hook on its outputs. When a gradient arrives, the hook checks that the pattern is the
same, and only then allows the patched layers to run again.
A compiled graph repeats its own operators and needs no such check, so the hooks do little there.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from torch.utils.module_tracker import ModuleTracker
from transformers import Cache, PreTrainedModel

from bsviz.errors import PatternError
from bsviz.integrations.transformers.arguments import POSITION_IDS, check_no_weights_asked
from bsviz.integrations.transformers.cache import EvictingCache
from bsviz.integrations.transformers.combined import LayerPatterns
from bsviz.integrations.transformers.models import IMPLEMENTATION, layer_numbers
from bsviz.integrations.transformers.own_mask import OwnMask, kept_offset
from bsviz.pattern import Stack

Observer = Callable[..., None]
"""Is called with a layer's number, its q, k and v ([batch, heads, tokens, head size]) and the scale.
A layer that has them also gives the keywords `softcap`, `sinks` and `own_pairs` ([tokens, tokens])."""

_STATES, _NUMBER = "_bsviz_patch_states", "_bsviz_layer_number"
_TRACKER = ModuleTracker()
_CHANGED_PATTERN = (
    "Gradient checkpointing repeats the forward pass during the backward pass, but the model's "
    "pattern changed between the two, so the gradients would be wrong. Run both inside one patch."
)


class _CurrentLayer(threading.local):
    def __init__(self) -> None:
        self.evicting_cache: EvictingCache | None = None
        self.offsets: tuple[int | Tensor | None, int] | None = None
        """The indices of the first query and key, which a 4-D mask does not state."""
        self.used_pattern = False


current_layer = _CurrentLayer()
"""The attention layer that this thread is in."""


@dataclass(eq=False)
class PatchState:
    stack: Stack | None
    backend: str
    observer: Observer | None
    is_copy: bool = False
    checkpointed: set[nn.Module] = field(default_factory=set)
    """The layers whose latest forward pass may be repeated in the backward pass."""
    may_repeat: set[nn.Module] = field(default_factory=set)
    """The layers that the current backward pass may run once more."""

    needs_gradient_hook: bool = False
    """Whether the running forward pass has added to `checkpointed`, even inside a compiled model."""

    def __post_init__(self) -> None:
        listed = self.stack.layers if self.stack else ((),)
        distinct = {heads: LayerPatterns(heads) for heads in set(listed)}
        self.patterns = [distinct[heads] for heads in listed]
        """For each layer. The list repeats."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"is_copy": True, "patterns": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def attach(
        self, layers: Sequence[nn.Module], parents: Mapping[nn.Module, list[nn.Module]]
    ) -> list[RemovableHandle]:
        handles = []
        for layer, number in zip(layers, layer_numbers(layers), strict=True):
            vars(layer).setdefault(_STATES, []).append(self)
            vars(layer)[_NUMBER] = number
            handles += [
                layer.register_forward_pre_hook(partial(_before_layer, self), with_kwargs=True),
                layer.register_forward_hook(partial(_after_layer, self), always_call=True),
            ]
        for parent, inside in parents.items():
            hook = partial(_after_parent, self, inside)
            handles.append(parent.register_forward_hook(hook, with_kwargs=True))
            # Some models do not pass output_attentions down to their layers.
            if hasattr(parent, "set_attn_implementation"):
                hook = partial(_before_model, inside[0])
                handles.append(parent.register_forward_pre_hook(hook, with_kwargs=True))
        return handles

    def detach(self, layers: Sequence[nn.Module]) -> None:
        for layer in layers:
            getattr(layer, _STATES).remove(self)
            if not getattr(layer, _STATES):
                delattr(layer, _STATES)
                delattr(layer, _NUMBER)


def number_of(layer: Any) -> int:
    # A patched model that was saved by an earlier release has only its own numbers.
    number: int = getattr(layer, _NUMBER if hasattr(layer, _NUMBER) else "layer_idx")
    return number


def active_patch(layer: Any) -> PatchState | None:
    """The state of the newest patch on this layer that has not been removed."""
    states: list[PatchState] = getattr(layer, _STATES, [])
    if not states:
        return None
    # A copied model has no `Patch` to remove. Its pattern ends when its implementation is changed.
    if states[-1].is_copy and layer.config._attn_implementation != IMPLEMENTATION:
        return None
    return states[-1]


def _before_model(layer: nn.Module, model: Any, args: Any, keywords: Any) -> Any:
    if not active_patch(layer):
        return None
    check_no_weights_asked(keywords, model.config)
    if keywords.get("position_ids") is not None and hasattr(model.config, "attention_chunk_size"):
        return args, {**keywords, POSITION_IDS: keywords["position_ids"]}
    return None


def _before_layer(state: PatchState, layer: nn.Module, args: Any, keywords: Any) -> Any:
    if active_patch(layer) is not state:
        return None
    cache, has_4d_mask = None, False
    for argument in (*args, *keywords.values()):
        if isinstance(argument, Cache):
            cache = argument
        elif isinstance(argument, Tensor) and argument.ndim == 4:
            has_4d_mask = True
    is_evicting = isinstance(cache, EvictingCache)
    if not torch.compiler.is_compiling():
        _check_repetition(state, layer)
    elif (
        cache is not None and not is_evicting and isinstance(keywords.get("attention_mask"), Tensor)
    ):
        # `_note_cache` would break the graph, so the offsets travel with the mask.
        causal, pairs = getattr(layer, "is_causal", True), keywords["attention_mask"]
        mask = OwnMask(causal, *_offsets(layer, cache), pairs=pairs)
        return args, {**keywords, "attention_mask": mask}
    if is_evicting or (cache is not None and has_4d_mask):
        _note_cache(layer, cache, has_4d_mask)
    return None


def _offsets(layer: nn.Module, cache: Any) -> tuple[int | Tensor | None, int]:
    cache, number = getattr(cache, "self_attention_cache", cache), number_of(layer)
    if not 0 <= number < len(cache.layers) or cache.is_dummy[number]:
        return None, 0
    return kept_offset(cache.get_query_offset(number)), cache.get_mask_sizes(1, number)[1]


def _check_repetition(state: PatchState, layer: nn.Module) -> None:
    current_layer.used_pattern = False
    if _TRACKER.is_bw:
        if layer not in state.may_repeat:
            raise PatternError(_CHANGED_PATTERN)
        state.may_repeat.discard(layer)
    elif _may_be_in_checkpoint():
        state.checkpointed.add(layer)
        state.needs_gradient_hook = True
    else:
        state.checkpointed.discard(layer)


@torch.compiler.disable
def _note_cache(layer: nn.Module, cache: Any, has_4d_mask: bool) -> None:
    if isinstance(cache, EvictingCache):
        current_layer.evicting_cache, cache.is_expected = cache, True
    if has_4d_mask:
        current_layer.offsets = _offsets(layer, cache)


# torch.compile would lose an assignment to a thread's own attribute.
@torch.compiler.disable
def _forget_cache() -> None:
    if current_layer.evicting_cache is not None:
        current_layer.evicting_cache.is_expected = False
    current_layer.evicting_cache = current_layer.offsets = None


def _after_layer(state: PatchState, layer: Any, args: Any, output: Any) -> None:
    """It also runs when the layer fails, and `output` is then None."""
    if current_layer.evicting_cache is not None or current_layer.offsets is not None:
        _forget_cache()
    if output is None or active_patch(layer) is not state:
        return
    if torch.compiler.is_compiling():
        used_pattern = layer.config._attn_implementation == IMPLEMENTATION
    else:
        used_pattern = current_layer.used_pattern
    if not used_pattern:
        raise PatternError(
            f"{type(layer).__name__} in layer {number_of(layer)} ran without the pattern. It does not "
            "use transformers' attention interface, or its implementation was changed after patching."
        )


def _after_parent(
    state: PatchState, inside: list[nn.Module], parent: Any, args: Any, keywords: Any, output: Any
) -> None:
    if not torch.compiler.is_compiling():
        _hook_gradients(state, inside, parent, (*args, *keywords.values()), output)
    elif state.needs_gradient_hook:
        _hook_gradients_untraced(state, inside, parent, (*args, *keywords.values()), output)


def _hook_gradients(
    state: PatchState, inside: list[nn.Module], parent: Any, inputs: Any, output: Any
) -> None:
    if isinstance(parent, PreTrainedModel):
        state.needs_gradient_hook = False
    elif _may_be_in_checkpoint():
        # A hook inside a checkpoint would run too late, so an outer module registers it.
        return
    has_grad = torch.is_grad_enabled()
    if not has_grad and not any(tensor.requires_grad for tensor in _tensors(inputs)):
        return
    # A layer that is compiled on its own cannot note that it ran inside a checkpoint.
    is_declared = parent.training and getattr(parent, "gradient_checkpointing", False)
    layers = [
        each
        for each in inside
        if (is_declared or each in state.checkpointed) and active_patch(each) is state
    ]
    if not layers or _TRACKER.is_bw:
        return
    if has_grad:
        for tensor in _tensors(output):
            if tensor.grad_fn is not None:
                tensor.register_hook(partial(_before_backward, state.stack, layers))
    else:
        # A reentrant checkpoint around the whole model leaves no output to put a hook on.
        state.may_repeat.update(layers)


_hook_gradients_untraced = torch.compiler.disable(_hook_gradients)


def _before_backward(stack: Stack | None, layers: list[nn.Module], gradient: Tensor) -> None:
    for layer in layers:
        state = active_patch(layer)
        if state is None or (state.stack is not stack and state.stack != stack):
            raise PatternError(_CHANGED_PATTERN)
        state.may_repeat.add(layer)


def _may_be_in_checkpoint() -> bool:
    """A reentrant checkpoint turns gradients off; the other kind sets hooks on saved tensors."""
    if not torch.is_grad_enabled():
        return True
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("Hooks are set."):
            return False
    except RuntimeError:
        return True


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (Mapping, tuple, list)):
        for item in value.values() if isinstance(value, Mapping) else value:
            if item is not None:
                yield from _tensors(item)
