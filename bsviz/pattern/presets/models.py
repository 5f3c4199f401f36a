"""Real models, with their true layers and sizes. docs/models.md gives the sources in full."""

import itertools
from dataclasses import dataclass
from typing import Any

from bsviz.pattern.model import Layer, Selection
from bsviz.pattern.presets.model_plan import (
    DENSE,
    LayerPlan,
    ModelPlan,
    Rules,
    chunks,
    window,
    window_each_way,
)

_USUAL_SEQ_LEN = 131_072


@dataclass(frozen=True)
class ModelPreset:
    plan: ModelPlan
    idea: str
    source: str

    @property
    def usual_seq_len(self) -> int:
        """The length at which the app first shows the model."""
        return min(self.plan.max_seq_len or _USUAL_SEQ_LEN, _USUAL_SEQ_LEN)


def _repeated(count: int, *plans: LayerPlan) -> tuple[LayerPlan, ...]:
    return tuple(itertools.islice(itertools.cycle(plans), count))


def _layers(count: int, cycle: list[Rules], **sizes: Any) -> tuple[LayerPlan, ...]:
    return _repeated(count, *(LayerPlan(Layer(**sizes), (rules,)) for rules in cycle))


_QWEN3_NEXT: dict[str, Any] = {"heads": 16, "kv_heads": 2, "head_size": 256}
_DEEPSEEK = Layer(
    kind="selected",
    heads=128,
    kv_heads=128,
    head_size=192,
    value_size=128,
    latent_size=576,
    latent_value_size=512,
    selection=Selection(keys=2048, index_heads=64, index_head_size=128),
)

MODEL_PRESETS = {
    "llama-3.1-8b": ModelPreset(
        ModelPlan(
            "Llama 3.1 8B", 131_072, _layers(32, [DENSE], heads=32, kv_heads=8, head_size=128)
        ),
        "Every layer is dense. Only its grouped queries make the cache smaller: four query heads "
        "share each key head.",
        "meta-llama/llama-models and pytorch/torchtune",
    ),
    "mistral-7b-v0.1": ModelPreset(
        ModelPlan(
            "Mistral 7B v0.1",
            32_768,
            _layers(32, [window(4096)], heads=32, kv_heads=8, head_size=128),
        ),
        "Every layer has the same window, so the cache stops growing at 4,096 tokens. Information "
        "from farther back needs several layers to arrive.",
        "pytorch/torchtune and MistralConfig in transformers",
    ),
    "gemma-2-9b": ModelPreset(
        ModelPlan(
            "Gemma 2 9B",
            8192,
            _layers(42, [window(4096), DENSE], heads=16, kv_heads=8, head_size=256),
        ),
        "Windows and dense layers alternate. At the model's own length the window covers half of the "
        "tokens, so it then saves only a quarter of the cache.",
        "google/gemma_pytorch",
    ),
    "gemma-3-27b": ModelPreset(
        ModelPlan(
            "Gemma 3 27B",
            131_072,
            _layers(62, [window(1024)] * 5 + [DENSE], heads=32, kv_heads=16, head_size=128),
        ),
        "Five layers with a window are followed by a dense one. In a long text, the few dense "
        "layers hold nearly all of the cache.",
        "google/gemma_pytorch",
    ),
    "gpt-oss-120b": ModelPreset(
        ModelPlan(
            "gpt-oss-120b",
            131_072,
            _layers(36, [window(128), DENSE], heads=64, kv_heads=8, head_size=64),
        ),
        "A very short window alternates with dense layers, which about halves every cost. Its sinks "
        "are learnt weights, so they are not part of the pattern.",
        "openai/gpt-oss and NVIDIA's Megatron Bridge manual",
    ),
    "llama-4-scout": ModelPreset(
        ModelPlan(
            "Llama 4 Scout",
            10_485_760,
            _layers(48, [chunks(8192)] * 3 + [DENSE], heads=40, kv_heads=8, head_size=128),
        ),
        "Three layers attend within chunks, and the fourth is dense. Only the dense layers carry "
        "information across a chunk's border.",
        "pytorch/torchtune and Llama4TextConfig in transformers",
    ),
    "qwen3-next-80b": ModelPreset(
        ModelPlan(
            "Qwen3-Next 80B",
            262_144,
            _repeated(
                48,
                *[LayerPlan(Layer(kind="linear", state_size=32 * 128 * 128, **_QWEN3_NEXT))] * 3,
                LayerPlan(Layer(**_QWEN3_NEXT), (DENSE,)),
            ),
        ),
        "Three layers of linear attention are followed by a dense one. A linear layer keeps a state "
        "of fixed size, and no keys.",
        "Qwen3NextConfig in transformers and Vercel's model page",
    ),
    "deepseek-v3.2": ModelPreset(
        ModelPlan("DeepSeek V3.2", 163_840, _repeated(61, LayerPlan(_DEEPSEEK))),
        "A small indexer chooses the keys of each query at run time. In long texts, that saves "
        "operations and reads. It saves no memory, because any key may be chosen later.",
        "DeepseekV32Config in transformers and deepseek-ai/DeepSeek-V3.2-Exp",
    ),
    "modernbert-base": ModelPreset(
        ModelPlan(
            "ModernBERT base",
            8192,
            _layers(22, [DENSE] + [window_each_way(64)] * 2, heads=12, kv_heads=12, head_size=64),
            causal=False,
        ),
        "This is an encoder: it reads in both directions and has no cache. Every third layer is "
        "dense, and the others have a short window.",
        "ModernBertConfig in transformers",
    ),
}
