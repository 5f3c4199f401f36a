"""A timeline of the kernel's tasks, beside the pattern. Its switches cause no rerun."""

from bsviz.charts import overview
from bsviz.pattern import Pattern
from bsviz.replay.measured import MeasuredTimeline
from bsviz.replay.timeline import Timeline
from bsviz.ui import widgets
from bsviz.ui.state import derived

_mount = widgets.component("timeline", __file__)


def show(timeline: Timeline | MeasuredTimeline, pattern: Pattern, key: str) -> None:
    grid = derived.of(overview.block_grid, pattern)
    # The picture can reach past the last token, because it has whole blocks and whole pixels.
    tokens = -(-pattern.blocks // grid.pooled) * grid.pooled * pattern.block_size
    _mount(key=key, data=widgets.as_json(timeline) | {"picture": grid.picture, "tokens": tokens})
