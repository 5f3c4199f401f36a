"""Edits to a stack. A place is (layer, head)."""

from bsviz.errors import PatternError
from bsviz.pattern import editing
from bsviz.pattern.pattern import Pattern
from bsviz.pattern.stack import Stack
from bsviz.pattern.stack_presets import preset_stack, stack_preset_of

Place = tuple[int, int]


def _lists(stack: Stack, place: Place = (0, 0)) -> list[list[Pattern]]:
    layer, head = place
    if layer >= len(stack.layers) or head >= len(stack.layers[layer]):
        raise PatternError(f"Layer {layer} no longer has a head {head}.")
    return [list(heads) for heads in stack.layers]


def _fitted(pattern: Pattern, seq_len: int) -> Pattern:
    if pattern.seq_len == seq_len:
        return pattern
    resized, loss = editing.resize(pattern, seq_len, pattern.block_size)
    if loss:
        raise PatternError(
            f"A stack has one length, and at {seq_len:,} tokens painting would be lost."
        )
    return resized


def with_pattern(stack: Stack, place: Place, pattern: Pattern) -> Stack:
    layers = _lists(stack, place)
    layers[place[0]][place[1]] = _fitted(pattern, stack.seq_len)
    return Stack(layers)


def with_head(stack: Stack, layer: int, pattern: Pattern) -> Stack:
    layers = _lists(stack, (layer, 0))
    layers[layer].append(_fitted(pattern, stack.seq_len))
    return Stack(layers)


def with_layer(stack: Stack, pattern: Pattern) -> Stack:
    return Stack([*_lists(stack), [_fitted(pattern, stack.seq_len)]])


def without(stack: Stack, place: Place) -> Stack:
    """A layer goes with its last head."""
    layers = _lists(stack, place)
    del layers[place[0]][place[1]]
    if not any(layers):
        raise PatternError("A stack needs at least one pattern.")
    return Stack([heads for heads in layers if heads])


def moved_earlier(stack: Stack, layer: int) -> Stack:
    layers = _lists(stack, (layer, 0))
    layers.insert(max(0, layer - 1), layers.pop(layer))
    return Stack(layers)


def resized(stack: Stack, seq_len: int) -> Stack:
    """A preset scales; any other stack keeps its rules."""
    if name := stack_preset_of(stack):
        return preset_stack(name, seq_len, stack.layers[0][0].block_size)
    return Stack([[_fitted(pattern, seq_len) for pattern in heads] for heads in stack.layers])
