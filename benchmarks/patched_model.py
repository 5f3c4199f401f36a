"""Times prefill and decoding in a patched model, beside the stock model. It needs a GPU.

The model has random weights, and four layers of Llama 3.1 8B's width. The stock model runs with each
SDPA back end that can take it. With --compile, both models also decode as `generate` does with a
static cache: through torch.compile, with CUDA graphs. The stock model then needs a mask, which rules
out flash SDPA. So the last column compares each token's time with the fastest stock variant.

    python benchmarks/patched_model.py [--compile]
"""

import argparse
import copy
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

import bsviz

LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
WARM_UP_TOKENS = 4
Decoder = tuple[Any, Any, Any]
"""The model that reads the prompt, the model that computes new tokens, and an empty cache."""
Variant = Callable[[], AbstractContextManager[Decoder]]
Round = tuple[float, list[float], int]
"""The prefill's time, each later token's time, and the bytes in the cache at the end."""


@contextmanager
def stock(model: Any, backend: SDPBackend) -> Iterator[Decoder]:
    # A back end that cannot take the model warns many times before it fails.
    with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
        yield model, model, transformers.DynamicCache(config=model.config)


@contextmanager
def patched(model: Any, pattern: bsviz.Pattern, evicts: bool) -> Iterator[Decoder]:
    with bsviz.patch_model(model, pattern) as patch:
        default = transformers.DynamicCache(config=model.config)
        yield model, model, patch.evicting_cache() if evicts else default


@contextmanager
def compiled(model: Any, cache: Any) -> Iterator[Decoder]:
    """Every round uses the same static cache, because a CUDA graph holds its addresses."""
    cache.reset()
    yield model, torch.compile(model, mode="reduce-overhead", fullgraph=True), cache


@contextmanager
def without_attention(model: Any) -> Iterator[Decoder]:
    """Each layer returns its queries, which shows the time that no attention kernel can save."""

    def skip(module: Any, query: torch.Tensor, *args: Any, **options: Any) -> tuple[Any, None]:
        return query.transpose(1, 2), None

    transformers.AttentionInterface.register("skipped", skip)
    model.set_attn_implementation("skipped")
    yield model, model, transformers.DynamicCache(config=model.config)
    model.set_attn_implementation("sdpa")


def timed_step(model: Any, tokens: torch.Tensor, cache: Any) -> tuple[torch.Tensor, float]:
    """The next token and the wall time in ms. Like `generate`, it waits for the token."""
    start = time.perf_counter()
    token = model(tokens, cache=cache, logits_to_keep=1).logits.argmax(-1)
    token.tolist()
    return token, 1000 * (time.perf_counter() - start)


def one_round(variant: Variant, prompt: torch.Tensor, new_tokens: int) -> Round:
    steps = []
    with variant() as (model, decode, cache):
        token, prefill = timed_step(model, prompt, cache)
        for _ in range(WARM_UP_TOKENS + new_tokens):
            token, step = timed_step(decode, token, cache)
            steps.append(step)
    size = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    return prefill, steps[WARM_UP_TOKENS:], size


def print_table(rounds: dict[str, list[Round]]) -> None:
    token = {
        name: statistics.median(step for each in timed for step in each[1])
        for name, (_, *timed) in rounds.items()
    }
    best_stock = min(
        (ms for name, ms in token.items() if name.startswith("stock")), default=math.nan
    )
    print(
        "Medians in ms. The first round compiles kernels and meets each length for the first time."
    )
    titles = f"{'prefill':>9}{'token':>8}{'token, first round':>20}{'cache, MiB':>12}"
    print(f"{'':24}{titles}{'token speedup':>15}")
    for name, (first, *timed) in rounds.items():
        prefill, cold = statistics.median(each[0] for each in timed), statistics.median(first[1])
        cells = f"{prefill:9.1f}{token[name]:8.2f}{cold:20.2f}{first[2] / 2**20:12.1f}"
        print(f"{name:24}{cells}{best_stock / token[name]:14.2f}×")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tokens", type=int, default=65536, help="the prompt's length")
    parser.add_argument("--batch", type=int, default=1, help="the number of prompts")
    parser.add_argument("--window", type=int, default=4096, help="the keys that a query attends")
    parser.add_argument("--new-tokens", type=int, default=24, help="timed tokens in each round")
    parser.add_argument("--rounds", type=int, default=2, help="timed rounds, after one to warm up")
    parser.add_argument("--compile", action="store_true", help="also time compiled decoding")
    given = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")

    length = given.tokens + WARM_UP_TOKENS + given.new_tokens
    config = transformers.LlamaConfig(
        num_hidden_layers=4, max_position_embeddings=length, **LLAMA_8B
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        prompt = torch.randint(config.vocab_size, (given.batch, given.tokens))
    window = {"type": "window", "unit": "tokens", "radius": given.window - 1}
    pattern = bsviz.Pattern(seq_len=length, block_size=128, causal=True, rules=[window])
    variants: dict[str, Variant] = {
        "stock, flash SDPA": partial(stock, model, SDPBackend.FLASH_ATTENTION),
        "stock, cuDNN SDPA": partial(stock, model, SDPBackend.CUDNN_ATTENTION),
        "stock, efficient SDPA": partial(stock, model, SDPBackend.EFFICIENT_ATTENTION),
        "patched, default cache": partial(patched, model, pattern, False),
        "patched, evicting cache": partial(patched, model, pattern, True),
        "no attention": partial(without_attention, model),
    }
    if given.compile:
        cache = transformers.StaticCache(model.config, max_cache_len=length)
        # A new patch in each round would be compiled again, so a copy of the model keeps one.
        always_patched = copy.deepcopy(model)
        bsviz.patch_model(always_patched, pattern)
        variants["stock, compiled"] = partial(compiled, model, cache)
        variants["patched, compiled"] = partial(compiled, always_patched, cache)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers "
        f"{transformers.__version__}; {given.batch} × {given.tokens:,} tokens, a window of "
        f"{given.window:,}"
    )
    rounds: dict[str, list[Round]] = {name: [] for name in variants}
    # The variants take turns, so that a change in the machine's speed affects them all.
    for _ in range(1 + given.rounds):
        for name in list(rounds):
            try:
                rounds[name].append(one_round(variants[name], prompt, given.new_tokens))
            except RuntimeError as error:
                if not (name.startswith("stock") or name.endswith("compiled")):
                    raise
                print(f"{name} cannot run: {str(error).splitlines()[0]}")
                del rounds[name]
    print_table(rounds)


if __name__ == "__main__":
    main()
