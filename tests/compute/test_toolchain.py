"""A machine with a GPU, on which Triton cannot build its launcher."""

import os
import subprocess
import sys
import sysconfig

import pytest
import torch

import bsviz
from bsviz.compute import backends, toolchain
from bsviz_kernels.tuning import Card

CARD = torch.device("cuda", 0)


@pytest.fixture
def failing_build(monkeypatch):
    def fail():
        raise RuntimeError("cannot find -lcuda\nmore")

    monkeypatch.setattr(backends, "card_of", lambda device: Card(90, 232_448, 132))
    monkeypatch.setattr(toolchain, "_load_driver", fail)
    monkeypatch.setattr(toolchain, "obstacle", toolchain.obstacle.__wrapped__)


@pytest.mark.parametrize(
    ("compiler", "has_headers", "need"),
    [
        (None, True, "needs a C compiler"),
        ("no-such-compiler", True, "needs a C compiler"),
        (sys.executable, False, "Python.h"),
        (sys.executable, True, r"build failed \(RuntimeError: cannot find -lcuda\)"),
    ],
    ids=["no compiler", "wrong CC", "no headers", "other failure"],
)
def test_the_need_is_named(failing_build, monkeypatch, tmp_path, compiler, has_headers, need):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    if compiler:
        monkeypatch.setenv("CC", compiler)
    if has_headers:
        (tmp_path / "Python.h").touch()
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))

    with pytest.warns(RuntimeWarning, match=need):
        assert backends.resolve("auto", CARD, torch.float16, 64) == "torch"
    with pytest.raises(bsviz.BackendUnavailableError, match=need) as refusal:
        backends.resolve("triton", CARD, torch.float16, 64)
    assert backends.obstacle("triton", CARD) in str(refusal.value)
    assert backends.obstacle("interpreter", CARD) is None


@pytest.mark.gpu
def test_attention_runs_on_a_real_card_without_a_compiler(tmp_path):
    program = """import torch, bsviz
v = torch.arange(64., device="cuda").view(1, 1, 64, 1).expand(1, 1, 64, 16)
print(bsviz.attention(v * 0, v * 0, v, bsviz.preset("diagonal", 64, 16))[0, 0, 0, 0].item())
"""
    bare = {name: value for name, value in os.environ.items() if name != "CC"}
    bare |= {"PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    bare["PYTHONPATH"] = os.pathsep.join(sys.path)
    run = subprocess.run([sys.executable, "-c", program], env=bare, capture_output=True, text=True)
    assert run.stdout == "7.5\n", run.stderr
    assert "RuntimeWarning: The Triton kernel cannot run: it needs a C compiler" in run.stderr


def test_a_t4_leaves_the_list_kernels_largest_heads_to_pytorch(monkeypatch):
    monkeypatch.setattr(backends, "card_of", lambda device: Card(75, 65_536, 40))
    monkeypatch.setattr(toolchain, "obstacle", lambda: None)
    found = [backends.resolve_for_lists("auto", CARD, torch.float16, size) for size in (128, 256)]
    assert found == ["triton", "torch"]
    with pytest.raises(bsviz.PatternError, match="head sizes up to 128, not 256"):
        backends.resolve_for_lists("triton", CARD, torch.float16, 256)
