"""The jobs that need torch.

A job is a module-level function with a `report` argument, and pages pass the function itself. The
web server must not import torch, so each job here imports its code only when a worker runs it.
"""

from bsviz.bench.kernel_records import DecodingStep, SimpleRun
from bsviz.bench.records import Benchmark, Machine, VerifyAndTimeResult, Workload
from bsviz.bench.suite.records import Breakdown, Ceilings, Sweep
from bsviz.pattern import Pattern, Stack
from bsviz.progress import Report, silent
from bsviz.quality.records import Quality, Training
from bsviz.quality.selection import Budget, ChoiceCost
from bsviz.quality.writing_records import Writing
from bsviz.replay.measured import MeasuredTimeline


def describe_machine(report: Report = silent) -> Machine:
    from bsviz.bench import machine

    return machine.describe_machine(report)


def benchmark(pattern: Pattern, workload: Workload, report: Report = silent) -> Benchmark:
    from bsviz.bench import benchmark

    return benchmark.benchmark(pattern, workload, report)


def verify_and_time(
    pattern: Pattern, workload: Workload, report: Report = silent
) -> VerifyAndTimeResult:
    from bsviz.bench import verify_and_time

    return verify_and_time.run_verify_and_time(pattern, workload, report)


def decoding_step(
    pattern: Pattern, workload: Workload, position: int, report: Report = silent
) -> DecodingStep:
    from bsviz.bench import decoding_step

    return decoding_step.run_decoding_step(pattern, workload, position, report)


def simple_kernel(pattern: Pattern, workload: Workload, report: Report = silent) -> SimpleRun:
    from bsviz.bench import simple_run

    return simple_run.run_simple(pattern, workload, report)


def measure_timeline(
    pattern: Pattern, heads: int, head_size: int, report: Report = silent
) -> MeasuredTimeline:
    from bsviz.bench import stamped_run

    return stamped_run.measure_timeline(pattern, heads, head_size, report)


def ceilings(dtype: str, report: Report = silent) -> Ceilings:
    from bsviz.bench.suite import measuring

    report(0, "Measuring the card's peak arithmetic and memory bandwidth")
    return measuring.ceilings(dtype)


def run_experiment(
    pattern: Pattern, name: str, workload: Workload, with_flex: bool, report: Report = silent
) -> Breakdown | Sweep:
    from bsviz.bench.suite import experiments

    return experiments.run_experiment(pattern, name, workload, with_flex, report)


def train(pattern: Pattern, task: str, layers: int, seed: int, report: Report = silent) -> Training:
    from bsviz.quality import training

    return training.train(pattern, task, layers, seed, report)


def measure_choice_cost(budget: Budget, report: Report = silent) -> ChoiceCost:
    from bsviz.quality import top_k

    return top_k.measure_cost(budget, report)


def measure_quality(
    source: Pattern | Stack, model: str, text: str, report: Report = silent
) -> Quality:
    from bsviz.quality import language

    return language.measure_what_fits(source, model, text, report)


def write_text(
    source: Pattern | Stack, model: str, text: str, new_tokens: int, report: Report = silent
) -> Writing:
    from bsviz.quality import writing

    return writing.write_text(source, model, text, new_tokens, report)
