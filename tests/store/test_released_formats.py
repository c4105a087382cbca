"""A comparison that a release stored opens whole in every later one. Never regenerate the samples beside this file."""

import json
import shutil
from pathlib import Path

import pytest

import workbench
from workbench.experiment.record import FORMAT
from workbench.results.store import Store

ID = "20261225-153322-921f"


@pytest.fixture
def stored(home):
    shutil.copytree(Path(__file__).with_name("format1"), home)
    return Store().folder(ID)


def lost(old, new, path=""):
    """The places where `new` lacks a value of `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lost(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for index, item in enumerate(old) for place in lost(item, new[index], f"{path}[{index}]")]
    return [] if old == new else [path]


@pytest.mark.parametrize("version", [1, 2])
def test_no_stored_value_is_lost(home, version):
    shutil.copytree(Path(__file__).with_name(f"format{version}"), home)
    [id] = Store().ids()
    opened, old = json.loads(Store().load(id).model_dump_json()), json.loads(Store().folder(id).record.read_text())
    assert (old.pop("format"), opened["format"]) == (version, FORMAT)
    old.pop("reference", None)
    for variant, now in zip(old["variants"], opened["variants"], strict=True):  # The check's samples are converted.
        variant.pop("parity_failure", None)
        if "shortcut_faults" in (report := variant.get("ort") or {}):
            report["rewrite_faults"] = report.pop("shortcut_faults")
        deviations = variant.pop("deviations", None) or (variant.pop("check", None) or {}).get("deviations", [])
        steps = now["check"]["steps"] if now["check"] else []
        errors = [{name: gap[1] for name, gap in step["gaps"]["gradients"].items()} for step in steps]
        assert errors == [deviation["gradient_errors"] for deviation in deviations]
    assert lost(old, opened) == []
    assert lost({"state": "complete", "dropped": None}, opened) == [".dropped"]


def test_format_2_gives_the_figures_and_verdicts_that_its_release_gave(home):
    shutil.copytree(Path(__file__).with_name("format2"), home)
    text = (home / "as_released.json").read_text()
    released = json.loads(text, parse_float=lambda number: pytest.approx(float(number), rel=1e-5))
    assert lost(released, workbench.load("latest").to_dict()["variants"]) == []


def test_a_check_that_rounding_left_open_stays_so(home):
    shutil.copytree(Path(__file__).with_name("format2"), home)
    file = Store().folder(Store().ids()[0]).record
    old = json.loads(file.read_text())
    check = old["variants"][2]["check"]
    check["rounding"] = [
        deviation | {"gradient_errors": {"layers.4.bias": 0.2 * step["gradient_norms"]["layers.4.bias"]}}
        for deviation, step in zip(check["deviations"], check["steps"], strict=True)
    ]
    file.write_text(json.dumps(old))
    assert workbench.load("latest").variants[2].parity.verdict == "unchecked"


def test_it_is_listed_and_gives_its_figures_and_reports(stored, tmp_path):
    assert [(s.id, s.state, s.label) for s in Store().summaries()] == [(ID, "complete", "kept since format 1")]
    comparison = workbench.load(ID)
    _, stock, tuned = comparison.variants
    assert [variant.step_ms for variant in comparison.variants] == pytest.approx([1.04, 6.90, 1.37], abs=0.01)
    assert (stock.parity.verdict, stock.speedup.verdict) == ("match", "inconclusive")
    assert tuned.switches["torch_kernels"].effect == "applied"
    assert Path(tuned.graphs["execution"]) == stored.graph(2, "execution")
    for ending in ("html", "md", "csv", "json"):
        assert "torch_kernels" in comparison.report(tmp_path / f"report.{ending}").read_text().replace("\\", "")


@pytest.mark.parametrize(
    ("field", "value", "verdict"),
    [
        ("loss_error", 1.0, "mismatch"),
        ("buffer_errors", {"mean": 1.0}, "match"),
        ("batch_digest", "other", "unchecked"),
    ],
)
def test_parity_is_judged_by_the_rules_of_its_release(stored, field, value, verdict):
    old = json.loads(stored.record.read_text())
    old["reference"]["steps"][2]["buffer_norms"] = {"mean": 1.0}
    next(found for found in old["variants"][1]["deviations"] if found["step"] == 2)[field] = value
    stored.record.write_text(json.dumps(old))
    assert [variant.parity.verdict for variant in workbench.load(ID).variants] == ["match", verdict, "match"]
