import os

import nbformat
from nbclient import NotebookClient

from tests.needs import ROOT


def test_the_notebook_runs_in_a_kernel_and_shows_its_pages(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(ROOT / "examples" / "on_call.ipynb", as_version=4)
    NotebookClient(notebook, timeout=None, startup_timeout=300).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all("text/html" in cell.outputs[-1].data for cell in cells)
    printed = [each.text for cell in cells for each in cell.outputs if "text" in each]
    assert [text.partition(":")[0] for text in printed] == ["Go"]
    shown = "".join(cell.outputs[-1].data["text/plain"] for cell in cells)
    assert "due to srv-03 (slow)" in shown
    assert "Evict srv-03." in shown
    assert "nic6/p0" in shown
