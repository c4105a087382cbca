"""Made-up comparisons whose right answers are known, and the forms in which a user reads them."""

from pathlib import Path

import pytest
from rich.console import Console

from tests.analysis.records import record, series
from workbench.experiment.record import VariantRecord
from workbench.experiment.samples import MemoryPoint, Peaks
from workbench.inputs.request import build_experiment
from workbench.results.analysis import Analysis, parity
from workbench.results.analysis.schema import Parity
from workbench.results.store import Folder
from workbench.ui.comparison import Comparison
from workbench.ui.views import terminal
from workbench.ui.views.export import report_text

MIB = 1 << 20
SAFE, CALM = "ort:recipe=safe", "ort:allow_spinning=false"
FAST, PLAIN_FAST = "ort:recipe=fast", "eager:recipe=fast"
ENABLE = "import workbench; workbench.enable(model, backend="
NO_KERNEL = "ORT has no kernel for Foo in module 'head' on this device with these types."


def ran(step_ms, mib=500, setup_mib=0, held_mib=None, **fields):
    peaks = Peaks(idle_bytes=1, setup_bytes=setup_mib * MIB, steady_bytes=mib * MIB, host_bytes=1)
    if held_mib:
        sizes = dict.fromkeys(("weights_bytes", "gradients_bytes", "optimizer_bytes"), 0)
        fields["timeline"] = (MemoryPoint(phase="forward", activations_bytes=held_mib * MIB, **sizes),)
    steps = [(ms,) * 5 for ms in step_ms] if isinstance(step_ms, tuple) else [(step_ms,) * 5] * 3
    usual = {"status": "ok", "message": "", "first_step_s": 1.0, "series": tuple(map(series, steps)), "peaks": (peaks,)}
    return VariantRecord(**usual | fields)


def broke(message, status="failed", **fields):
    return VariantRecord(status=status, message=message, **fields)


@pytest.fixture
def compared(monkeypatch):
    """Variants by name. Each one that ran matches PyTorch, unless `verdicts` says otherwise."""

    def make(variants, verdicts=None, model="mlp", **fields):
        def judge(_, index):
            name, measured = list(variants.items())[index]
            verdict = (verdicts or {}).get(name, "match" if measured.series else "unchecked")
            return verdict if isinstance(verdict, Parity) else Parity(verdict=verdict, reason="A reason.")

        monkeypatch.setattr(parity, "judge", judge)
        fields |= {"experiment": build_experiment(model, variants, device="cpu"), "variants": tuple(variants.values())}
        return Analysis(record((1, 1, 1)).model_copy(update={"fingerprint": "f"} | fields), Folder(Path("nowhere")))

    return make


def said(analysis):
    return " ".join(finding.text for finding in analysis.findings)


def printed(analysis, everything=False):
    console = Console(width=100, record=True)
    console.print(terminal.comparison(analysis, everything), crop=False)
    return console.export_text()


def every_form(analysis):
    comparison = Comparison(analysis)
    reports = [report_text(analysis, name) for name in ("r.md", "r.json")]
    page = report_text(analysis, "r.html").partition("<main>")[2].partition("</main>")[0]
    return [printed(analysis), repr(comparison), comparison._repr_html_().partition("</style>")[2], page, *reports]
