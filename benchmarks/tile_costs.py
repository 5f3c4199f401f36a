"""Measures the costs by which `bsviz_kernels/tile_choice.py` chooses a tile side. It needs a GPU.

Each kernel runs causal windows of three widths. A least-squares fit gives its nanoseconds for a tile
and for a row of tiles.

    python benchmarks/tile_costs.py
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

import bsviz
from bsviz.bench.suite.workers import MAX_WORKERS, Workers
from bsviz.bench.timing import Call, measure
from bsviz.compute.backends import card_of
from bsviz.pattern.pattern import layout_of
from bsviz.progress import silent
from bsviz_kernels import launch, tuning
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Plan
from bsviz_kernels.tile_counts import SIDES

TOKENS, HEADS, WINDOWS = 16_384, 16, (128, 512, 2048)
DEVICE = torch.device("cuda", 0)


@dataclass
class CostJob:
    head_size: int
    side: int
    group: int
    """How many query heads share keys."""

    def _calls(self, width: int) -> tuple[dict[str, Call], list[int]]:
        """Returns a call for each pass, and the tiles and rows that each computes."""
        window = {"type": "window", "unit": "tokens", "radius": width - 1}
        pattern = bsviz.Pattern(seq_len=TOKENS, block_size=self.side, causal=True, rules=[window])
        blocks, card, key_heads = layout_of(pattern).tiles(), card_of(DEVICE), HEADS // self.group
        configs = tuning.choose(card, 2, self.head_size, self.side, alike_heads=self.group)
        fused = tuning.fused_backward(configs, self.head_size, self.head_size)
        plan = Plan([blocks] * HEADS, 1, key_heads, card, configs, fused=fused)
        q, k, v = (
            torch.randn(1, heads, TOKENS, self.head_size, device=DEVICE, dtype=torch.bfloat16)
            for heads in (HEADS, key_heads, key_heads)
        )
        options = Options(self.head_size**-0.5)
        tensors = q, k, v, launch.forward(plan, options, q, k, v), q
        calls: dict[str, Call] = {
            "forward": partial(launch.forward, plan, options, q, k, v),
            "backward": partial(launch.backward, plan, options, *tensors),
        }
        if fused:
            any_order = options._replace(any_order=True)
            calls["fused"] = partial(launch.backward, plan, any_order, *tensors)
        return calls, [HEADS * len(blocks.rows), HEADS * blocks.row_count]

    def prepare(self) -> None:
        for call in self._calls(WINDOWS[0])[0].values():
            call()

    def measure(self) -> str:
        counts_per_ns: dict[str, list[np.ndarray]] = {}
        for width in WINDOWS:
            calls, counts = self._calls(width)
            for name, call in calls.items():
                nanoseconds = 1e6 * measure(name, call, DEVICE).median_ms
                counts_per_ns.setdefault(name, []).append(np.array(counts) / nanoseconds)
        costs = {
            name: np.linalg.lstsq(rows, np.ones(len(rows)))[0]
            for name, rows in counts_per_ns.items()
        }
        return ", ".join(f"{name} {tile:.3g} and {row:.3g}" for name, (tile, row) in costs.items())


def main() -> None:
    # The workers unpickle the jobs, so they need the class under its module's name.
    from tile_costs import CostJob

    jobs = [CostJob(size, side, 1) for size in (256, 128, 64) for side in SIDES]
    jobs += [CostJob(size, side, 4) for size in (128, 64) for side in SIDES[:2]]
    with Workers([2**31] * MAX_WORKERS) as workers:
        results = workers.results(workers.start(jobs), silent)
    print(f"{torch.cuda.get_device_name()}: nanoseconds for a tile and for a row")
    for job, result in zip(jobs, results, strict=True):
        print(f"head size {job.head_size}, side {job.side}, group {job.group}: {result}")


if __name__ == "__main__":
    main()
