"""Times the optimistic softmax on a trained model's queries and keys, beside random ones.

The first step runs the model and needs no GPU. The second needs a GPU, but not the model.

    python benchmarks/trained_scores.py save scores.pt
    python benchmarks/trained_scores.py time scores.pt
"""

import argparse
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import torch

import bsviz
from bsviz.bench.timing import measure
from bsviz.progress import silent

MODEL, LAYERS = "HuggingFaceTB/SmolLM2-135M", (3, 11, 19, 27)
TOKENS, WINDOW = 8192, 2048
# The model has only nine heads, which would leave a part of the GPU idle.
COPIES = 4
RULES = {
    "dense causal": {"type": "dense"},
    f"window of {WINDOW:,}": {"type": "window", "unit": "tokens", "radius": WINDOW - 1},
}


def save(path: Path) -> None:
    # Imported here, so that the timing step does not need transformers.
    from bsviz.integrations.transformers.patch import Patch
    from bsviz.quality.language import dense_like, prepare

    kept = {}

    def observe(layer, q, k, v, scale):
        if layer in LAYERS:
            kept[f"layer {layer}"] = q.bfloat16(), k.bfloat16()

    # Python's help texts are long enough, and every installation has them.
    model, tokens, _ = prepare(MODEL, "\n".join(topics.values())[: 8 * TOKENS], TOKENS, silent)
    with torch.no_grad(), Patch(model, dense_like(TOKENS), "auto", observe):
        model.base_model(tokens, use_cache=False)
    torch.save(kept, path)


def time(path: Path) -> None:
    trained = torch.load(path, map_location="cuda")
    random = [torch.randn_like(each) for each in next(iter(trained.values()))]
    print(f"{torch.cuda.get_device_name()}: the forward pass in ms, {COPIES} × {TOKENS:,} tokens")
    for name, inputs in {"random": random, **trained}.items():
        q, k = (each.repeat(COPIES, 1, 1, 1) for each in inputs)
        for title, rule in RULES.items():
            pattern = bsviz.Pattern(seq_len=TOKENS, block_size=128, causal=True, rules=[rule])
            call = partial(bsviz.attention, q, k, torch.randn_like(k), pattern)
            print(f"{name}, {title}: {measure(title, call, q.device).median_ms:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("step", choices=["save", "time"])
    parser.add_argument("file", type=Path)
    given = parser.parse_args()
    {"save": save, "time": time}[given.step](given.file)
