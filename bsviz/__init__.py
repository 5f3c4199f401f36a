"""Block-sparse attention: design a pattern, measure its work and reach, and run it."""

import importlib
from typing import TYPE_CHECKING, Any

from bsviz.analysis.reach.summary import reach
from bsviz.analysis.work.counts import work
from bsviz.errors import BackendUnavailableError, PatternError
from bsviz.formats import load, load_stack
from bsviz.pattern import Pattern, Stack, preset, preset_stack

if TYPE_CHECKING:
    from bsviz.compute.attention import attention
    from bsviz.compute.selected import selected_attention
    from bsviz.compute.top_blocks import top_blocks
    from bsviz.integrations.flex import to_flex
    from bsviz.integrations.flex_import import from_flex
    from bsviz.integrations.transformers.patch import patch_model

__all__ = [
    "BackendUnavailableError",
    "Pattern",
    "PatternError",
    "Stack",
    "attention",
    "from_flex",
    "load",
    "load_stack",
    "patch_model",
    "preset",
    "preset_stack",
    "reach",
    "selected_attention",
    "to_flex",
    "top_blocks",
    "work",
]


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, and much of bsviz never needs it.
    modules = {
        "attention": "bsviz.compute.attention",
        "selected_attention": "bsviz.compute.selected",
        "top_blocks": "bsviz.compute.top_blocks",
        "to_flex": "bsviz.integrations.flex",
        "from_flex": "bsviz.integrations.flex_import",
        "patch_model": "bsviz.integrations.transformers.patch",
    }
    if name in modules:
        globals()[name] = getattr(importlib.import_module(modules[name]), name)
        return globals()[name]
    raise AttributeError(f"module 'bsviz' has no attribute {name!r}")
