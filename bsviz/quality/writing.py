"""A pretrained model continues a text twice: as it is, and with a pattern and an evicting cache."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bsviz import wording
from bsviz.analysis.work.warnings import warnings_with_places
from bsviz.bench.machine import device_name
from bsviz.compute.backends import resolve
from bsviz.errors import PatternError
from bsviz.integrations.transformers.patch import patch_model
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.stack import as_stack
from bsviz.progress import Report, silent
from bsviz.quality import pretrained
from bsviz.quality.writing_records import TEMPERATURE, TOP_K, Continuation, Writing

_PROMPT_STEPS = 12


def _cache_bytes(cache: Any) -> int:
    states = (getattr(layer, name, None) for layer in cache.layers for name in ("keys", "values"))
    return sum(each.nbytes for each in states if each is not None)


def _sampled(logits: Tensor, banned: list[int], generator: torch.Generator) -> int:
    """Samples by adding Gumbel noise, so that two runs with one seed differ only where their
    probabilities do. `logits` is [vocabulary].
    """
    scores = logits.cpu() / TEMPERATURE
    scores[banned] = -torch.inf
    scores[scores < scores.topk(min(TOP_K, len(scores))).values[-1]] = -torch.inf
    noise = -torch.empty_like(scores).exponential_(generator=generator).log()
    return int((scores + noise).argmax())


def _continue(
    model: Any,
    cache: Any,
    prompt: Tensor,
    ends: list[int],
    banned: list[int],
    progress: Callable[[int, int], None],
) -> tuple[Tensor, Tensor, list[int]]:
    """Reads up to each of `ends` in one step. A `cache` of None is the model's usual one.

    Returns all tokens [1, tokens], the logits from which the new ones were sampled, and the
    cache's bytes after each step.
    """
    tokens, generator, logits, sizes = prompt, torch.Generator().manual_seed(0), [], []
    for step, (start, end) in enumerate(pairwise([0, *ends])):
        output = model(tokens[:, start:end], cache=cache, use_cache=True)
        latest, cache = output.logits[0, -1], output.cache
        sizes.append(_cache_bytes(cache))
        progress(step, sizes[-1])
        if end == tokens.shape[1]:
            logits.append(latest.clone())
            tokens = torch.cat(
                [tokens, tokens.new_tensor([[_sampled(latest, banned, generator)]])], 1
            )
    return tokens, torch.stack(logits), sizes


def _pieces(tokenizer: Any, ids: list[int], count: int) -> list[str]:
    """The text that each of the last `count` tokens adds. A character can span several tokens."""
    ids = ids[-count - 8 :]
    texts = [tokenizer.decode(ids[:end]) for end in range(len(ids) - count, len(ids) + 1)]
    cuts = np.maximum.accumulate([len(text.rstrip("\ufffd")) for text in texts])
    return [texts[-1][start:end] for start, end in pairwise(cuts)]


@torch.inference_mode()
def write_text(
    source: Pattern | Stack, name: str, text: str, new_tokens: int, report: Report = silent
) -> Writing:
    """The prompt is as much of the text as leaves room for `new_tokens` in the pattern and the
    model. At most half of that room is written.
    """
    stack = as_stack(source)
    report(0, pretrained.LOADING)
    tokenizer, limit = pretrained.tokenizer_and_limit(name)
    room = min(stack.seq_len, limit)
    if room < 2 or new_tokens < 1:
        raise PatternError("Writing needs at least 2 tokens: one to read and one to write.")
    count = min(new_tokens, room // 2)
    ids = pretrained.token_ids(tokenizer, text)[: room - count]
    if not ids:
        raise PatternError("The text has no tokens, so the model has nothing to continue.")
    model = pretrained.load_model(name)
    prompt, banned = torch.tensor([ids], device=model.device), list(tokenizer.all_special_ids)
    ends = np.unique(np.linspace(0, len(ids), _PROMPT_STEPS + 1).astype(int))[1:].tolist()
    ends += range(len(ids) + 1, len(ids) + count)

    def run(label: str, cache: Any, done: float) -> tuple[Continuation, Tensor, Tensor]:
        def progress(step: int, size: int) -> None:
            message = f"{label}: token {ends[step]:,}, with {wording.byte_size(size)} in the cache"
            report(done + 0.45 * step / len(ends), message)

        tokens, logits, sizes = _continue(model, cache, prompt, ends, banned, progress)
        listed = tokens[0].tolist()
        pieces = _pieces(tokenizer, listed, count)
        return Continuation(listed[-count:], pieces, np.array(sizes)), tokens, logits

    with warnings.catch_warnings(record=True, action="always") as raised:
        patch = patch_model(model, stack)
    with patch:
        sparse, tokens, logits = run("Sparse", patch.evicting_cache(), 0.05)
        in_one_pass = model(tokens[:, :-1], use_cache=False).logits[0, -count:]
    dense = run("Dense", None, 0.55)[0]
    return Writing(
        model=name,
        device=device_name(model.device),
        backend=resolve("auto", model.device, torch.float32, 1),
        prompt=tokenizer.decode(ids),
        prompt_tokens=len(ids),
        tokens_read=np.array(ends),
        dense=dense,
        sparse=sparse,
        logit_difference=float((logits - in_one_pass).abs().max()),
        warnings=[
            *(str(each.message) for each in raised if each.category is UserWarning),
            *warnings_with_places(stack),
        ],
    )
