"""The pictures that a lesson may name. Each is a chart, a replay, or HTML that holds only numbers."""

from collections.abc import Callable
from dataclasses import replace

from bsviz.analysis.cost import summaries
from bsviz.analysis.cost.growth import growth
from bsviz.analysis.cost.model_cost import cost_by_length
from bsviz.analysis.reach.trace import receptive_field
from bsviz.charts import cost, hops, model_cost, paths, quality, speed
from bsviz.charts.chart import Chart
from bsviz.charts.row_table import row_table
from bsviz.course.subject import ELEMENT_BYTES, Subject
from bsviz.replay.timeline import Timeline
from bsviz.replay.walk import Walk

Visual = Chart | Walk | Timeline | str
_HEIGHT = 460


def _hops(subject: Subject) -> Chart:
    figure = hops.hop_heatmap(subject.hops, subject.pattern.seq_len, subject.hops.most_hops)
    return figure.update_layout(height=_HEIGHT + 80)


def _field(subject: Subject) -> Chart:
    length = subject.pattern.seq_len
    return paths.field_player(receptive_field(subject.pattern, subject.query % length), length)


def _by_layer(subject: Subject, measure: summaries.Measure) -> Chart:
    stack, model = subject.real_model
    groups = summaries.layer_groups(stack, model.layers)
    return model_cost.layer_bars(model.name, subject.cost, groups, measure)


def _by_length(subject: Subject, measure: summaries.Measure) -> Chart:
    stack, model = subject.real_model
    points = cost_by_length(stack, model.layers, ELEMENT_BYTES, subject.report)
    return model_cost.length_curves([(model.name, points)], measure, stack.seq_len)


VISUALS: dict[str, Callable[[Subject], Visual]] = {
    "row": lambda s: row_table(s.lab, bool(s.faults)),
    "moves": lambda s: quality.moves(s.lab, bool(s.faults)),
    "hops": _hops,
    "field": _field,
    "growth": lambda s: cost.growth_curves(growth(s.pattern, s.report), s.pattern),
    "kept_keys": lambda s: cost.kept_keys_curve(s.kept),
    "accuracy": lambda s: quality.accuracy_by_distance(s.training.by_distance),
    "learning": lambda s: quality.learning_curves(s.training),
    "walk": lambda s: s.walk,
    "walk_rescaling": lambda s: replace(s.walk, frame=s.rescaling.frame),
    "walk_end": lambda s: replace(s.walk, frame=len(s.walk.program.frames) - 1),
    "timeline_in_order": lambda s: replace(s.timeline, longest_first=False, splits_rows=False),
    "timeline_longest_first": lambda s: replace(s.timeline, splits_rows=False),
    "timeline": lambda s: s.timeline,
    "model_cache_by_layer": lambda s: _by_layer(s, summaries.KV_CACHE),
    "model_cache_by_length": lambda s: _by_length(s, summaries.KV_CACHE),
    "model_prefill_by_length": lambda s: _by_length(s, summaries.PREFILL),
    "recorded_block_choice": lambda s: quality.mass_bars(s.block_choice),
    "recorded_breakdown": lambda s: speed.expected_times(s.recorded("breakdown")),
    "recorded_density": lambda s: speed.sweep_speedups(s.recorded("density")),
    "recorded_scatter": lambda s: speed.sweep_speedups(s.recorded("scatter")),
    "recorded_sinks": lambda s: quality.perplexity_bars(s.sinks),
}
NEED_TORCH = ("accuracy", "learning", "walk", "walk_rescaling", "walk_end")
