"""The command line's flags."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from pathlib import Path

from bsviz.analysis.cost.model_cost import ELEMENT_BYTES, EXAMPLE_HEAD_SIZE
from bsviz.bench.records import DTYPE_BYTES
from bsviz.bench.suite.cases import EXPERIMENT_TITLES
from bsviz.cli import commands, output, prediction
from bsviz.cli.convert import EXTENSIONS, convert
from bsviz.cli.cost import cost
from bsviz.cli.doctor import doctor, version_of
from bsviz.cli.lab import add_lab_commands
from bsviz.cli.quality import quality
from bsviz.cli.serve import DEFAULT_HOST, serve
from bsviz.cli.source import BENCH_PRESET
from bsviz.cli.teaching import add_teaching_commands, grade
from bsviz.compute.execution import BACKENDS
from bsviz.quality.records import DEFAULT_MODELS

_DTYPE_SPELLINGS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp8": "float8"}


def _dtype(name: str) -> str:
    return _DTYPE_SPELLINGS.get(name, name)


def _add_file(command: ArgumentParser, default: str | None = None) -> None:
    command.add_argument(
        "file",
        metavar="FILE",
        nargs="?" if default else None,
        help="a pattern file, a model's config.json or folder, or a preset's name"
        + (f" (default: {default})" if default else ""),
    )
    command.add_argument("--seq-len", type=int, metavar="N", help="sequence length in tokens")
    command.add_argument("--block-size", type=int, metavar="N", help="tokens per block")
    command.add_argument("--causal", action=BooleanOptionalAction, help="mask future tokens")
    command.add_argument(
        "--unit", choices=["blocks", "tokens"], help="what each entry of a mask file stands for"
    )


def _add_pattern(
    command: ArgumentParser, default: str | None = None, heads: str = "16 on a GPU, else 2"
) -> None:
    _add_file(command, default)
    command.add_argument(
        "--heads", type=int, metavar="N", help=f"number of heads (default: {heads})"
    )
    command.add_argument("--layer", type=int, metavar="N", help="which layer of a stack to use")
    command.add_argument("--head", type=int, metavar="N", help="which head of a stack to use")


def _add_cost(command: ArgumentParser) -> None:
    _add_file(command)
    command.add_argument("--against", metavar="FILE", help="a second model, at the same length")
    command.add_argument(
        "--dtype",
        type=_dtype,
        choices=list(ELEMENT_BYTES),
        default="bfloat16",
        help="of the cache (default: %(default)s)",
    )
    sizes = command.add_argument_group("sizes, for a file that is not a model's")
    for flag, default in {
        "--layers": "as many as the file lists",
        "--heads": "as many as the file lists",
        "--kv-heads": "one for each head",
        "--head-size": EXAMPLE_HEAD_SIZE,
    }.items():
        sizes.add_argument(flag, type=int, metavar="N", help=f"default: {default}")


def _add_workload(
    command: ArgumentParser, backward_help: str, dtype: str = "bfloat16 on a GPU, else float32"
) -> None:
    command.add_argument("--batch", type=int, metavar="N", help="batch size (default: 1)")
    command.add_argument(
        "--head-size", type=int, metavar="N", help="features per head (default: 64)"
    )
    command.add_argument(
        "--dtype",
        type=_dtype,
        choices=list(DTYPE_BYTES),
        help=f"default: {dtype}",
    )
    command.add_argument("--backend", choices=BACKENDS, help="default: auto")
    command.add_argument("--backward", action=BooleanOptionalAction, help=backward_help)


def _add_hosting_flags(command: ArgumentParser, default: str | None) -> None:
    command.add_argument(
        "--models",
        default=default,
        metavar="A,B",
        help=f"the language models that visitors may load (default: {','.join(DEFAULT_MODELS)})",
    )
    command.add_argument(
        "--lessons",
        type=Path,
        default=default,
        metavar="DIR",
        help="a folder of your own lessons and challenges",
    )


def check_server_flags(arguments: Namespace) -> None:
    """Warns if a server flag is given with a command that does not use it."""
    for name, commands_that_use_it in (
        ("port", (serve,)),
        ("host", (serve,)),
        ("models", (serve, doctor)),
        ("lessons", (serve, doctor, grade)),
        ("hide_solutions", (serve,)),
    ):
        if getattr(arguments, name) is not None and arguments.run not in commands_that_use_it:
            output.warn(f"{arguments.run.__name__} does not use --{name.replace('_', '-')}.")


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="bsviz",
        description="Block-sparse attention. With no command, serves the app.",
        allow_abbrev=False,
    )
    top.add_argument(
        "--version", action="version", version=f"bsviz {version_of('bsviz') or '(not installed)'}"
    )
    top.add_argument("--port", type=int, metavar="N", help="default: 8501, or the next free one")
    top.add_argument("--host", metavar="H", help=f"default: {DEFAULT_HOST}")
    _add_hosting_flags(top, None)
    top.add_argument(
        "--hide-solutions", action="store_true", default=None, help="offer no challenge's solution"
    )
    top.set_defaults(run=serve)
    subcommands = top.add_subparsers(title="commands", metavar="COMMAND")

    def add(run: Callable[[Namespace], int], summary: str) -> ArgumentParser:
        command = subcommands.add_parser(
            run.__name__, help=summary, description=summary, allow_abbrev=False
        )
        command.set_defaults(run=run)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        return command

    _add_pattern(add(commands.stats, "count a pattern's work and reach"))
    _add_cost(add(cost, "count a model's KV cache, prefill operations and bytes read in decoding"))
    verify = add(commands.verify, "check output and gradients against a float64 reference")
    _add_pattern(verify)
    _add_workload(verify, "check the gradients too (default: yes)")
    bench = add(commands.bench, "time a pattern against dense attention")
    _add_pattern(bench, default=BENCH_PRESET)
    _add_workload(bench, "time forward and backward together (default: no)")
    bench.add_argument("--suite", action="store_true", help="run the fixed suite; needs a GPU")
    bench.add_argument(
        "--loops",
        action="store_true",
        help="time decoding, blocks chosen at run time, and host time; needs a GPU",
    )
    bench.add_argument(
        "--sweep",
        action="append",
        default=[],
        choices=list(EXPERIMENT_TITLES),
        help="run this experiment; may be repeated",
    )
    bench.add_argument(
        "--flex",
        action=BooleanOptionalAction,
        help="time FlexAttention too (default: in the suite and loops, not in sweeps)",
    )
    bench.add_argument(
        "--record", type=Path, metavar="PATH", help="add the results to this recording"
    )
    predict = add(prediction.predict, "predict the forward pass's time on a GPU; needs no GPU")
    _add_pattern(predict, heads="16")
    _add_workload(predict, "refused: only the forward pass is calibrated", dtype="bfloat16")
    prediction.add_card_flag(predict)
    prediction.add_calibration_flags(
        add(prediction.calibrate, "time seeded patterns on this GPU, and fit the model of predict")
    )
    quality_command = add(
        quality, "measure what a causal pattern does to a pretrained language model"
    )
    _add_pattern(quality_command)
    quality_command.add_argument(
        "--model",
        default=DEFAULT_MODELS[0],
        metavar="NAME",
        help="a Hugging Face model name or a folder (default: %(default)s)",
    )
    quality_command.add_argument(
        "--text",
        type=Path,
        metavar="PATH",
        help="a text file to evaluate on (default: a sample of over 1,024 tokens)",
    )
    # Any default here would replace a value that was given before the command.
    _add_hosting_flags(
        add(doctor, "check the back ends, the models and your own lessons"), SUPPRESS
    )
    convert_command = subcommands.add_parser(
        "convert", help="convert a pattern to another format", allow_abbrev=False
    )
    convert_command.set_defaults(run=convert)
    _add_pattern(convert_command)
    convert_command.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help=", ".join(EXTENSIONS)
    )
    convert_command.add_argument("--tokens", action="store_true", help="write the token mask")
    convert_command.add_argument("--flex", action="store_true", help="write .py for FlexAttention")
    convert_command.add_argument(
        "--slide",
        action="store_true",
        help="write a large .png with a title, axes and a legend, as .svg and .pdf always have",
    )
    convert_command.add_argument(
        "--lossy", action="store_true", help="allow a format that cannot hold the pattern exactly"
    )
    subcommands.add_parser("schema", help="print the spec's JSON Schema").set_defaults(
        run=commands.schema
    )
    add_lab_commands(subcommands)
    add_teaching_commands(subcommands)
    return top
