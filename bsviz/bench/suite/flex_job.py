"""Compiles FlexAttention with given kernel options, then checks and times it."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config as inductor_config
from torch.nn.attention.flex_attention import flex_attention

from bsviz.bench.baselines import require_match
from bsviz.bench.checker import QUICK_ROWS, Checker
from bsviz.bench.machine import best_device, random_tensors
from bsviz.bench.records import Timing, Workload
from bsviz.bench.timing import as_call, measure
from bsviz.integrations.flex import fastest_block_mask
from bsviz.pattern import Pattern
from bsviz_kernels.tuning import tile_side

Options = dict[str, Any]


def forward_tiles(height: int, width: int, warps: int, stages: int, tma: int) -> Options:
    tiles = {"fwd_BLOCK_M": height, "fwd_BLOCK_N": width}
    return tiles | {"fwd_num_warps": warps, "fwd_num_stages": stages, "fwd_USE_TMA": bool(tma)}


def backward_tiles(inner: int, outer: int, warps: int, stages: int, tma: int) -> Options:
    """A program owns one outer tile and loops over inner ones."""
    tiles = {
        "bwd_BLOCK_M1": inner,
        "bwd_BLOCK_N1": outer,
        "bwd_BLOCK_M2": outer,
        "bwd_BLOCK_N2": inner,
    }
    return tiles | {"bwd_num_warps": warps, "bwd_num_stages": stages, "bwd_USE_TMA": bool(tma)}


def flex_name(options: Options) -> str:
    return " ".join(["FlexAttention", *(f"{name}={value}" for name, value in options.items())])


@dataclass
class FlexJob:
    pattern: Pattern
    workload: Workload
    options: Options
    _function: Callable[..., Tensor] = field(init=False)

    def prepare(self) -> None:
        pattern, workload, device = self.pattern, self.workload, best_device()
        side = tile_side(pattern.block_size)
        # For small blocks, PyTorch 2.11 rejects its default backward tiles before it reads the
        # options. Only its autotuner offers tiles that it accepts, and for blocks of 16 only the
        # exhaustive one.
        settings: Options = {}
        if workload.backward and side < 128:
            settings = {"max_autotune": True, "coordinate_descent_tuning": True}
            settings["max_autotune_flex_search_space"] = "EXHAUSTIVE" if side < 32 else "DEFAULT"
        # Without fullgraph, a failure would fall back to eager mode, which ignores the block lists.
        flex: Any = torch.compile(flex_attention, dynamic=False, fullgraph=True, options=settings)
        self._function = partial(
            flex,
            block_mask=fastest_block_mask(pattern, side, device),
            enable_gqa=workload.group > 1,
            kernel_options=self.options,
        )
        checker = Checker(pattern, workload, random_tensors(pattern, workload, device), QUICK_ROWS)
        if settings:
            # The options replace all of the autotuner's forward choices, which it would still time
            # one by one on dense lists: 144 of them in blocks of 16. This mode takes the first.
            # The backward pass is compiled later, so its small kernels are still tuned.
            with inductor_config.patch(deterministic=True):
                self._function(*checker.inputs)
        # The autotuner prints a table of its choices for every kernel that it compiles.
        with redirect_stderr(io.StringIO()):
            require_match(checker, self._function)

    def measure(self) -> Timing:
        device = best_device()
        tensors = random_tensors(self.pattern, self.workload, device)
        return measure(flex_name(self.options), as_call(self._function, tensors), device)
