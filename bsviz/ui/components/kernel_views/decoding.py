"""One decoding step: a single new token against the cache of all earlier ones."""

from dataclasses import replace

import streamlit as st

from bsviz import wording
from bsviz.bench import summaries, traffic
from bsviz.bench.kernel_records import DecodingStep
from bsviz.bench.records import BACKEND_TITLES, DISTURBED, Machine
from bsviz.charts import roofline, runs
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.prediction import cards
from bsviz.ui import widgets
from bsviz.ui.components import prediction
from bsviz.ui.components.kernel_views import common, recorded_decoding
from bsviz.ui.state import button_jobs, settings

_COUNTED = "The operations are those on allowed pairs, and the bytes are their keys and values."


def _metrics(step: DecodingStep) -> None:
    sparse, dense = step.sparse, step.dense
    time, speedup, ideal, read = st.columns(4)
    with time:
        common.time_metric(sparse.median_ms if sparse else None, step.on_gpu)
    gain = wording.ratio(dense.median_ms / sparse.median_ms) if sparse and dense else "–"
    speedup.metric(
        "Speedup over dense",
        "disturbed" if step.disturbed else gain,
        help="The time of PyTorch's fastest dense attention (SDPA) on the same cache, divided by "
        "the kernel's time. Below 1, dense attention wins.",
        border=True,
    )
    ideal.metric(
        "Ideal speedup",
        wording.ratio(step.dense_keys / step.allowed_keys) if step.allowed_keys else "–",
        help="The keys so far divided by the allowed keys. This would be the speedup if time "
        "depended only on the bytes read.",
        border=True,
    )
    read.metric(
        "Bytes read",
        wording.byte_size(step.read_keys * step.bytes_per_key),
        help="The keys and values that this step reads from the cache, over all samples and heads.",
        border=True,
    )


def _times(step: DecodingStep) -> None:
    sparse, dense = step.sparse, step.dense
    if step.disturbed:
        st.info(DISTURBED, icon=":material/timer_off:")
    elif sparse and dense:
        if max(sparse.low_ms, dense.low_ms) <= min(sparse.high_ms, dense.high_ms):
            st.markdown("**Too close to call:** the spreads of the two times overlap.")
        elif dense.median_ms < sparse.median_ms:
            loss = wording.ratio(sparse.median_ms / dense.median_ms)
            st.markdown(f"**Dense attention is faster here,** by {loss}.")
        elif dense.low_ms * step.allowed_keys > sparse.high_ms * step.dense_keys:
            st.markdown(summaries.ABOVE_IDEAL_VERDICT)
    else:
        missing = "Dense SDPA was not timed" if sparse else "Nothing was timed"
        is_interpreted = step.workload.backend == "interpreter" and step.error.within_tolerance
        advice = common.ADVICE_FOR_TIMES if is_interpreted else ""
        st.info(widgets.plain(f"{missing}: {step.not_timed}.{advice}"), icon=":material/timer_off:")
    if sparse and dense:
        cache = (
            "In a model, the other layers push these keys out of the GPU's L2 cache between two "
            "steps. So every timed call follows a read of other memory, whose time is subtracted."
            if step.on_gpu
            else "The call is repeated on the same keys, so the processor may find them in its own "
            "fast memory."
        )
        dense_time = wording.milliseconds(dense.median_ms)
        st.caption(f"Dense attention ({dense.name}) took {dense_time}. {cache}")


def _counts(step: DecodingStep) -> None:
    runs_kernel = step.workload.backend != "torch"
    pairs, memory = st.columns(2, gap="large")
    with pairs:
        counts = step.dense_keys, step.allowed_keys, step.executed_pairs
        labels = "Dense", "Allowed", "Executed, with unused rows" if runs_kernel else "Executed"
        widgets.plot(runs.pair_bars(dict(zip(labels, counts, strict=True))), "pairs")
        st.caption(
            "The kernel counted its **executed** pairs itself. Its tiles have at least 16 rows, but "
            "a new token needs only one row for each query head that shares the keys. The other "
            "rows are multiplied too, so Executed can be the longest bar. They cost little time, "
            "because the kernel waits for memory."
            if runs_kernel
            else "This back end multiplies the one query with whole tiles of keys."
        )
    with memory:
        keys = {"Dense": step.dense_keys, "Allowed": step.allowed_keys, "Read": step.read_keys}
        sizes = {label: count * step.bytes_per_key for label, count in keys.items()}
        widgets.plot(runs.byte_bars(sizes), "bytes")
        st.caption(
            "In prefill, a key that has been read serves a whole tile of queries. Here it serves one "
            "token, so the time depends on the **bytes** that are read. With few bytes, most of the "
            "time goes to starting the call, and the speedup stays far from the ideal. "
            + (
                "For each key head, the kernel reads only the keys that the query may attend."
                if runs_kernel
                else "This back end gathers whole tiles."
            )
        )


