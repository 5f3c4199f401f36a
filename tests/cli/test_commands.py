import io
import json
import socket
import subprocess
import sys

import pytest
import torch

import bsviz
from bsviz.cli import main
from bsviz.compute import blockwise


@pytest.fixture
def run(capsys):
    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


def test_stats_of_a_file_with_overrides(run, tmp_path):
    path = tmp_path / "spec.json"
    path.write_text('{"block_size": 16, "rules": [{"type": "window", "radius": 0}]}')
    status, out, _ = run("stats", path, "--seq-len", 64, "--causal", "--json")
    expected = {"allowed_pairs": 544, "dense_pairs": 2080, "active_blocks": 4, "partial_blocks": 4}
    expected |= {"block_pairs": 1024, "empty_rows": 0, "diameter": None, "mean_hops": 1.0}
    expected |= {"unreachable_pairs": 1536, "hops_exact": True}
    assert status == 0
    assert json.loads(out).items() >= expected.items()


def test_a_file_wins_over_a_preset_and_its_name_cannot_steer_the_terminal(
    run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert "active blocks         4,096" in run("stats", "dense")[1]
    (tmp_path / "dense").write_text(bsviz.preset("diagonal").replace(name="\x1b[2J").to_json())
    out = run("stats", "dense")[1]
    assert "active blocks         64" in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stats", "nothing.json"], "neither a file nor a preset"),
        (["stats", "dense", "--block-size", "0"], "block_size must be at least 1"),
        (["verify", "dense", "--heads", "0"], "heads must be at least 1"),
        (["--port", "70000"], "--port must be"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_port_in_use_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = run("--port", taken.getsockname()[1])
    assert status == 2
    assert "cannot listen" in err


def test_a_missing_back_end_exits_with_3(run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, _, err = run("verify", "dense", "--backend", "triton")
    assert status == 3
    assert "needs an NVIDIA GPU" in err


def test_verify_runs_the_triton_kernel_when_it_can(run):
    status, out, _ = run("verify", "tridiagonal", "--seq-len", 100, "--json")
    result = json.loads(out)
    assert (status, result["ok"]) == (0, True)
    assert result["backend"] == ("triton" if torch.cuda.is_available() else "interpreter")
    assert list(result["kernel_error"]) == ["output", "dq", "dk", "dv"]


def test_a_mismatch_exits_with_1_and_json_without_nan(run, monkeypatch):
    monkeypatch.setattr(blockwise, "forward", lambda plan, options, q, k, v: (q * torch.nan, None))
    status, out, err = run("verify", "diagonal", "--seq-len", 64, "--backend", "torch", "--json")
    assert status == 1
    assert "NaN" not in out
    assert err == "bsviz: mismatch with the reference in output.\n"


def test_bench_names_its_back_end_and_its_baseline(run):
    status, out, _ = run("bench", "diagonal", "--seq-len", 256, "--backend", "torch")
    assert status == 0
    assert "Block-wise PyTorch, tiles of 64×64" in out
    assert "Dense: SDPA" in out
    assert "ideal speedup         4.00×" in out


def test_stats_of_a_stack(run):
    status, out, _ = run(
        "stats", "sparse-transformer-heads", "--seq-len", 256, "--heads", 4, "--json"
    )
    found, parts = json.loads(out), bsviz.preset_stack("sparse-transformer-heads", 256).layers[0]
    assert (status, found["layers"], found["heads"], found["diameter"]) == (0, 1, 4, 2)
    assert found["allowed_pairs"] == 2 * sum(bsviz.work(part).allowed_pairs for part in parts)


def test_a_reader_that_leaves_early_causes_no_traceback():
    command = [sys.executable, "-m", "bsviz", "schema"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_output_is_utf_8_in_any_locale(monkeypatch):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, encoding="ascii"))
    assert main(["predict", "bigbird"]) == 0
    assert "µs" in written.getvalue().decode("utf-8")
