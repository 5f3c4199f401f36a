import json
from dataclasses import astuple, replace

import numpy as np
import pytest

import bsviz
from bsviz.bench.calibration import cases
from bsviz.bench.records import Workload
from bsviz.cli import main
from bsviz.pattern.pattern import layout_of
from bsviz.prediction import cards, fitting, summaries
from bsviz.prediction.demand import Demand, demand
from bsviz.prediction.model import Constants, terms_us
from bsviz.prediction.predict import most_tiles, predict, refusal
from bsviz.prediction.records import NoPrediction
from bsviz_kernels import tuning
from bsviz_kernels.plan import Plan
from bsviz_kernels.tiles import retile
from specs import make, window

every_card = pytest.mark.parametrize("card", cards.SHIPPED)
H200 = cards.load("h200").measurements


@every_card
def test_the_stated_error_is_that_of_today_s_model_on_patterns_that_were_not_fitted(card):
    calibration = cards.load(card)
    samples = calibration.measurements.sparse
    fitted = [(s.case.spec, s.case.head_size) for s in samples if not s.case.held_out]
    held_out = [sample for sample in samples if sample.case.held_out]
    assert not any((s.case.spec, s.case.head_size) in fitted for s in held_out)
    found = fitting.accuracy(
        [
            abs(predict(s.case.pattern, s.case.workload, card).predicted_ms / s.ms - 1)
            for s in held_out
        ]
    )
    assert astuple(found) == pytest.approx(astuple(calibration.accuracy))
    assert found.cases >= 100
    assert found.median <= 0.07
    assert found.percentile_90 <= 0.2


@every_card
def test_the_calibrated_kernels_are_the_ones_that_run_today(card):
    measured = cards.load(card).measurements
    assert [(k.tile_side, k.head_size) for k in measured.kernels] == list(cases.SHAPES)
    for kernel in measured.kernels:
        today = tuning.choose(measured.card, 2, kernel.head_size, kernel.tile_side).forward
        assert kernel.config == today, "The tuning has changed. Run `bsviz calibrate` again."


def test_held_out_times_change_the_error_but_not_the_constants():
    def fit(factor):
        def few(samples):
            own = [s for s in samples if s.case.head_size == 128 and s.case.spec["seq_len"] <= 4096]
            return [replace(s, ms=s.ms * factor) if s.case.held_out else s for s in own]

        samples = {name: few(getattr(H200, name)) for name in ("sparse", "dense", "packed")}
        return fitting.fit(replace(H200, kernels=H200.kernels[-1:], **samples))

    true, doubled = fit(1), fit(2)
    assert (true.constants, true.dense_constants) == (doubled.constants, doubled.dense_constants)
    assert true.packed_constants == doubled.packed_constants
    assert true.accuracy.median < 0.1 < 0.4 < doubled.accuracy.median


def test_the_terms_of_a_small_launch():
    # Two multiprocessors of two workers. A worker alone is 1.5 times as fast as one of two.
    by_worker = np.array([[[10, 4, 1], [2, 0, 1]], [[2, 0, 1], [0, 0, 0]]], float)
    constants = Constants(5, 1, 0.5, 2, 4 / 3, merge_launch_us=3, merge_gigabytes_a_second=100)
    terms = terms_us(Demand(by_worker, 0, tensor_bytes=0, merge_bytes=200_000), constants, H200)
    # On the first, both workers run until one has done its 4. The other has 10 of its 14 left.
    busiest = 2 * 4 + 10 * 4 / 3
    expected = [5, 14 / 2, 4 * 0.5 / 2, 3 * 2 / 2, busiest - 11, 0, 3 + 2]
    assert list(terms.values()) == pytest.approx(expected)


def test_no_prediction_is_faster_than_the_card_s_memory():
    workload = Workload(batch=8, heads=64, head_size=128)
    found = predict(make(65_536, 32, window(0)), workload, "h200")
    least_ms = 4 * workload.tensor_bytes(65_536) / H200.ceilings.gigabytes_a_second / 1e6
    assert least_ms < found.predicted_ms < 2 * least_ms
    assert found.extrapolated