def _roofline(step: DecodingStep) -> None:
    def dot(keys: int, ms: float) -> roofline.Dot:
        return roofline.Dot(traffic.operations(keys, step.workload), keys * step.bytes_per_key, ms)

    st.subheader("What limits it on a GPU?", anchor=False)
    if step.on_gpu and step.sparse:
        dots = {"This pattern": dot(step.allowed_keys, step.sparse.median_ms)}
        if step.dense:
            dots["Dense"] = dot(step.dense_keys, step.dense.median_ms)
        common.measured_roofline(dots, step.workload.dtype, step.device, _COUNTED)
        return
    card = prediction.chosen_card()
    bandwidth = cards.load(card).measurements.ceilings.gigabytes_a_second
    least_ms = step.allowed_keys * step.bytes_per_key / bandwidth / 1e6
    note = (
        f"The dot is a **best case, not a measurement**: reading these bytes at the memory ceiling "
        f"takes {wording.milliseconds(least_ms)}, and a real step also has to be launched. {_COUNTED}"
    )
    common.recorded_roofline({"This pattern": dot(step.allowed_keys, least_ms)}, card, note)


def _result(pattern: Pattern, step: DecodingStep) -> None:
    title = BACKEND_TITLES[step.workload.backend]
    where = f"{title}, decoding position {step.position:,}: {step.device}"
    common.run_heading(where, pattern, step.workload, step.error.within_tolerance)
    st.subheader("How fast is it?", anchor=False)
    _metrics(step)
    if step.allowed_keys == step.dense_keys:
        st.markdown(
            "**This token attends every key so far,** so the pattern saves nothing at this position."
        )
    elif not step.allowed_keys:
        st.markdown("**This token attends no key,** so the kernel only writes zeros.")
    _times(step)
    _counts(step)
    common.output_error(step.error, step.workload.dtype, "Every head of every sample was checked.")
    if step.allowed_keys:
        _roofline(step)


def show(pattern: Pattern, machine: Machine) -> None:
    last = pattern.seq_len - 1
    with common.settings_row():
        position = settings.number("Position", "decoding_position", last, 0, last, width=140)
        workload = button_jobs.workload(machine, choose_backward=False)
        divisors = [n for n in range(workload.heads, 0, -1) if workload.heads % n == 0]
        key_heads = settings.select(
            "Key heads",
            "decoding_key_heads",
            divisors,
            help="Several query heads can share one head of keys and values, which is then read "
            "once for all of them.",
            width=110,
        )
        workload = replace(workload, key_heads=key_heads)
        run = button_jobs.run("decoding", torch_jobs.decoding_step, pattern, workload, position)
        common.run_button(run)
    button_jobs.machine_note(machine)
    if not pattern.causal:
        st.caption(
            "Your pattern is bidirectional, but a decoder has no later tokens yet. So the step uses "
            "only the allowed keys up to its own position."
        )
    if found := run.latest():
        _result(found.source, found.result)
    else:
        st.info(
            "*Prefill* computes all tokens of a prompt at once. *Decoding* then adds one token at a "
            "time: its query attends the keys and values of the tokens so far, which are kept in the "
            "*KV cache*. Press **Run** to compute the token at this position, check it against a "
            "float64 reference, and count the bytes that it reads.",
            icon=":material/bolt:",
        )
    has_gpu_kernel = machine.backends["triton"] is None
    if not has_gpu_kernel:
        recorded_decoding.show()
