"""Loads a pretrained decoder and turns a text into its tokens, with a clear error for each failure."""

import os
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from bsviz.bench.machine import best_device
from bsviz.errors import BackendUnavailableError, PatternError
from bsviz.progress import Report
from bsviz.quality.records import MAX_MODEL_TOKENS, MAX_TEXT_CHARACTERS, Crop
from bsviz.wording import counted

LOADING = "Loading the model, which is downloaded the first time"
_TOO_SHORT = "A language model needs at least 2 tokens: one to read and one to predict."


def _fetch(kind: str, name: str, **options: Any) -> Any:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import transformers
    except ImportError:
        raise BackendUnavailableError("This needs transformers: pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    loader = getattr(transformers, kind)
    # The copy on disk is tried first, so that a classroom needs no network after the first time.
    for on_disk in (True, False):
        try:
            found = loader.from_pretrained(
                name, local_files_only=on_disk, trust_remote_code=False, **options
            )
            # Given a config alone, transformers makes an empty tokenizer and raises nothing.
            if kind == "AutoTokenizer" and not found("a", add_special_tokens=False)["input_ids"]:
                raise OSError("its tokenizer's files are missing.")
            return found
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            cause = " ".join(str(error).partition("\n")[0].split())[:300]
    raise PatternError(
        f"The model {name} could not be downloaded or loaded. Check its name and the network, or "
        f"give a folder that holds it. The cause: {cause}"
    )


@lru_cache(maxsize=1)
def load_model(name: str) -> Any:
    # In float32, rounding is not mistaken for the pattern's effect. Pickled weights could run code.
    model = _fetch("AutoModelForCausalLM", name, dtype=torch.float32, use_safetensors=True)
    return model.eval().to(best_device())


@lru_cache(maxsize=8)
def tokenizer_and_limit(name: str) -> tuple[Any, int]:
    config = _fetch("AutoConfig", name)
    limit = getattr(config, "max_position_embeddings", None) or MAX_MODEL_TOKENS
    return _fetch("AutoTokenizer", name), min(limit, MAX_MODEL_TOKENS)


def token_ids(tokenizer: Any, text: str) -> list[int]:
    ids: list[int] = tokenizer(text[:MAX_TEXT_CHARACTERS])["input_ids"]
    return ids


def needed_crop(name: str, text: str, seq_len: int, report: Report) -> Crop | None:
    """None if the model and the text are both long enough for `seq_len` tokens."""
    report(0, LOADING)
    tokenizer, limit = tokenizer_and_limit(name)
    in_text = len(token_ids(tokenizer, text))
    if in_text < 2:
        raise PatternError(f"The text has {counted(in_text, 'token')}. {_TOO_SHORT}")
    tokens = min(in_text, limit)
    return Crop(tokens, seq_len, by_model=limit < in_text) if tokens < seq_len else None


def prepare(name: str, text: str, seq_len: int, report: Report) -> tuple[Any, Tensor, list[str]]:
    """The model, and the text's first `seq_len` tokens as [1, seq_len] ids and as words."""
    if seq_len < 2:
        raise PatternError(_TOO_SHORT)
    report(0, LOADING)
    tokenizer, limit = tokenizer_and_limit(name)
    if seq_len > limit:
        raise PatternError(
            f"The pattern has {seq_len:,} tokens, but {name} is run on at most {limit:,}. Shorten it."
        )
    ids = token_ids(tokenizer, text)[:seq_len]
    if len(ids) < seq_len:
        raise PatternError(
            f"The text has only {len(ids):,} tokens, but the pattern has {seq_len:,}. "
            "Use a longer text or a shorter pattern."
        )
    model = load_model(name)
    words = [tokenizer.decode([token_id]) for token_id in ids]
    return model, torch.tensor([ids], device=model.device), words
