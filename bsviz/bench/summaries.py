"""Turns result records into sentences and table rows, for both the command line and the app."""

from bsviz import wording
from bsviz.analysis.work.counts import Work
from bsviz.bench.records import (
    BACKEND_TITLES,
    DISTURBED,
    TOLERANCES,
    Benchmark,
    Difference,
    Timing,
    Verification,
    Workload,
)
from bsviz.compute.execution import Execution
from bsviz.pattern import Pattern

TENSOR_TITLES = {"output": "Output", "dq": "dQ", "dk": "dK", "dv": "dV"}
ABOVE_IDEAL = "Above the ideal"
WHY_ABOVE_IDEAL = (
    "Skipping pairs explains only the ideal speedup. The rest comes from a dense baseline that is "
    "slower for each pair: it may use other tiles, or leave part of the device idle. If a pattern has "
    "packed documents, that baseline may also need several calls, or compute the pairs between "
    "documents."
)
ABOVE_IDEAL_VERDICT = f"**{ABOVE_IDEAL}.** {WHY_ABOVE_IDEAL}"
# Masked pairs are named as a cause if executed pairs / allowed pairs is at least this.
_NOTABLE_EXCESS = 1.25


def pattern_size(pattern: Pattern) -> str:
    direction = "causal" if pattern.causal else "bidirectional"
    return (
        f"{wording.counted(pattern.seq_len, 'token')}, blocks of {pattern.block_size}, {direction}"
    )


def where_it_ran(result: Verification | Benchmark) -> str:
    height, width = result.execution.tile
    title = BACKEND_TITLES[result.execution.backend]
    if result.execution.backend == "triton":
        title += " (Hopper path)" if result.execution.kernel == "hopper" else " (portable path)"
    return f"{title}, tiles of {height}×{width}: {result.device}{_threads(result)}"


def _threads(result: Verification | Benchmark) -> str:
    threads = result.sparse.threads if isinstance(result, Benchmark) and result.sparse else None
    return f", timed on {wording.counted(threads, 'thread')}" if threads else ""


def workload(chosen: Workload) -> str:
    dtype = chosen.dtype
    in_float32 = {"torch": ("bfloat16", "float16"), "interpreter": ("bfloat16",)}
    if dtype in in_float32.get(chosen.backend, ()):
        dtype += " (this back end computes it in float32)"
    passes = "forward and backward" if chosen.backward else "forward"
    heads = wording.counted(chosen.heads, "head")
    shared = f" on {wording.counted(chosen.heads // chosen.group, 'key head')}" * (chosen.group > 1)
    return f"Batch {chosen.batch}, {heads} of size {chosen.head_size}{shared}, {dtype}, {passes}"


def rows(result: Verification) -> str:
    if not result.sampled:
        return "Every row was checked."
    gradients = ", and only they pass gradients back" if result.workload.backward else ""
    return f"The input is long, so {result.checked_rows:,} sampled rows were checked{gradients}."


def error_rows(result: Verification) -> list[dict[str, str]]:
    return difference_rows(result.kernel_error, result.workload.dtype)


def difference_rows(errors: dict[str, Difference], dtype: str) -> list[dict[str, str]]:
    max_limit, rms_limit = TOLERANCES[dtype]
    return [
        {
            "Tensor": TENSOR_TITLES[name],
            "Largest error": "not finite"
            if error.max_abs is None
            else wording.error(error.max_abs),
            f"Relative (limit {max_limit:g})": wording.error(error.max_relative),
            f"Relative RMS (limit {rms_limit:g})": wording.error(error.rms_relative),
            "Verdict": "pass" if error.within_tolerance else "FAIL",
        }
        for name, error in errors.items()
    ]


def operator_change(result: Verification) -> str:
    size = wording.percent(result.operator_change.rms_relative or 0)
    return f"on random inputs the output differs from the dense output by {size} (relative RMS)."


