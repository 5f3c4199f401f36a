"""What attention costs in a whole model: beside dense attention, and beside a second model."""

from typing import NamedTuple

import streamlit as st

from bsviz.analysis.cost import summaries
from bsviz.analysis.cost.model_cost import ModelCost, cost_by_length
from bsviz.analysis.cost.summaries import KV_CACHE, MEASURES
from bsviz.charts import model_cost as charts
from bsviz.errors import PatternError
from bsviz.formats import links
from bsviz.pattern import MODEL_PRESETS, Stack
from bsviz.pattern.editing import stacks as editing
from bsviz.pattern.model import Layer
from bsviz.ui import widgets
from bsviz.ui.components import model_size
from bsviz.ui.state import notices, page_jobs, settings, url_state, workspace

_NOTHING, _PINNED = "nothing", "pinned"


class _Counted(NamedTuple):
    stack: Stack
    layers: tuple[Layer, ...]
    by_length: tuple[ModelCost, ...]
    name: str

    @property
    def cost(self) -> ModelCost:
        return next(each for each in self.by_length if each.seq_len == self.stack.seq_len)


def _count(stack: Stack, layers: tuple[Layer, ...], element_bytes: int, slot: str) -> _Counted:
    by_length = page_jobs.result(cost_by_length, stack, layers, element_bytes, slot=slot)
    name = (stack.model.name[-60:] or "Model") if stack.model else "Your stack"
    return _Counted(stack, layers, by_length, name)


def _pin() -> None:
    if code := links.encode(workspace.stack()):
        settings.put("stack_pinned", code)
        settings.put("stack_against", _PINNED)
        notices.note("The model is pinned. Open or upload another one to compare the two.")
    else:
        notices.refuse("This model is too large to pin. Compare it with `bsviz cost --against`.")


def _choose_other(stack: Stack) -> Stack | None:
    """The model to compare with, at the stack's length."""
    titles = {_NOTHING: "No other model"}
    pinned: Stack | None = None
    if code := settings.get("stack_pinned", ""):
        pinned = url_state.decoded(links.STACK_PARAMETER, code, "pinned_stack").result
    if pinned and pinned.model:
        titles[_PINNED] = f"Pinned: {pinned.model.name[-60:]}"
    titles |= {name: each.plan.name for name, each in MODEL_PRESETS.items()}
    name = settings.select(
        "Compare with", "stack_against", list(titles), format_func=titles.get, width=240
    )
    if name == _PINNED and pinned:
        return editing.resized(pinned, stack.seq_len)[0]
    return None if name == _NOTHING else editing.preset_at(name, stack.seq_len)


def _metrics(cost: ModelCost) -> None:
    for column, measure in zip(st.columns(3), MEASURES, strict=True):
        with column.container(border=True, gap=None, height="stretch"):
            st.metric(measure.title, measure.text(cost.total), help=measure.meaning)
            if measure.of(cost.total) is None:
                st.caption("Only causal attention is decoded.")
            else:
                share = measure.share(cost.total, cost.dense)
                st.caption(f"**{share}** of the {measure.text(cost.dense)} if dense")


def _table(rows: list[dict[str, str]]) -> None:
    st.table(
        [{key: widgets.plain(text) for key, text in row.items()} for row in rows], hide_index=True
    )


def _notes(found: _Counted, element_bytes: int) -> None:
    if model := found.stack.model:
        notes = [*model.notes, *summaries.notes(model, found.stack.seq_len, element_bytes)]
        if notes:
            st.caption("\n".join(f"- {widgets.plain(note)}" for note in notes))


def show(stack: Stack, layers: tuple[Layer, ...]) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        element_bytes, other, problem = model_size.element_bytes("stack"), None, None
        try:
            other = _choose_other(stack)
        except PatternError as error:
            problem = f"The other model cannot take this length. {error}"
        if stack.model:
            st.button(
                "Pin this model",
                "pin_model",
                on_click=_pin,
                icon=":material/push_pin:",
                help="Adds it to *Compare with*, so that you can compare two of your own files.",
            )
    if problem:
        widgets.error(problem)
    models = [own := _count(stack, layers, element_bytes, "stack_cost")]
    _metrics(own.cost)
    _notes(own, element_bytes)
    if other and other.model:
        second = _count(other, other.model.layers, element_bytes, "other_cost")
        if second.name == own.name:
            second = second._replace(name=f"{second.name} (second model)")
        models.append(second)
        _table([row for each in models for row in summaries.total_rows(each.name, each.cost)])
        st.caption(widgets.plain(f"{second.name}: {summaries.sizes(second.layers)}."))
        _notes(second, element_bytes)
        if any(KV_CACHE.of(each.cost.total) is None for each in models):
            st.caption("A model whose attention is not causal does not decode, and has no cache.")

    titled = zip(("Cache", "Prefill", "Decoding"), MEASURES, strict=True)
    measures = {title: each for title, each in titled if each.of(own.cost.total) is not None}
    measure = measures[settings.view("Cost to draw", "stack_measure", list(measures))]
    groups = summaries.layer_groups(stack, layers)
    by_layer, by_length = st.columns(2, gap="large")
    with by_layer:
        st.markdown(f"**Each layer of {widgets.plain(own.name)}**")
        widgets.plot(charts.layer_bars(own.name, own.cost, groups, measure), "layer_bars")
    with by_length:
        st.markdown("**All layers together, by length**")
        curves = [(each.name, each.by_length) for each in models]
        widgets.plot(charts.length_curves(curves, measure, stack.seq_len), "length_curves")
    _table(summaries.group_rows(groups, layers, own.cost))
    st.caption(
        "All figures are counted for attention alone, on one sequence, and are not timings. The "
        f"percentages in the last table are shares of all layers of {widgets.plain(own.name)}. The "
        "curves change only the length of the text, so a window or a chunk keeps its size."
    )
