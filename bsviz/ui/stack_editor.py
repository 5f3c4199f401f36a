"""The stack's controls and its cards. A pattern is edited in the sidebar and then put in a place."""

import json
from collections.abc import Callable
from functools import partial

import streamlit as st

from bsviz.errors import PatternError
from bsviz.formats import links
from bsviz.pattern import STACK_PRESETS, Pattern, Stack, preset_stack
from bsviz.pattern import stack_editing as editing
from bsviz.pattern.limits import MAX_VISITOR_DRAWS
from bsviz.pattern.stack_presets import stack_preset_of
from bsviz.ui import state, upload, waiting, widgets
from bsviz.ui.controls import bound

_CARDS_AT_A_TIME = 24
_USUAL_HEADS = 4


def _uploaded(key: str) -> None:
    def read() -> Stack:
        return upload.read(file.getvalue(), file.name, state.stack().seq_len, _USUAL_HEADS).stack

    if file := st.session_state[key]:
        state.change_stack(read)
        st.session_state.stack_uploads = st.session_state.get("stack_uploads", 0) + 1


def controls() -> None:
    history = state.stack_history()
    stack, match = history.current, stack_preset_of(history.current)

    def chosen(name: str | None) -> Stack:
        return preset_stack(name) if name else state.stack()

    def resized(tokens: int) -> Stack:
        try:
            return editing.resized(state.stack(), tokens)
        except PatternError as error:
            if "block_size" not in str(error):
                raise
            raise PatternError(
                f"{error} To change a pattern's block size, open it from its Change menu."
            ) from None

    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            "Stack preset",
            format_func=lambda name: STACK_PRESETS[name].title,
            placeholder="Your own stack",
            width=280,
            **bound("stack_preset", match, chosen, state.change_stack, list(STACK_PRESETS)),
        )
        length = bound("stack_tokens", stack.seq_len, resized, state.change_stack)
        st.number_input("Stack's tokens", step=512, width=160, **length)
        st.button("Undo", "stack_undo", on_click=history.undo, disabled=not history.past)
        st.button("Redo", "stack_redo", on_click=history.redo, disabled=not history.future)
        with st.popover("Save, share or load", icon=":material/ios_share:"):
            _files(stack)
    with st.empty():
        if match:
            st.caption(STACK_PRESETS[match].idea)
        elif len({pattern.causal for pattern in stack.distinct}) > 1:
            st.warning(
                "This stack mixes causal and bidirectional patterns, so it is no decoder, and "
                "full reach means joining every pair in both directions."
            )


def _as_json(stack: Stack) -> str:
    """Random blocks follow from their rules, so a large stack goes without them and loses nothing."""
    patterns = [pattern for heads in stack.layers for pattern in heads]
    draws = sum(each.blocks**2 for each in patterns for rule in each.rules if rule.type == "random")
    return stack.to_json() if draws <= MAX_VISITOR_DRAWS else json.dumps(stack.brief())


def _files(stack: Stack) -> None:
    st.download_button(
        "Download the stack",
        partial(_as_json, stack),
        "stack.json",
        on_click="ignore",
        icon=":material/download:",
    )
    if code := links.encode(stack):
        st.code(widgets.link("stack", **{links.STACK_PARAMETER: code}), language=None, width=420)
    else:
        st.caption("This stack is too large for a link. Send the file: it holds everything.")
    key = f"stack_upload_{st.session_state.get('stack_uploads', 0)}"
    st.file_uploader(
        "A stack, a spec or a DeepSpeed config", key=key, on_change=_uploaded, args=(key,)
    )


def _card(place: editing.Place, pattern: Pattern, picture: bytes, heads: int) -> None:
    layer, head = place
    st.image(picture, width="stretch")
    title = f"**Layer {layer}**" + (f", head {head}" if heads > 1 else "")
    name = widgets.plain(pattern.name[:40] or "Unnamed")
    st.markdown(f"{title}  \n:small[{name}, {'causal' if pattern.causal else 'bidirectional'}]")
    edits: dict[str, Callable[[Stack], Stack]] = {
        "Replace it with the sidebar's pattern": lambda stack: editing.with_pattern(
            stack, place, state.pattern()
        ),
        "Add the sidebar's pattern as a head": lambda stack: editing.with_head(
            stack, layer, state.pattern()
        ),
        **(
            {"Move the layer earlier": partial(editing.moved_earlier, layer=layer)} if layer else {}
        ),
        "Remove it": partial(editing.without, place=place),
    }
    key = f"change_{layer}_{head}"

    def chosen() -> None:
        if edit := edits.get(st.session_state[key]):
            state.change_stack(lambda: edit(state.stack()))
        else:
            state.replace_with(lambda: pattern)

    st.menu_button(
        "Change", ["Open it in the sidebar", *edits], key=key, on_click=chosen, width="stretch"
    )


def cards() -> None:
    layers = state.stack().layers
    places = [(layer, head) for layer, heads in enumerate(layers) for head in range(len(heads))]
    if len(places) > _CARDS_AT_A_TIME:
        label = f"First of the {len(places):,} patterns to show"
        first = widgets.index_input(
            label, "first_card", len(places), 0, step=_CARDS_AT_A_TIME, width=280
        )
        places = places[first : first + _CARDS_AT_A_TIME]
    patterns = tuple(layers[layer][head] for layer, head in places)
    pictures = waiting.result("cards", "bsviz.figures.blocks:thumbnails", patterns)
    with st.container(horizontal=True):
        for place, pattern, picture in zip(places, patterns, pictures, strict=True):
            with st.container(border=True, width=148, gap="xsmall"):
                _card(place, pattern, picture, len(layers[place[0]]))
    st.button(
        "Add the sidebar's pattern as a layer",
        "add_layer",
        on_click=state.change_stack,
        args=(lambda: editing.with_layer(state.stack(), state.pattern()),),
        icon=":material/add:",
    )
