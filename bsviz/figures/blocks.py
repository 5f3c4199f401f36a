"""A pattern's blocks, and one block's tokens, coloured by rule."""

import base64
import io

import numpy as np
from PIL import Image, ImageColor

from bsviz.analysis.owners import (
    NOBODY,
    BlockDetail,
    Owners,
    block_owners,
    owner_labels,
    token_detail,
)
from bsviz.analysis.pooling import cell_size, pool
from bsviz.figures import style
from bsviz.figures.chart import Chart, Properties, merged, trace
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Indices, Mask
from bsviz.pattern.pattern import layout_of
from bsviz.progress import Report, silent

MOST_DRAWN_CELLS = 128
"""Up to this side a grid is drawn cell by cell; a larger one is a picture, which draws faster."""
MOST_PIXELS = 256
"""Fewer than any plot has, or the browser would drop whole stripes when it shrinks the picture."""
_MOST_TARGETS = 4096
_PLOT_PIXELS = 480


def picture(
    owners: Owners, colours: list[str], most_pixels: int = MOST_PIXELS, partial: Mask | None = None
) -> Image.Image:
    """A pixel that stands for several entries is the paler, the fewer of them are on."""
    size, on = cell_size(max(owners.shape), most_pixels), owners != NOBODY
    # Read as unsigned, NOBODY is the largest value, so the earliest rule wins a pixel.
    first = pool(np.minimum, owners.view(np.uint8), size)
    sides = [np.diff(np.arange(0, side, size), append=side) for side in owners.shape]
    share = pool(np.add, on, size, np.uint32) / np.outer(*sides)
    if partial is not None:
        share -= 0.6 * pool(np.add, partial, size, np.uint32) / np.outer(*sides)
    palette = np.tile(np.array(ImageColor.getrgb(style.GREY), np.uint8), (256, 1))
    palette[: len(colours)] = [ImageColor.getrgb(colour) for colour in colours]
    opacity = np.where(share > 0, 0.25 + 0.75 * share, 0.1)
    return Image.fromarray(np.dstack([palette[first], (255 * opacity).astype(np.uint8)]))


def png(image: Image.Image) -> bytes:
    data = io.BytesIO()
    image.save(data, "PNG", compress_level=3)
    return data.getvalue()


def pattern_png(pattern: Pattern, owners: Owners, pixels: int = 1024) -> bytes:
    """About `pixels` wide, with every block a whole number of pixels and partial ones paler."""
    partial = layout_of(pattern).partial
    image = picture(owners, style.owner_colours(len(pattern.rules)), pixels, partial)
    side = image.width * max(1, round(pixels / image.width))
    return png(image.resize((side, side), Image.Resampling.NEAREST))


def thumbnails(patterns: tuple[Pattern, ...], report: Report = silent) -> list[bytes]:
    pictures: dict[Pattern, bytes] = {}
    for nth, pattern in enumerate(dict.fromkeys(patterns)):
        report(nth / len(patterns), "Drawing the patterns")
        pictures[pattern] = pattern_png(pattern, block_owners(pattern), 256)
    return [pictures[pattern] for pattern in patterns]


def grid(owners: Owners, colours: list[str], left: int, top: int) -> Properties:
    side = max(owners.shape)
    if side > MOST_DRAWN_CELLS:
        size = cell_size(side, MOST_PIXELS)
        source = "data:image/png;base64," + base64.b64encode(png(picture(owners, colours))).decode()
        corner = {"x0": left + (size - 1) / 2, "y0": top + (size - 1) / 2}
        return trace("image", source=source, dx=size, dy=size, hoverinfo="skip", **corner)
    gap = 1 if side <= 64 else 0
    return trace(
        "heatmap",
        z=owners,
        x0=left,
        y0=top,
        zmin=NOBODY - 0.5,
        zmax=len(colours) - 0.5,
        colorscale=style.steps([style.FAINT, *colours]),
        showscale=False,
        xgap=gap,
        ygap=gap,
        hoverinfo="skip",
    )


