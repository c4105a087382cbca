from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
# What each notebook's text promises, as a last cell that checks it.
PROMISES = {
    "1-first-comparison": """
assert comparison.ok and ort.parity.verdict == "match" and ort.speedup
assert any("Label sparsity is at work" in finding.text for finding in comparison.findings)
""",
    "2-own-model-and-a-mismatch": """
assert (parity.verdict, parity.first_step) == ("mismatch", 1) and "x.abs().max() > 10" in parity.causes[0], parity
assert mended["ort"].parity.verdict == "match", mended
""",
    "3-memory-against-speed": """
assert effect.effect == "applied" and table.activation_bytes.iloc[1] < table.activation_bytes.iloc[0] / 2
""",
    "4-reading-a-graph-diff": """
assert "ShrunkenGather" in comparison[DENSE].switches["enable_label_sparse_optimizer"].reason
""",
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_keeps_its_promises(path, own_jupyter, home, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_WORKBENCH_NOTEBOOK_SIZE", "tiny")
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "notebooks are stored without outputs"
    notebook.cells.append(nbformat.v4.new_code_cell(PROMISES[path.stem]))
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()

    assert len(nbformat.writes(notebook)) < 3_000_000, "neither Plotly nor Netron is saved with the widgets"
    stored = {file.suffix for file in (home / "comparisons").rglob("*") if file.is_file()}
    assert ".json" in stored and stored <= {".json", ".onnx", ".txt", ".lock"}
