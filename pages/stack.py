"""Patterns for each layer and head: how far do they reach together, and at what cost?"""

from collections.abc import Callable
from functools import partial

import streamlit as st

from bsviz import wording
from bsviz.analysis.cost import stack_cost, summaries
from bsviz.analysis.cost.stack_cost import head_costs
from bsviz.charts.blocks import thumbnails
from bsviz.errors import PatternError
from bsviz.formats import links
from bsviz.pattern import MODEL_PRESETS, STACK_PRESETS, Pattern, Stack
from bsviz.pattern.editing import stacks as editing
from bsviz.pattern.model import Model
from bsviz.pattern.presets.naming import named_preset, plain_name
from bsviz.pattern.presets.stacks import stack_preset_of
from bsviz.ui import widgets
from bsviz.ui.components import cost_view, downloads, model_size, reach_view
from bsviz.ui.shell import upload
from bsviz.ui.state import derived, notices, page_jobs, settings, url_state, workspace
from bsviz.ui.state.controls import bound

_CARDS_AT_A_TIME = 24
_TITLES = {name: each.plan.name for name, each in MODEL_PRESETS.items()} | {
    name: each.title for name, each in STACK_PRESETS.items()
}
# Their names would stand above sizes that are not the model's.
_NAMED_AFTER_MODELS = ("gemma-2-local", "gemma-3-local", "mistral")


def _choose_preset(name: str | None) -> None:
    """The length stays, except that a model takes its own in place of the page's first one."""
    if not name:
        return
    seq_len = workspace.stack().seq_len
    if name in MODEL_PRESETS and seq_len == workspace.FIRST_STACK.seq_len:
        seq_len = MODEL_PRESETS[name].usual_seq_len
    workspace.replace_stack_with(editing.preset_at(name, seq_len))


def _resized(tokens: int) -> Stack:
    try:
        stack, note = editing.resized(workspace.stack(), tokens)
    except PatternError as error:
        if "block_size" not in str(error):
            raise
        raise PatternError(
            f"{error} To change a pattern's block size, open it from its Change menu."
        ) from None
    if note:
        notices.note(note)
    return stack


def _resize(tokens: int) -> None:
    workspace.change_stack(partial(_resized, tokens))


def _with_sidebar_pattern(put: Callable[[Stack, Pattern], Stack]) -> Stack:
    stack = put(workspace.stack(), workspace.pattern())
    if note := editing.fitting_note(workspace.pattern(), stack.seq_len):
        notices.note(note)
    return stack


def _add_layer() -> None:
    workspace.change_stack(partial(_with_sidebar_pattern, editing.with_layer))


def _drop_model() -> None:
    workspace.change_stack(lambda: editing.without_model(workspace.stack()))


def show_controls() -> None:
    history = workspace.stack_history()
    stack, match = history.current, stack_preset_of(history.current)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            "Stack preset",
            format_func=_TITLES.__getitem__,
            placeholder="Your own model" if stack.model else "Your own stack",
            width=280,
            **bound("stack_preset", match, _choose_preset, list(_TITLES)),
        )
        length = bound("stack_tokens", stack.seq_len, _resize)
        st.number_input("Stack's tokens", step=512, width=160, **length)
        # Never disabled: a length that is typed just before arrives with the click.
        st.button("Undo", "stack_undo", on_click=history.undo)
        st.button("Redo", "stack_redo", on_click=history.redo)
        with st.popover("Save, share or load", icon=":material/ios_share:"):
            _files()
    with st.empty():
        if match in MODEL_PRESETS:
            st.caption(
                f"{MODEL_PRESETS[match].idea} The sizes are from {MODEL_PRESETS[match].source}."
            )
        elif match:
            st.caption(STACK_PRESETS[match].idea)
        elif len({pattern.causal for pattern in stack.distinct}) > 1:
            st.warning(
                "This stack mixes causal and bidirectional patterns. A model with it cannot "
                "generate text token by token, and full reach means joining every pair in both "
                "directions."
            )