def _markers(blocks: Indices, **marker: object) -> Properties:
    return trace(
        "scatter",
        x=blocks[:, 1],
        y=blocks[:, 0],
        mode="markers",
        marker=marker,
        showlegend=False,
        hoverinfo="skip",
        unselected={"marker": {"opacity": 1}},
    )


def is_clickable(owners: Owners) -> bool:
    return int(np.count_nonzero(owners != NOBODY)) <= _MOST_TARGETS


def block_heatmap(pattern: Pattern, owners: Owners, chosen: tuple[int, int] | None = None) -> Chart:
    count, colours = pattern.blocks, style.owner_colours(len(pattern.rules))
    labels = owner_labels(pattern)
    figure = style.matrix("block", range(count), range(count), 600)
    figure.add_trace(grid(owners, colours, 0, 0))
    for index in range(len(pattern.rules) + bool(pattern.add_blocks)):
        figure.add_trace(style.legend_entry(labels[index], colours[index]))

    partial = layout_of(pattern).partial_blocks
    if len(partial):
        # Among thousands, one mark for each drawn cell is all that can be seen.
        cell = cell_size(count, 64) if len(partial) > _MOST_TARGETS else 1
        marked = partial[np.unique(partial // cell @ [count, 1], return_index=True)[1]]
        size = float(np.clip(0.45 * _PLOT_PIXELS / count, 1.5, 14))
        figure.add_trace(_markers(marked, color="white", size=size))
        entry = style.legend_entry("partial block", "white", "circle")
        figure.add_trace(
            merged(entry, {"marker": {"size": 8, "line": {"color": style.GREY, "width": 2}}})
        )
    if chosen is None:
        return figure
    if is_clickable(owners):
        # A heatmap reports no clicks, so invisible points lie over the active blocks.
        active = np.argwhere(owners != NOBODY)
        targets = _markers(active, color=style.CLEAR, size=max(4, _PLOT_PIXELS / count))
        hover = "Query block %{y}, key block %{x}<br>%{text}<extra></extra>"
        text = np.array(labels)[owners[owners != NOBODY]]
        figure.add_trace(
            merged(targets, {"text": text.tolist(), "hovertemplate": hover, "hoverinfo": None})
        )

    reach = max(0.5, count / 160)
    figure.add_shape(
        x0=chosen[1] - reach,
        x1=chosen[1] + reach,
        y0=chosen[0] - reach,
        y1=chosen[0] + reach,
        line={"color": style.VERMILION, "width": 2.5},
    )
    return figure


def token_heatmap(pattern: Pattern, detail: BlockDetail) -> Chart:
    figure = style.matrix("token", detail.queries, detail.keys, 380)
    colours = style.owner_colours(len(pattern.rules))
    return figure.add_trace(grid(detail.owners, colours, detail.keys.start, detail.queries.start))


def toy_heatmap(pattern: Pattern, query: int | None = None, height: int = 330) -> Chart:
    """Every token pair of a short pattern, with its blocks ruled in."""
    tokens = range(pattern.seq_len)
    figure = token_heatmap(pattern, token_detail(pattern, tokens, tokens)).update_layout(
        height=height
    )
    ends = (-0.5, pattern.seq_len - 0.5, None)
    borders = [at - 0.5 for at in tokens[pattern.block_size :: pattern.block_size]]
    along, across = ends * len(borders), [at for border in borders for at in (border, border, None)]
    rule = {"mode": "lines", "line": {"color": style.GREY, "width": 1}, "hoverinfo": "skip"}
    if 1 < pattern.block_size < pattern.seq_len:
        figure.add_scatter(x=[*along, *across], y=[*across, *along], showlegend=False, **rule)
    if query is not None:
        outline = {"color": style.VERMILION, "width": 2.5}
        figure.add_shape(x0=-0.5, x1=ends[1], y0=query - 0.5, y1=query + 0.5, line=outline)
    return figure
