"""`bsviz convert`: writes the format that the output's extension names."""

from argparse import Namespace
from pathlib import Path

from bsviz.analysis.owners import block_owners
from bsviz.cli.source import chosen_pattern, reading_of
from bsviz.errors import PatternError
from bsviz.formats import exports, snippets
from bsviz.pattern import Pattern

EXTENSIONS = (".json", ".npy", ".csv", ".txt", ".npz", ".png", ".py")


def _contents(pattern: Pattern, extension: str, arguments: Namespace) -> bytes:
    if extension == ".json":
        return pattern.to_json().encode()
    if extension == ".py":
        return (snippets.for_flex if arguments.flex else snippets.for_bsviz)(pattern).encode()
    if extension == ".png":
        from bsviz.figures.blocks import pattern_png

        return pattern_png(pattern, block_owners(pattern))
    if not arguments.tokens and not arguments.lossy and (loss := exports.block_mask_loss(pattern)):
        raise PatternError(f"{loss}. Add --tokens for the token mask, or --lossy.")
    mask = exports.mask(pattern, "tokens" if arguments.tokens else "blocks")
    if extension in (".csv", ".txt"):
        return exports.as_text(mask, "," if extension == ".csv" else " ")
    return exports.as_npy(mask) if extension == ".npy" else exports.as_csr(mask)


def convert(arguments: Namespace) -> int:
    target: Path = arguments.output
    extension = target.suffix.lower()
    if extension not in EXTENSIONS:
        raise PatternError(f"{target} must end in one of {', '.join(EXTENSIONS)}.")
    reading = reading_of(arguments)
    chooses = arguments.layer is not None or arguments.head is not None
    if reading.is_single or chooses:
        data = _contents(chosen_pattern(arguments, reading), extension, arguments)
    elif extension == ".json":
        data = reading.stack.to_json().encode()
    elif arguments.lossy:
        data = _contents(reading.pattern(0, 0), extension, arguments)
    else:
        raise PatternError(
            f"The layers or heads differ, and {extension} holds one pattern. Write .json, choose one "
            "with --head or --layer, or add --lossy for the first."
        )
    try:
        target.write_bytes(data)
    except OSError as error:
        raise PatternError(f"{target}: cannot be written ({error.strerror}).") from None
    return 0