def _files() -> None:
    downloads.button(
        "Download the stack", "download_stack", lambda: downloads.spec_file(workspace.stack())
    )
    if code := url_state.code_of(links.STACK_PARAMETER):
        st.code(widgets.link("stack", **{links.STACK_PARAMETER: code}), language=None, width=420)
    else:
        st.caption("This stack is too large for a link. Send the file: it holds everything.")
    upload.uploader(
        "A model's config.json, a stack, a spec or a DeepSpeed config", is_for_stack=True
    )


def _card(place: editing.Place, pattern: Pattern, picture: bytes, heads: int) -> None:
    layer, head = place
    st.image(picture, width="stretch")
    title = f"**Layer {layer}**" + (f", head {head}" if heads > 1 else "")
    name = plain_name(pattern) if named_preset(pattern) in _NAMED_AFTER_MODELS else pattern.name
    name = widgets.plain((name or "Unnamed")[:40])
    st.markdown(f"{title}  \n:small[{name}, {'causal' if pattern.causal else 'bidirectional'}]")
    edits: dict[str, Callable[[], Stack]] = {
        "Replace it with the sidebar's pattern": lambda: _with_sidebar_pattern(
            lambda stack, new: editing.with_pattern(stack, place, new)
        ),
        "Add the sidebar's pattern as a head": lambda: _with_sidebar_pattern(
            lambda stack, new: editing.with_head(stack, layer, new)
        ),
    }
    if layer:
        edits["Move the layer earlier"] = lambda: editing.moved_earlier(workspace.stack(), layer)
    edits["Remove it"] = lambda: editing.without(workspace.stack(), place)
    _change_menu(f"change_{layer}_{head}", pattern, edits)


def _change_menu(key: str, pattern: Pattern, edits: dict[str, Callable[[], Stack]]) -> None:
    def chosen() -> None:
        if edit := edits.get(st.session_state[key]):
            workspace.change_stack(edit)
        else:
            workspace.replace_with(pattern)

    st.menu_button(
        "Change", ["Open it in the sidebar", *edits], key=key, on_click=chosen, width="stretch"
    )


def _group_card(name: str, layers: list[int], heads: tuple[Pattern, ...], picture: bytes) -> None:
    """One card for all the layers of a model that are alike. No picture means no fixed pattern."""
    with st.container(border=True, width=330, height="stretch", horizontal=True, wrap=False):
        if picture:
            st.image(picture, width=112)
        with st.container(gap="xsmall"):
            lines = [f"{wording.counted(len(layers), 'layer')} ({summaries.layer_list(layers)})."]
            if not picture:
                lines.append("No fixed pattern describes them, so there is nothing to draw.")
            elif len(heads) > 1:
                lines.append(f"Head 0 is shown, of {len(heads)} patterns.")
            st.markdown(f"**{widgets.plain(name)}**  \n:small[{' '.join(lines)}]")
            if picture:
                put = partial(editing.with_pattern_in_layers, chosen=layers)
                label = "Give these layers the sidebar's pattern"
                edit = partial(_with_sidebar_pattern, put)
                _change_menu(f"change_layers_{layers[0]}", heads[0], {label: edit})


def show_model(stack: Stack, model: Model) -> None:
    name = widgets.plain(model.name[-60:] or "Model")
    st.markdown(f"**{name}** has {summaries.sizes(model.layers)}.")
    groups = list(summaries.layer_groups(stack, model.layers).items())[:_CARDS_AT_A_TIME]
    drawn = [layers[0] for _, layers in groups if model.layers[layers[0]].has_pattern]
    patterns = tuple(stack.layers[at][0] for at in drawn)
    pictures = dict(zip(drawn, page_jobs.result(thumbnails, patterns), strict=True))
    with st.container(horizontal=True):
        for kind, layers in groups:
            _group_card(kind, layers, stack.layers[layers[0]], pictures.get(layers[0], b""))
    if stack.is_fixed:
        st.button(
            "Edit its layers one by one",
            "drop_model",
            on_click=_drop_model,
            help="Keeps the patterns, without the model's name and sizes.",
            type="tertiary",
            icon=":material/edit:",
        )


