"""Dense attention within packed documents, by PyTorch's `varlen_attn`. It needs a GPU."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

NAME = "varlen_attn"
# In torch 2.11 it has no such argument, and accepts shared key heads anyway.
_HAS_GQA_FLAG = "enable_gqa" in inspect.signature(varlen_attn).parameters


def attention_for(
    lengths: Sequence[int], causal: bool, device: torch.device
) -> Callable[..., Tensor]:
    """A function of q, k and v, which are [batch, heads or key heads, tokens, head size].

    `lengths` lists the documents of all samples. Tensors that are stored by token are not copied.
    """
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)
    longest, window = max(lengths), (-1, 0 if causal else -1)

    def attend(*inputs: Tensor) -> Tensor:
        q, k, v = (each.transpose(1, 2).flatten(0, 1) for each in inputs)
        options: dict[str, Any] = {"window_size": window}
        # The flag rules out cuDNN's faster kernel, so it is given only where it is needed.
        if _HAS_GQA_FLAG and q.shape[1] != k.shape[1]:
            options["enable_gqa"] = True
        output = varlen_attn(q, k, v, offsets, offsets, longest, longest, **options)
        assert isinstance(output, Tensor)
        return output.unflatten(0, (len(inputs[0]), -1)).transpose(1, 2)

    return attend
