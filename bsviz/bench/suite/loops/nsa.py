"""The NSA kernel of `fla-core`, an optional peer for a choice of blocks for each token."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from bsviz.bench.baselines import NotMeasuredError
from bsviz.bench.checker import listed_pairs
from bsviz.bench.machine import best_device, seeded_tensors
from bsviz.bench.suite.loops.choosing import choose
from bsviz.bench.suite.loops.method import Method
from bsviz.bench.suite.records import Loop
from bsviz.bench.timing import as_call

MOST_CONFIGS = 16
"""The longest list of configurations that one of its kernels is tuned over."""


def is_installed() -> bool:
    return importlib.util.find_spec("fla") is not None


def load() -> Callable[..., Tensor]:
    if not is_installed():
        raise NotMeasuredError("fla-core is not installed; the extra bsviz[nsa] has it")
    if best_device().type != "cuda":
        raise NotMeasuredError("its kernels need a GPU")
    from fla.ops.nsa import parallel_nsa

    return parallel_nsa


def per_token(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    parallel_nsa, blocks = load(), choose(loop, q, k, 1)
    indices = blocks.transpose(1, 2).contiguous()

    def step(*inputs: Tensor) -> Tensor:
        return parallel_nsa(
            *(each.transpose(1, 2) for each in inputs),
            block_indices=indices,
            block_counts=loop.count,
            block_size=loop.block_size,
        ).transpose(1, 2)

    allows = listed_pairs(blocks, loop.block_size, 1, causal=True)
    return [Method("fla parallel_nsa", [step], allows, by_token=True)]


def _autotuners() -> set[Any]:
    from triton.runtime import Autotuner, Heuristics

    modules = [module for name, module in list(sys.modules.items()) if name.startswith("fla.ops")]
    members = [member for module in modules for member in vars(module).values()]
    kernels = [each.fn if isinstance(each, Heuristics) else each for each in members]
    return {each for each in kernels if isinstance(each, Autotuner)}


@dataclass
class CompileJob:
    """Puts one configuration of each kernel into Triton's cache on disk.

    Triton's autotuner compiles some 40 configurations one after another. After these jobs it only
    has to time them.
    """

    loop: Loop
    config: int

    def prepare(self) -> None:
        load()
        loop = self.loop
        tensors = seeded_tensors(loop.workload, loop.tokens, loop.tokens, best_device())
        (method,) = per_token(loop, *tensors[:2])
        configs = {kernel: kernel.configs for kernel in _autotuners()}
        try:
            for kernel, listed in configs.items():
                kernel.configs = [listed[self.config % len(listed)]]
            as_call(method.steps[0], tensors)()
        finally:
            for kernel, listed in configs.items():
                kernel.configs = listed

    def measure(self) -> None:
        """Nothing is timed."""
