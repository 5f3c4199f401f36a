"""Named starting points. A preset's name and meaning are permanent."""

import re
from dataclasses import dataclass
from typing import Any

from bsviz.errors import PatternError
from bsviz.pattern.messages import shown, suggestion
from bsviz.pattern.pattern import Pattern
from bsviz.pattern.rule import Rule
from bsviz.pattern.rules import Columns, Dense, Global, Random, Window


@dataclass(frozen=True)
class Preset:
    title: str
    idea: str
    rules: tuple[Rule, ...]
    causal: bool = False


PRESETS = {
    "window-stripes-globals": Preset(
        "Window + stripes + globals",
        "A causal window for nearby text, every eighth key block for the distant past, and two "
        "leading blocks that every query sees.",
        (Window(radius=3), Columns(stride=8), Global(positions=(0, 1))),
        causal=True,
    ),
    "bigbird": Preset(
        "BigBird",
        "A three-block window, global first and last blocks, and three random blocks a row "
        "(Zaheer et al., 2020).",
        (Window(radius=1), Global(positions=(0, -1)), Random(per_row=3)),
    ),
    "tridiagonal": Preset(
        "Tridiagonal",
        "Each block attends itself and its two neighbours, so news travels one block a layer.",
        (Window(radius=1),),
    ),
    "diagonal": Preset(
        "Diagonal",
        "Each block attends only itself. It is cheap, and nothing ever crosses between blocks.",
        (Window(radius=0),),
    ),
    "dense": Preset("Dense", "Every query attends every key: ordinary attention.", (Dense(),)),
}


def preset_key(name: str) -> str:
    """Lets "Window + stripes + globals" and "window_stripes_globals" name the same preset."""
    return re.sub(r"[ _+-]+", "-", name.strip().lower())


def preset(name: str, seq_len: int = 4096, block_size: int = 64, **fields: Any) -> Pattern:
    """A named pattern. Further spec fields, such as `causal`, override the preset's own."""
    found = PRESETS.get(preset_key(str(name)))
    if found is None:
        raise PatternError(f"There is no preset {shown(name)}; {suggestion(name, PRESETS)}")
    own = {"name": found.title, "causal": found.causal, "rules": found.rules}
    return Pattern(seq_len=seq_len, block_size=block_size, **(own | fields))