def show_cards() -> None:
    layers = workspace.stack().layers
    places = [(layer, head) for layer, heads in enumerate(layers) for head in range(len(heads))]
    if len(places) > _CARDS_AT_A_TIME:
        label = f"First of the {len(places):,} patterns to show"
        first = settings.number(
            label, "first_card", 0, 0, len(places) - 1, step=_CARDS_AT_A_TIME, width=280
        )
        places = places[first : first + _CARDS_AT_A_TIME]
    patterns = tuple(layers[layer][head] for layer, head in places)
    pictures = page_jobs.result(thumbnails, patterns)
    with st.container(horizontal=True):
        for place, pattern, picture in zip(places, patterns, pictures, strict=True):
            with st.container(border=True, width=148, gap="xsmall"):
                _card(place, pattern, picture, len(layers[place[0]]))
    st.button(
        "Add the sidebar's pattern as a layer",
        "add_layer",
        on_click=_add_layer,
        icon=":material/add:",
    )


def show_pairs(stack: Stack, layers: int, heads: int, full_reach: int | None) -> None:
    costs = page_jobs.result(head_costs, stack)
    depths = {f"The model: {wording.counted(layers, 'layer')}": layers}
    if full_reach:
        depths[f"Full reach: {wording.counted(full_reach, 'layer')}"] = full_reach
    totals = {
        title: stack_cost.total_cost(stack, costs, depth, heads) for title, depth in depths.items()
    }
    rows = [
        {
            "Summed over layers and heads": title,
            "Allowed pairs": f"{total.allowed_pairs:,}",
            "Share of dense": wording.percent(total.density),
            "Block pairs": f"{total.block_pairs:,}",
        }
        for title, total in totals.items()
    ]
    st.table(rows, hide_index=True)


def show_reach(stack: Stack) -> int | None:
    """Gives the layers for full reach, if that number is known exactly."""
    st.subheader("Reach", anchor=False)
    if stack.model and not stack.is_fixed:
        other = next(layer for layer in stack.model.layers if layer.kind != "attention")
        st.info(
            "Reach is counted only if a fixed pattern describes every layer. This model has layers "
            f"with {other.description}."
        )
        return None
    hops = derived.hops(stack, "stack_hops")
    depth = len(stack.layers) if stack.model and len(stack.layers) < hops.most_hops else None
    reach_view.metrics(hops, "Layers for full reach", depth)
    if depth:
        st.warning(
            f"The model has only {wording.counted(depth, 'layer')}. They join "
            f"{'' if hops.reach.hops_exact else 'up to '}{wording.percent(hops.share_within(depth))} "
            "of the pairs that dense attention allows. Full reach and mean hops are counted as if "
            "these layers were repeated."
        )
    reach_view.show(settings.view("View", "stack_view", reach_view.VIEWS), stack, hops, depth)
    return hops.reach.diameter


stack = workspace.stack()
widgets.heading(
    "Stack",
    "A *stack* gives each layer and head its own pattern. Choose a real model, load a model's "
    "`config.json`, or build your own stack, which repeats as often as a model needs.",
)
show_controls()
if stack.model:
    show_model(stack, stack.model)
    st.subheader("Cost", anchor=False)
    cost_view.show(stack, stack.model.layers)
    show_reach(stack)
else:
    show_cards()
    full_reach = show_reach(stack)
    st.subheader("Cost", anchor=False)
    example = model_size.stack_layers(stack)
    show_pairs(stack, len(example), example[0].heads, full_reach)
    cost_view.show(stack, example)
