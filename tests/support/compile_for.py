"""Compiles the kernels for a named card with no GPU present, and prints the memory that they need.

python compile_for.py CARD DTYPE:HEAD_SIZE:BLOCK_SIZE[:lists or :fused] ...
It replaces Triton's driver permanently, so it runs in a separate process.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

import bsviz
from bsviz.pattern.pattern import layout_of
from bsviz_kernels import launch, tuning
from bsviz_kernels.lists.records import ChosenLists, ListPlan, Placement, pattern_lists
from bsviz_kernels.lists.tiling import key_tile
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Plan

CARDS = {
    "T4": tuning.Card(75, 65_536, 40),
    "A100": tuning.Card(80, 166_912, 108),
    "RTX": tuning.Card(86, 101_376, 82),
    "H100": tuning.Card(90, 232_448, 132),
    "B200": tuning.Card(100, 232_448, 148),
    "RTX50": tuning.Card(120, 101_376, 170),
}


class AbsentGpu:
    def __init__(self, card):
        self.card = card

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.card.capability, 32)


def compile_instead_of_launching(card):
    """Returns the list to which each launch then adds its function and its compiled kernel."""
    triton.runtime.driver.set_active(AbsentGpu(card))
    compiled, run = [], triton.JITFunction.run

    def compile_only(self, *args, warmup, **options):
        compiled.append((self, run(self, *args, warmup=True, **options)))

    triton.JITFunction.run = compile_only
    return compiled


def launch_all(card, dtype, head_size, pattern, heads=2, any_order=None):
    tensor = torch.zeros(1, heads, pattern.seq_len, head_size, dtype=dtype)
    configs = tuning.choose(card, tensor.element_size(), head_size, pattern.block_size)
    fused = tuning.fused_backward(configs, head_size, head_size)
    plan = Plan([layout_of(pattern).tiles()] * heads, 1, heads, card, configs, fused=fused)
    options = Options(log2_scale=1.0)
    results = launch.forward(plan, options, tensor, tensor, tensor)
    launch.backward(plan, options._replace(any_order=any_order), *[tensor] * 3, results, tensor)


def launch_lists(card, dtype, head_size, pattern):
    """A decoding step on chosen blocks, and a padded batch with its backward pass."""
    query, key = (torch.zeros(1, n, pattern.seq_len, head_size, dtype=dtype) for n in (4, 1))
    options, size = Options(log2_scale=1.0), query.element_size()
    blocks = torch.zeros(1, 1, 1, 16, dtype=torch.int32)
    chosen = ChosenLists(blocks, pattern.block_size, 1, True)
    step = ListPlan(chosen, Placement(None, None, 5), card, size)
    launch.forward(step, options, query[:, :, :1], key, key)

    tile = tuning.tile_side(pattern.block_size), key_tile(card, size, head_size, pattern.block_size)
    lists = pattern_lists([[layout_of(pattern).tiles()] * 4], 1, tile, False, query.device)
    padded = ListPlan(lists, Placement(None, torch.tensor([[0, 9]]), 0), card, size)
    results = launch.forward(padded, options, query, key, key)
    launch.backward(padded, options, query, key, key, results, query)


def describe(function, kernel):
    return {
        "name": kernel.name,
        "hopper": ".hopper." in function.fn.__module__,
        "shared_bytes": kernel.metadata.shared,
        "tensor_memory_columns": kernel.metadata.tmem_size or 0,
        "hash": kernel.hash,
    }


if __name__ == "__main__":
    # Shared memory is laid out before ptxas runs, and its optimiser takes most of the time.
    triton.knobs.nvidia.disable_ptxas_opt = True
    # Without this, an unoptimised build also writes full debug information, which is slow.
    triton.knobs.compilation.disable_line_info = True
    card = CARDS[sys.argv[1]]
    compiled = compile_instead_of_launching(card)
    # No kernel runs, so the tables that kernels write must start with valid indices.
    torch.Tensor.new_empty = torch.Tensor.new_zeros
    for case in sys.argv[2:]:
        dtype, head_size, block_size, *more = case.split(":")
        name, seq_len, heads = more if len(more) == 3 else ("bigbird", 1024, 2)
        pattern = bsviz.preset(name, int(seq_len), int(block_size))
        if more == ["lists"]:
            launch_lists(card, getattr(torch, dtype), int(head_size), pattern)
        else:
            sizes = int(head_size), pattern, int(heads)
            launch_all(card, getattr(torch, dtype), *sizes, any_order=more == ["fused"] or None)
        print(json.dumps({"case": case, "kernels": [describe(*each) for each in compiled]}))
        compiled.clear()
