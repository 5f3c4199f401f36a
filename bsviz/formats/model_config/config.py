"""A model's config, completed with the defaults of its class in transformers.

Only transformers' own configuration classes are used. No code that the file names is run, no model
is built, and nothing is downloaded.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

from bsviz.errors import PatternError
from bsviz.pattern.limits import MAX_NAME_LENGTH, MAX_RULE_NUMBER, MAX_STACK_PATTERNS
from bsviz.pattern.messages import shown
from bsviz.pattern.rule import as_integer

_MAIN_SIZES = (
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "hidden_size",
    "sliding_window",
    "window_size",
    "local_attention",
    "attention_chunk_size",
    "kv_lora_rank",
    "index_topk",
)
# These say nothing of attention, and a config class could fail on them.
_UNUSED_KEYS = {"auto_map", "dtype", "torch_dtype", "num_labels", "id2label", "label2id"}
_OWN_CODE = (
    "The file names code of its own. That is not run, so the model is read as transformers has it."
)
_MAX_DEPTH = 8
# Their configs look like those of decoders.
_NOT_PLAINLY_CAUSAL = ("t5_gemma", "t5gemma", "diffusion_", "embedding_")


@dataclass(frozen=True)
class Settings:
    """The values of a config, or of one of its layers."""

    source: Any
    """A transformers config, or the file's own dictionary."""
    why_no_default: str = ""
    """A sentence that is added to the error for a missing value."""

    def get(self, name: str, default: Any = None) -> Any:
        source = self.source
        value = source.get(name) if isinstance(source, dict) else getattr(source, name, None)
        return default if value is None else value

    def number(self, name: str, default: int | None = None, least: int = 1) -> int:
        if (value := self.get(name, default)) is None:
            problem = f"{name} is missing or null, and the model's attention needs it."
            raise PatternError(f"{problem} {self.why_no_default}".strip())
        return whole_number(name, value, least)

    def by_layer(self, name: str, count: int) -> list[Any] | None:
        values = self.get(name)
        if values is not None and (not isinstance(values, (list, tuple)) or len(values) != count):
            raise PatternError(
                f"{name} must be a list with an entry for each of the {count} layers."
            )
        return None if values is None else list(values)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    number = as_integer(value)
    if type(number) is not int or not least <= number <= MAX_RULE_NUMBER:
        raise PatternError(
            f"{name} must be a whole number from {least} to {MAX_RULE_NUMBER:,}, not {shown(value)}."
        )
    return number


@dataclass(frozen=True)
class Config:
    name: str
    family: str
    """The `model_type` of the language model."""
    layers: tuple[Settings, ...]
    keys: frozenset[str]
    """The keys that the family's class declares, or else those of the file."""
    undeclared_keys: frozenset[str]
    """The file's keys that no class in transformers declares or converts."""
    causal: bool
    is_in_transformers: bool
    notes: tuple[str, ...] = ()

    @property
    def settings(self) -> Settings:
        """For the values that all layers share."""
        return self.layers[0]

    @property
    def max_seq_len(self) -> int | None:
        length = as_integer(self.settings.get("max_position_embeddings"))
        return length if type(length) is int and 0 < length <= MAX_RULE_NUMBER else None


def _cleaned(value: Any, key: str = "", depth: int = 0) -> Any:
    """A copy that is safe to give to a config class, with any 4096.0 made 4096 among its sizes."""
    if depth > _MAX_DEPTH:
        raise PatternError("the config is nested too deeply.")
    if isinstance(value, dict):
        if value.keys() == {"__float__"} and value["__float__"] in ("Infinity", "-Infinity", "NaN"):
            # This is how transformers saves the numbers that JSON lacks.
            return float(value["__float__"])
        # For a backbone's name, transformers would ask the hub.
        names = [name for name in value if name not in _UNUSED_KEYS and "backbone" not in name]
        return {name: _cleaned(value[name], name, depth + 1) for name in names}
    if isinstance(value, list):
        return [_cleaned(each, "", depth + 1) for each in value]
    if key.startswith("num_") or key.endswith(("_size", "_dim", "_window", "_embeddings")):
        value = as_integer(value)
    if key.endswith(("layers", "_layer")) and type(value) is int and value > MAX_STACK_PATTERNS:
        raise PatternError(f"{key} is {value:,}, and the limit is {MAX_STACK_PATTERNS:,}.")
    return value


