"""An independent reference for a patched model: its eager attention under a mask for each layer."""

from contextlib import contextmanager
from functools import partial

import torch

from bsviz.pattern.stack import as_stack

GREEDY = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
assert_close = partial(torch.testing.assert_close, atol=2e-4, rtol=2e-4)


@contextmanager
def masked_by(model, source, positions):
    """Adds the pattern to the mask that each eager attention layer of the stock model is given.

    `positions` is [batch, tokens]: the pattern's position of each token.
    """
    stack, heads = as_stack(source), model.config.num_attention_heads

    def add_pattern(number, layer, args, keywords):
        masks = torch.stack([torch.from_numpy(p.token_mask()) for p in stack.heads(number, heads)])
        allowed = masks[:, positions[:, :, None], positions[:, None]].transpose(0, 1)
        own = keywords["attention_mask"]
        own = torch.zeros((), device=model.device) if own is None else own
        hidden = torch.finfo(own.dtype).min
        return args, keywords | {"attention_mask": own.where(allowed.to(own.device), hidden)}

    layers = [each for each in model.modules() if hasattr(each, "is_causal")]
    handles = [
        layer.register_forward_pre_hook(partial(add_pattern, number), with_kwargs=True)
        for number, layer in enumerate(layers)
    ]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def positions_of(is_real):
    return (is_real.cumsum(1) - 1).clamp(min=0)


def outputs_and_gradients(model, is_real, tokens, **keywords):
    """The outputs of the real tokens, and the gradients of a random sum of them."""
    found = model(tokens, **keywords)[0][is_real]
    weights = torch.randn(found.shape, generator=torch.Generator().manual_seed(0)).to(found.device)
    loss = (found * weights).mean(1).sum()
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return found, torch.cat([each.flatten() for each in gradients])
