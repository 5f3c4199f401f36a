"""`bsviz cost`: what attention costs in a whole model, beside the same model with dense attention."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any, NamedTuple

from bsviz.analysis.cost import summaries
from bsviz.analysis.cost.model_cost import (
    ELEMENT_BYTES,
    EXAMPLE_HEAD_SIZE,
    ModelCost,
    example_layers,
    model_cost,
)
from bsviz.analysis.reach import local_hops
from bsviz.analysis.reach.graph import MAX_EXACT_TOKENS
from bsviz.analysis.reach.summary import reach
from bsviz.cli import output
from bsviz.cli.source import given, names_a_preset, quiet_reading_of
from bsviz.errors import PatternError
from bsviz.formats.reading import Reading
from bsviz.pattern import MODEL_PRESETS, Stack
from bsviz.pattern.limits import MAX_STACK_PATTERNS
from bsviz.pattern.model import Layer
from bsviz.pattern.presets import preset_key

_SIZES = ("layers", "heads", "kv_heads", "head_size")


class _Counted(NamedTuple):
    name: str
    stack: Stack
    layers: tuple[Layer, ...]
    cost: ModelCost
    notes: list[str]


def _layers_from_flags(arguments: Namespace, stack: Stack) -> tuple[tuple[Layer, ...], list[str]]:
    """For a file that has no sizes. The notes say which were assumed."""
    sizes = given(arguments, *_SIZES)
    if not sizes and names_a_preset(arguments.file):
        family = preset_key(arguments.file).removesuffix("-local")
        if models := [name for name in MODEL_PRESETS if name.startswith(f"{family}-")]:
            raise PatternError(
                f"{arguments.file} is only a pattern, without a model's sizes. Use {models[0]} or "
                "a config.json, or give --layers, --heads, --kv-heads and --head-size."
            )
    for name, value in sizes.items():
        if not 1 <= value <= MAX_STACK_PATTERNS:
            raise PatternError(f"{_flag(name)} must be from 1 to {MAX_STACK_PATTERNS:,}.")
    heads = sizes.get("heads", widest := max(map(len, stack.layers)))
    if heads < widest:
        raise PatternError(f"The stack has patterns for {widest} heads, but --heads is {heads}.")
    kv_heads = sizes.get("kv_heads", heads)
    if heads % kv_heads:
        raise PatternError(f"--kv-heads is {kv_heads}, which does not divide the {heads} heads.")
    count, head_size = sizes.get("layers", len(stack.layers)), sizes.get("head_size")
    missing = ", ".join(_flag(name) for name in _SIZES if name not in sizes)
    notes = [f"These sizes are an example, and not a real model's. Set them with {missing}."]
    layers = example_layers(count, heads, kv_heads, head_size or EXAMPLE_HEAD_SIZE)
    return layers, notes if missing else []


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _count(arguments: Namespace, reading: Reading) -> _Counted:
    stack, element_bytes = reading.stack, ELEMENT_BYTES[arguments.dtype]
    if model := stack.model:
        name, layers = model.name or "Model", model.layers
        notes = [*model.notes, *summaries.notes(model, stack.seq_len, element_bytes)]
    else:
        name, (layers, notes) = "Your stack", _layers_from_flags(arguments, stack)
    cost = model_cost(stack, layers, element_bytes, output.report)
    if cost.total.kv_cache_bytes is None:
        notes.append("The attention is not causal, so there is no cache and no decoding.")
    return _Counted(name, stack, layers, cost, list(dict.fromkeys([*reading.notes, *notes])))


def _full_reach(stack: Stack) -> dict[str, int | None]:
    """Only where it is exact and quick; `bsviz stats` counts any other stack."""
    if local_hops.applies_to(stack) or (stack.is_fixed and stack.seq_len <= MAX_EXACT_TOKENS):
        return {"layers_to_full_reach": reach(stack).diameter}
    return {}


def _as_json(found: _Counted, dtype: str) -> dict[str, Any]:
    cost, groups = found.cost, summaries.layer_groups(found.stack, found.layers)
    names = {at: name for name, numbers in groups.items() for at in numbers}
    return {
        "name": found.name,
        "seq_len": cost.seq_len,
        "dtype": dtype,
        **asdict(cost.total),
        **{f"dense_{name}": value for name, value in asdict(cost.dense).items()},
        **_full_reach(found.stack),
        "by_layer": [
            {"attention": names[at]} | layer.model_dump(exclude_none=True) | asdict(cost.layers[at])
            for at, layer in enumerate(found.layers)
        ],
        "notes": found.notes,
    }


def _print_rows(rows: list[dict[str, str]]) -> None:
    output.print_table([{key: output.printable(text) for key, text in row.items()} for row in rows])
    print()


def _print(models: list[_Counted], dtype: str) -> None:
    print(f"One sequence of {models[0].cost.seq_len:,} tokens, with a cache in {dtype}\n")
    _print_rows([row for each in models for row in summaries.total_rows(each.name, each.cost)])
    for each in models:
        print(f"{output.printable(each.name)}: {summaries.sizes(each.layers)}")
        groups = summaries.layer_groups(each.stack, each.layers)
        _print_rows(summaries.group_rows(groups, each.layers, each.cost))
        lines = [
            f"Layers to full reach: {'never' if depth is None else format(depth, ',')}"
            for depth in _full_reach(each.stack).values()
        ]
        if lines := lines + each.notes:
            print(*map(output.printable, lines), sep="\n", end="\n\n")


def cost(arguments: Namespace) -> int:
    sources = [(arguments, quiet_reading_of(arguments))]
    if arguments.against is not None:
        second = {"file": arguments.against, "seq_len": sources[0][1].stack.seq_len}
        other = Namespace(**vars(arguments) | second)
        sources.append((other, quiet_reading_of(other)))
    if all(each.stack.model for _, each in sources) and (sizes := given(arguments, *_SIZES)):
        raise PatternError(f"A model has its own sizes; leave out {', '.join(map(_flag, sizes))}.")
    models = [_count(*source) for source in sources]
    if len(models) == 2 and models[0].name == models[1].name:
        models = [
            each._replace(name=flags.file) for each, (flags, _) in zip(models, sources, strict=True)
        ]
    if arguments.json:
        first, *others = (_as_json(each, arguments.dtype) for each in models)
        output.print_json(first | ({"against": others[0]} if others else {}))
    else:
        _print(models, arguments.dtype)
    return 0