def with_defaults(saved: dict[str, Any]) -> Config:
    import transformers

    notes = (_OWN_CODE,) if saved.get("auto_map") else ()
    family, saved = saved.get("model_type") or "", _cleaned(saved)
    if not isinstance(family, str):
        raise PatternError(f"model_type must be text, not {shown(family)}.")
    name = saved.get("_name_or_path")
    if not isinstance(name, str) or not name.strip():
        name = f"{family or 'model'} config"
    name = name.strip()[-MAX_NAME_LENGTH:]
    if family not in transformers.CONFIG_MAPPING:
        return _as_saved(name, family, saved)
    try:
        whole = transformers.CONFIG_MAPPING[family](**saved)
        text = whole.get_text_config()
        is_pair = whole.is_encoder_decoder or text.is_encoder_decoder
        count = 0 if is_pair else getattr(text, "num_hidden_layers", 0)
        layers = tuple(Settings(text.per_layer_config[at]) for at in range(count or 0))
    except Exception as error:
        # The classes raise errors of many types for a wrong value.
        reason = " ".join(str(error).split())[:300]
        raise PatternError(f"transformers refuses this {family} config: {reason}") from None
    if is_pair:
        raise PatternError(
            f"{family} has an encoder and a decoder, and a stack cannot hold their cross-attention."
        )
    if not layers:
        raise PatternError(f"this {family} config describes no layers of a language model.")
    keys = frozenset(field.name for field in dataclasses.fields(text))
    stated = next((each for each in saved.values() if _is_config_of(each, text)), saved)
    return Config(
        name,
        text.model_type or family,
        layers,
        keys,
        frozenset(vars(text)) - keys,
        _is_causal(whole, text, layers[0], keys),
        is_in_transformers=True,
        notes=notes + _notes_on_defaults(text, keys, saved.get("text_config") or stated),
    )


def _is_config_of(value: Any, text: Any) -> bool:
    return isinstance(value, dict) and value.get("model_type") == text.model_type


def _notes_on_defaults(text: Any, keys: frozenset[str], stated: dict[str, Any]) -> tuple[str, ...]:
    defaults = {field.name: field.default for field in dataclasses.fields(text)}
    own_names = (text.attribute_map.get(name, name) for name in _MAIN_SIZES)
    taken = [
        f"{name} {defaults[name]}"
        for name in own_names
        if name in keys
        and name not in stated
        and type(defaults[name]) is int
        and getattr(text.per_layer_config[0], name) == defaults[name]
    ]
    note = f"The file leaves out sizes, so transformers' defaults are used: {', '.join(taken)}."
    return (note,) if taken else ()


def _is_causal(whole: Any, text: Any, settings: Settings, keys: frozenset[str]) -> bool:
    from transformers.models.auto import modeling_auto as auto

    if text.model_type.startswith(_NOT_PLAINLY_CAUSAL):
        raise PatternError(f"bsviz does not know in which directions {text.model_type} attends.")
    if settings.get("is_causal") is False:
        return False
    if settings.get("use_bidirectional_attention") is True and text.model_type == "gemma3_text":
        return False
    if text.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return "is_decoder" in keys and bool(settings.get("is_decoder"))
    decoders = (
        *auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        *auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    )
    families = {whole.model_type, text.model_type, text.model_type.removesuffix("_text")}
    # The text part of a multimodal model may be in neither list, and is known by its cache.
    generates_text = {"layer_types", "vocab_size", "use_cache"} <= keys
    if families.isdisjoint(decoders) and not generates_text:
        raise PatternError(f"transformers lists {whole.model_type} as no kind of language model.")
    return True


def _as_saved(name: str, family: str, saved: dict[str, Any]) -> Config:
    """For a model that transformers does not have. Its file must then say what its layers are."""
    text = saved["text_config"] if isinstance(saved.get("text_config"), dict) else saved
    if text is not saved and text.get("model_type"):
        return dataclasses.replace(with_defaults(text), name=name)
    states_layers = text.get("layer_types") or text.get("sparse_config")
    unknown = (
        f"the installed transformers has no model type {shown(family)}"
        if family
        else "the file has no model_type"
    )
    if not states_layers and family not in ("phi3small", "minicpm"):
        advice = "Check its spelling, upgrade transformers," if family else "Add it,"
        raise PatternError(
            f"{unknown}, and bsviz never runs a model's own code. {advice} or add layer_types to "
            "the file."
        )
    if text.get("is_encoder_decoder"):
        raise PatternError("it has an encoder and a decoder, and a stack has no cross-attention.")
    settings = Settings(text, f"It has no default, because {unknown}.")
    types = text.get("layer_types")
    count = settings.number("num_hidden_layers", len(types) if isinstance(types, list) else None)
    causal = text.get("is_causal") is not False and "MaskedLM" not in str(text.get("architectures"))
    note = (
        "transformers does not have this model, so only the file's own keys are read. It is taken "
        f"to be {'a causal decoder' if causal else 'an encoder'}."
    )
    keys = frozenset(text)
    return Config(name, family, (settings,) * count, keys, keys, causal, False, notes=(note,))
