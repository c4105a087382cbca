from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

from tests.notebook.jupyter import use_own_jupyter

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
    "3-lora-on-chats": """
assert comparison.ok and [each.parity.verdict for each in comparison.variants[1:]] == ["match"] * 2, comparison
assert comparison.to_dict()["workload"]["label_density"] < 0.3
assert after < before, (before, after)
assert sorted(adapted.peft_config["default"].target_modules) == ["q_proj", "v_proj"]
""",
    "4-reading-a-graph-diff": """
assert "ShrunkenGather" in comparison[DENSE].switches["enable_label_sparse_optimizer"].reason
assert comparison[RECOMPUTING].switches["memory_optimization_level"].effect == "applied"
""",
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all the notebooks, so that they share its warm workers."""
    folder, manager = tmp_path_factory.mktemp("kernel"), KernelManager(client_class="jupyter_client.AsyncKernelClient")
    with pytest.MonkeyPatch.context() as patch:
        use_own_jupyter(patch, folder)
        patch.setenv("ORT_WORKBENCH_NOTEBOOK_SIZE", "tiny")
        manager.start_kernel(cwd=folder)
    yield manager
    manager.shutdown_kernel()


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.hub] * ("from_pretrained" in path.read_text()))
        for path in sorted(FOLDER.glob("*.ipynb"))
    ],
)
def test_a_notebook_runs_and_keeps_its_promises(path, kernel, home):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "notebooks are stored without outputs"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(f"%reset -f\n%env ORT_WORKBENCH_HOME={home}"))
    notebook.cells.append(nbformat.v4.new_code_cell(PROMISES[path.stem]))
    client = NotebookClient(notebook, km=kernel, timeout=500)
    client.execute()
    client.kc.stop_channels()

    assert len(nbformat.writes(notebook)) < 3_000_000, "neither Plotly nor Netron is saved with the widgets"
    stored = {file.suffix for file in (home / "comparisons").rglob("*") if file.is_file()}
    assert ".json" in stored and stored <= {".json", ".onnx", ".txt", ".lock"}
