"""Installs the package elsewhere, and serves every page from there with no triton and no network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from serving import serving

ROOT = Path(__file__).parents[1]
EVERY_PAGE = """
import sys, bsviz, bsviz_kernels
from app_test import open_app, page_text, visit
from bsviz.ui.shell import main as shell
assert all(module.__file__.startswith(sys.argv[1]) for module in (bsviz, bsviz_kernels))
app = open_app()
texts = {name: page_text(app) for name in shell.PAGES if not visit(app, name).error}
assert list(texts) == shell.PAGES
assert "triton is not installed" in texts["kernel"] and "A recording" in texts["speed"]
assert "Attention scores every query" in texts["learn"]
assert "torch" not in sys.modules
"""


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", "-q", *map(str, arguments), "--no-deps"], check=True
    )


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    pip("wheel", ROOT, "--wheel-dir", folder)
    pip("install", *folder.glob("*.whl"), "--target", folder / "site")
    (folder / "site" / "sitecustomize.py").write_text("import sys\nsys.modules['triton'] = None\n")
    return folder / "site"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_an_install_from_git_has_the_files_of_the_wheel(installed, tmp_path):
    def files(site):
        found = (path.relative_to(site) for path in site.glob("bsviz*/**/*") if path.is_file())
        return {path for path in found if path.suffix != ".pyc" and "-info" not in path.parts[0]}

    pip("install", f"git+{ROOT.as_uri()}", "--target", tmp_path, "--no-compile")
    assert files(tmp_path) == files(installed)
    assert (tmp_path / "bin" / "bsviz").exists()


def test_an_installed_copy_serves_the_whole_app(installed, tmp_path):
    search_path = os.pathsep.join(map(str, (installed, ROOT / "tests" / "support")))
    bare = {"PYTHONPATH": search_path, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    options = {"cwd": tmp_path, "env": os.environ | bare | {"HF_HUB_CACHE": str(tmp_path)}}
    subprocess.run([sys.executable, "-c", EVERY_PAGE, str(installed)], check=True, **options)

    command = installed / "bin" / "bsviz"
    found = json.loads(subprocess.check_output([command, "doctor", "--json"], **options))
    assert {name: each["works"] for name, each in found["backends"].items()} == {
        "triton": False,
        "torch": True,
        "interpreter": False,
    }
    assert "triton is not installed" in found["backends"]["interpreter"]["detail"]
    assert all("not on disk" in state for state in found["models"].values())

    with serving([command], **options) as address:
        session = first_session(address)
    assert session.custom_theme.light.primary_color == "#0072B2"
    assert not session.config.gather_usage_stats
    assert session.main_script_path.startswith(str(installed))


def first_session(address):
    """What the server tells a browser that has just connected."""
    from streamlit.proto.BackMsg_pb2 import BackMsg
    from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
    from websockets.sync.client import connect

    with connect(
        f"ws{address[4:]}/_stcore/stream", subprotocols=["streamlit"], proxy=None
    ) as socket:
        socket.send(BackMsg(rerun_script={}).SerializeToString())
        messages = (ForwardMsg.FromString(socket.recv(60)) for _ in range(10))
        return next(message.new_session for message in messages if message.HasField("new_session"))