def test_the_demand_is_that_of_the_kernel_s_schedule():
    pattern, configs = (
        bsviz.preset("bigbird", 4000, causal=True),
        tuning.choose(H200.card, 2, 64, 64),
    )
    real = Plan([layout_of(pattern).tiles()] * 8, 2, 2, H200.card, configs).schedule("forward")
    asked = demand(pattern, Workload(2, 8, key_heads=2), H200.card, configs.forward)
    assert asked.by_worker[..., 2].ravel().tolist() == np.diff(real.worker_starts).tolist()
    assert asked.by_worker[..., 0].sum() * 64**2 == real.executed_pairs == 16 * asked.executed_pairs
    assert asked.tensor_bytes == 2 * 4000 * (2 * 8 + 2 * 2) * 64 * 2


@pytest.mark.parametrize("block_size", [24, 32, 48, 100, 128, 512])
def test_the_bound_on_tiles_holds(block_size):
    pattern = make(4000, block_size, {"type": "random", "per_row": 1})
    for kernel in (k for k in H200.kernels if k.tile_side == tuning.tile_side(block_size)):
        tiles = retile(layout_of(pattern).tiles(), kernel.config.tile_m, kernel.config.tile_n)
        assert len(tiles.rows) <= most_tiles(pattern, bsviz.work(pattern).active_blocks)


def test_dense_attention_may_skip_the_pairs_between_documents():
    whole = make(32_768, 64, window(1))
    dense = [
        predict(whole.replace(documents=d), Workload(), "h200").dense_ms for d in (None, [4096] * 8)
    ]
    assert dense[0] / dense[1] == pytest.approx(8, rel=0.1)


@pytest.mark.parametrize(
    ("block_size", "changes", "cause"),
    [
        (64, {"head_size": 96}, "not 96"),
        (64, {"dtype": "float32"}, "not float32"),
        (64, {"backward": True}, "forward pass"),
        (64, {"backend": "torch"}, "torch back end"),
    ],
)
def test_outside_the_calibrated_shapes_there_is_no_number(block_size, changes, cause, capsys):
    found = predict(make(1024, block_size, window(1)), Workload(**changes), "h200")
    assert isinstance(found, NoPrediction)
    assert cause in found.reason
    flags = [f"--{k.replace('_', '-')}" + f"={v}" * (v is not True) for k, v in changes.items()]
    assert main(["predict", "bigbird", f"--block-size={block_size}", "--json", *flags]) == 2
    assert capsys.readouterr() == ("", f"bsviz: No prediction. {found.reason}\n")


def test_a_calibration_without_a_tile_side_or_a_sample_s_side_still_opens(tmp_path):
    stored = json.loads(cards.SHIPPED["h200"].read_text())
    measured = stored["measurements"]
    del stored["constants"][:2], measured["kernels"][:2]
    for sample in measured["sparse"] + measured["dense"]:
        del sample["tile_side"]
    (path := tmp_path / "card.json").write_text(json.dumps(stored))
    assert "tiles of 16" in predict(make(1024, 16, window(1)), Workload(), str(path)).reason
    wide = make(16_384, 16, window(2047, "tokens"))
    assert predict(wide, Workload(), str(path)) == predict(wide, Workload(), "h200")


def test_the_prediction_is_for_the_tiles_that_the_kernel_chooses():
    narrow, wide = (
        predict(make(16_384, size, window(keys, "tokens"), causal=True), Workload(), "h200")
        for size, keys in ((128, 63), (16, 4095))
    )
    assert (narrow.execution.tile, wide.execution.tile) == ((64, 64), (128, 128))


def test_tensors_that_do_not_fit_on_the_card_get_no_number():
    # Each sample takes 4 tensors × 64 heads × 65,536 tokens × 256 bytes, which is 4 GiB.
    pattern = make(65_536, 128, window(0))
    assert refusal(pattern, Workload(34, 64, 128), "h200") is None
    assert "take 140.0 GiB" in predict(pattern, Workload(35, 64, 128), "h200").reason


def test_a_kernel_that_packs_shared_heads_is_not_taken_for_the_calibrated_one():
    found = predict(make(1024, 32, window(1)), Workload(key_heads=4), "h200")
    assert "shared key heads" in found.reason
    assert predict(make(1024, 64, window(1)), Workload(key_heads=4), "h200").predicted_ms > 0