def timings(result: Benchmark) -> dict[str, Timing]:
    """The contenders that were timed, by label."""
    found = {"Sparse": result.sparse, "Dense": result.dense, "Masked": result.masked}
    return {f"{kind}: {timing.name}": timing for kind, timing in found.items() if timing}


def verdict(result: Benchmark) -> str | None:
    """Markdown if sparse attention ties, loses or beats the ideal, and was not disturbed."""
    if not (result.speedup and result.sparse and result.dense) or result.disturbed:
        return None
    if result.sparse.ties(result.dense):
        return "**Too close to call:** the spreads of the two times overlap."
    if result.speedup < 1:
        return f"**Dense attention is faster here,** by {wording.ratio(1 / result.speedup)}."
    if result.ideal_speedup and result.dense.low_ms > result.ideal_speedup * result.sparse.high_ms:
        return ABOVE_IDEAL_VERDICT
    return None


def below_ideal(result: Benchmark, counts: Work) -> str:
    """The known causes of a speedup below the ideal one, or "" if there is none to name."""
    speedup, ideal = result.speedup, result.ideal_speedup
    if not (speedup and ideal) or speedup >= ideal or result.disturbed:
        return ""
    executed, causes = result.execution.executed_pairs, []
    if (excess := executed / counts.allowed_pairs) >= _NOTABLE_EXCESS:
        causes.append(f"The tiles hold {wording.ratio(excess)} as many pairs as are allowed.")
        # A slow dense baseline can lift the speedup above this limit.
        if speedup <= (limit := counts.dense_pairs / executed):
            causes.append(f"That alone lowers the speedup to about {wording.ratio(limit)}.")
    if result.execution.backend == "torch":
        causes.append(
            "This back end spends time on copying each row's keys together, which PyTorch's dense "
            "attention (SDPA) does not need."
        )
    return " ".join(causes)


def speedups(result: Benchmark, missing: str) -> dict[str, str]:
    """The speedups by label. A ratio of disturbed times could mislead, so it is not shown."""
    values = {
        "Speedup over dense": result.speedup,
        "Speedup over masked": result.speedup_over_masked,
        "Ideal speedup": result.ideal_speedup,
    }
    texts = {label: wording.ratio(value) if value else missing for label, value in values.items()}
    if result.disturbed:
        texts |= {label: "disturbed" for label in list(values)[:2] if values[label]}
    return texts


def timing_rows(result: Benchmark) -> list[dict[str, str]]:
    return [
        {
            "Method": label,
            "Median": wording.milliseconds(timing.median_ms),
            "10th to 90th percentile": " to ".join(
                map(wording.milliseconds, (timing.low_ms, timing.high_ms))
            ),
            "Samples": str(timing.samples),
            "Call from Python": wording.milliseconds(timing.call_ms),
            "Peak memory": wording.byte_size(timing.peak_bytes),
        }
        for label, timing in timings(result).items()
    ]


def pairs(counts: Work, execution: Execution) -> dict[str, int]:
    return {
        "Dense": counts.dense_pairs,
        "Allowed": counts.allowed_pairs,
        "Executed": execution.executed_pairs,
    }


def set_up(result: Benchmark) -> str:
    schedule_time = wording.milliseconds(result.schedule_ms)
    text = f"Not included in the times: {schedule_time} for layout and schedule"
    if result.compile_ms is not None:
        text += f", {wording.milliseconds(result.compile_ms)} to compile or load the kernel"
    return text + "."


def _disturbance(timing: Timing) -> str:
    if timing.threads == 1:
        return DISTURBED
    return f"{DISTURBED} With OMP_NUM_THREADS=1, a run needs only one free core."


def gaps(result: Benchmark) -> list[str]:
    """A sentence for each thing that was not timed, and for a timing that was disturbed."""
    if result.sparse is None:
        return [f"Nothing was timed: {result.not_measured['sparse']}."]
    return ([_disturbance(result.sparse)] if result.disturbed else []) + [
        f"{kind.capitalize()} attention was not timed: {reason}."
        for kind, reason in result.not_measured.items()
    ]
