"""Imports run in one direction, and heavy libraries stay where they belong."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import only from those before it. docs/architecture.md has the same order.
LAYERS = [
    "errors",
    "cache",
    "progress",
    "wording",
    "pattern",
    "analysis",
    "replay",
    "formats",
    "compute",
    "integrations",
    "bench",
    "prediction",
    "quality",
    "jobs",
    "charts",
    "course",
    "ui",
    "cli",
]
UI_LAYERS = ["streamlit_internals", "turns", "widgets", "state", "components", "shell"]


def imported_by(folder):
    """Each file under the folder with each dotted name that it imports, in a function too."""
    files = [ROOT / folder] if folder.endswith(".py") else sorted((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, each.name) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{each.name}") for each in node.names)


@pytest.mark.parametrize(("package", "layers"), [("bsviz", LAYERS), ("bsviz.ui", UI_LAYERS)])
def test_a_layer_imports_only_from_earlier_ones(package, layers):
    folder = package.replace(".", "/")
    modules = {
        path.stem: path for path in (ROOT / folder).glob("[a-z]*") if path.suffix in ("", ".py")
    }
    assert set(modules) == set(layers)
    backward = [
        (str(file.relative_to(ROOT)), name)
        for at, layer in enumerate(layers)
        for file, name in imported_by(f"{folder}/{modules[layer].name}")
        if any(f"{name}.".startswith(f"{package}.{later}.") for later in layers[at + 1 :])
    ]
    assert backward == []


def test_the_kernels_import_nothing_from_bsviz():
    assert [name for _, name in imported_by("kernels") if name.split(".")[0] == "bsviz"] == []


def test_only_the_app_and_the_command_that_starts_it_import_streamlit():
    users = {file for file, name in imported_by("bsviz") if name.split(".")[0] == "streamlit"}
    assert {file.relative_to(ROOT / "bsviz").parts[0] for file in users} == {"ui", "cli"}


def test_drawing_code_is_loaded_only_when_it_is_used():
    program = """
import sys, bsviz
assert not {"bsviz.charts", "PIL", "plotly", "matplotlib"} & set(sys.modules)
bsviz.preset("bigbird")._repr_html_()
bsviz.preset_stack("gemma-2-9b")._repr_html_()
assert not {"plotly", "matplotlib", "torch"} & set(sys.modules)
from app_test import open_app
app = open_app("export")
app.button("export_slide_svg").click().run()
assert not app.exception
assert len(app.session_state.pending_files) == 1
assert "matplotlib" not in sys.modules
"""
    search_path = os.pathsep.join(str(ROOT / each) for each in (".", "kernels", "tests/support"))
    environment = os.environ | {"PYTHONPATH": search_path}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)
