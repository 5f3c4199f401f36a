import os
import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


def test_the_notebook_runs_and_shows_what_its_text_says(monkeypatch, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "from-pattern-to-text.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "kernels")]))
    # More threads only slow the small model down while other tests are running.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    assert sum("<img" in each.get("text/html", "") for each in shown) >= 2
    assert any("application/vnd.plotly.v1+json" in each for each in shown)
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert "Window: 45 active blocks, diameter 9" in printed
    assert float(re.search(r"difference: (.+)", printed)[1]) < 1e-5
    assert "Window and global tokens: 58 active blocks, diameter 9" in printed
    assert "Window and global tokens: 6 of 6 endings are right" in printed
    endings_of_window = re.findall(r"In the evening , (.+)", printed)[1:7]
    assert len(set(endings_of_window)) == 1
    assert "The same text: True" in printed
    usual, evicting = map(int, re.findall(r"cache holds (\d+) tokens", printed))
    assert evicting < usual / 2
