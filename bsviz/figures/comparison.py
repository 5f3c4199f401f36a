"""Where two patterns differ."""

from bsviz.analysis.overlap import Overlap, Side
from bsviz.figures import style
from bsviz.figures.blocks import grid
from bsviz.figures.chart import Chart


def difference(found: Overlap, first: str, second: str) -> Chart:
    """`first` and `second` are the pins' letters."""
    count = len(found.cells)
    figure = style.matrix(f"block of {found.cell_size}", count, 480)
    legend = {
        Side.EACH_MORE: ("each has its own pairs", style.PINK),
        Side.FIRST_MORE: (f"{first} has more", style.BLUE),
        Side.SECOND_MORE: (f"{second} has more", style.ORANGE),
        Side.SAME: ("the same", style.GREY),
    }
    figure.add_trace(grid(found.cells, [colour for _, colour in legend.values()]))
    for side, entry in legend.items():
        if (found.cells == side.value).any():
            figure.add_trace(style.legend_entry(*entry))
    return figure