def test_the_command_takes_the_gpu_s_defaults_and_another_card(tmp_path, capsys, monkeypatch):
    def printed(*flags):
        assert main(["predict", "bigbird", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    usual = printed()
    assert (usual["card"], usual["heads"], usual["dtype"]) == ("NVIDIA H200", 16, "bfloat16")
    assert usual["predicted_ms"] == pytest.approx(sum(usual["terms_ms"].values()))
    assert usual["predicted_ms"] < printed("--batch", "2")["predicted_ms"] < usual["dense_ms"]
    calibration = cards.load("h200")
    slower = [replace(each, launch_us=each.launch_us + 1000) for each in calibration.constants]
    cards.write(path := tmp_path / "own.json", replace(calibration, constants=slower))
    assert printed("--card", str(path))["predicted_ms"] == pytest.approx(usual["predicted_ms"] + 1)
    monkeypatch.setenv("BSVIZ_CARD", str(path))
    assert printed() == printed("--card", str(path)) != printed("--card", "h200") == usual


@pytest.mark.parametrize(
    ("pattern", "titles"),
    [
        (make(4096, 64, window(1)), set()),
        (make(4096, 64), {"Empty pattern"}),
        (make(4096, 64, {"type": "dense"}), {"Too close to call"}),
        (make(65_536, 128, window(0)), {"Extrapolated"}),
    ],
)
def test_the_command_says_when_to_doubt_a_speedup(pattern, titles, tmp_path, capsys):
    (path := tmp_path / "pattern.json").write_text(json.dumps(pattern.to_dict()))
    assert main(["predict", str(path)]) == 0
    printed = capsys.readouterr().out
    every = ("Empty pattern", "Too close to call", "Extrapolated")
    assert {title for title in every if title in printed} == titles
    assert "time in Python. That time is not included" in printed


def test_a_wrong_card_is_refused(tmp_path, capsys):
    record = json.loads(cards.SHIPPED["h200"].read_text())
    (tmp_path / "short.json").write_text(json.dumps(record | {"constants": []}))
    record["constants"][0]["tile_us"] = -1
    (tmp_path / "negative.json").write_text(json.dumps(record))
    for name in ("short.json", "negative.json", "missing.json", ""):
        assert main(["predict", "bigbird", "--card", str(tmp_path / name)]) == 2
        assert name in capsys.readouterr().err
    del record["constants"]
    (tmp_path / "cut.json").write_text(json.dumps(record))
    assert main(["predict", "bigbird", "--card", str(tmp_path / "cut.json")]) == 2
    assert "constants: Field required" in capsys.readouterr().err


@every_card
def test_the_dense_cases_come_from_the_seed(card):
    recorded = [sample.case for sample in cards.load(card).measurements.dense]
    assert sorted(cases.dense_cases(0), key=repr) == sorted(recorded, key=repr)
    recorded = [sample.case for sample in cards.load(card).measurements.packed]
    assert list(cases.dense_cases(0, packed=True)) == recorded


def test_many_short_documents_are_compared_with_the_kernel_for_packed_documents(tmp_path):
    stored = json.loads(cards.SHIPPED["h200"].read_text())
    del stored["packed_constants"], stored["packed_accuracy"], stored["measurements"]["packed"]
    (path := tmp_path / "only-sdpa.json").write_text(json.dumps(stored))
    many, two = (
        make(16_384, 64, window(1), documents=lengths) for lengths in ([100, 156] * 64, [8192] * 2)
    )
    found, only_sdpa = (predict(many, Workload(), card) for card in ("h200", str(path)))
    assert found.dense_ms < only_sdpa.dense_ms / 2
    assert found.dense_accuracy == cards.load("h200").packed_accuracy != only_sdpa.dense_accuracy
    assert "May be too high" in summaries.warnings(only_sdpa).keys() - summaries.warnings(found)
    assert predict(two, Workload(), "h200").dense_ms == predict(two, Workload(), str(path)).dense_ms
    assert not predict(two.replace(documents=None), Workload(), str(path)).lacks_varlen
