"""`bsviz predict` and `bsviz calibrate`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict, fields, replace
from pathlib import Path

from bsviz import wording
from bsviz.bench import summaries as bench_summaries
from bsviz.bench.records import Workload
from bsviz.cli import output
from bsviz.cli.source import chosen_pattern, given
from bsviz.errors import PatternError
from bsviz.prediction import cards, summaries
from bsviz.prediction.model import TERMS
from bsviz.prediction.predict import predict as predict_time
from bsviz.prediction.records import Calibration, NoPrediction


def add_card_flag(command: ArgumentParser) -> None:
    command.add_argument(
        "--card",
        metavar="CARD",
        help=f"{', '.join(cards.SHIPPED)}, or a file from `bsviz calibrate` "
        f"(default: ${cards.OWN_CARD_VARIABLE}, or else h200)",
    )


def add_calibration_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="the JSON file to write"
    )
    command.add_argument(
        "--refit", metavar="CARD", help="fit the measurements of this calibration; needs no GPU"
    )


def predict(arguments: Namespace) -> int:
    pattern = chosen_pattern(arguments)
    flags = (field.name for field in fields(Workload) if field.name in arguments)
    workload = replace(Workload(), **given(arguments, *flags))
    found = predict_time(pattern, workload, arguments.card or cards.default())
    if isinstance(found, NoPrediction):
        raise PatternError(f"No prediction. {found.reason}")
    if arguments.json:
        identity = {
            name: getattr(pattern, name) for name in ("name", "seq_len", "block_size", "causal")
        }
        record = asdict(found)
        sizes = record.pop("workload") | record.pop("execution")
        times = {"predicted_ms": found.predicted_ms, "speedup": found.speedup}
        output.print_json(identity | sizes | times | record)
        return 0
    print(f"{output.printable(pattern.name) or 'Pattern'}: {bench_summaries.pattern_size(pattern)}")
    print(output.printable(f"Predicted, not measured: {summaries.setting(found)}"), end="\n\n")
    times = {TERMS[term]: ms for term, ms in found.terms_ms.items()}
    times |= {"Predicted time": found.predicted_ms, "Predicted dense time": found.dense_ms}
    output.print_table(
        [{"Term": name, "Time": wording.device_time(ms)} for name, ms in times.items()]
    )
    print(f"\nPredicted speedup over dense: {wording.ratio(found.speedup)}")
    for title, sentence in summaries.warnings(found).items():
        print(f"{title}. {sentence}")
    print(summaries.caveats(found))
    return 0


def _print_constants(calibration: Calibration) -> None:
    measured = calibration.measurements
    print(output.printable(str(measured.stamp)), end="\n\n")
    output.print_table(
        [
            {"tile side": str(kernel.tile_side), "head size": str(kernel.head_size)}
            | {name: f"{value:.3g}" for name, value in asdict(constants).items()}
            for kernel, constants in zip(measured.kernels, calibration.constants, strict=True)
        ]
    )
    print(f"\n{summaries.accuracy(calibration.accuracy, calibration.dense_accuracy)}")
    if calibration.packed_accuracy:
        print(summaries.packed_accuracy(calibration.packed_accuracy))


def calibrate(arguments: Namespace) -> int:
    from bsviz.prediction.fitting import fit

    path: Path = arguments.output
    if path.is_dir() or not path.parent.is_dir():
        raise PatternError(f"{path} cannot be written; name a file in a folder that exists.")
    if arguments.refit:
        measurements = cards.load(arguments.refit).measurements
    else:
        from bsviz.bench.calibration.measuring import measure

        measurements = measure(report=output.report)
    calibration = fit(measurements)
    cards.write(path, calibration)
    if arguments.json:
        record = asdict(calibration)
        output.print_json({"card": record.pop("measurements")["stamp"]["device"]} | record)
    else:
        _print_constants(calibration)
    return 0
