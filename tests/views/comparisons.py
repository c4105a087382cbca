"""One real comparison for all tests of the views and the widgets, and edge cases derived from it."""

import shutil
from functools import cache
from pathlib import Path

import workbench
from tests.stores import shared_store
from workbench.experiment.samples import Series, Steps
from workbench.experiment.search import GRAPHS_FROM, Candidate, Search
from workbench.results.analysis import Analysis, analyse
from workbench.results.store import Store

MODEL = f"{Path(__file__).with_name('small_model.py')}:build"
RECOMPUTING = "ort:memory_optimization_level=1"
HOSTILE = (
    '=1+1 </script><script>window.hacked=1</script><img src=x onerror="window.hacked=1"> <b>bold</b> %{x} $a$ | **b** '
    "[link](x) {{7*7}}"
)
MIB = 1 << 20


@cache
def real_comparison(base):
    def fill():
        comparison = workbench.compare(MODEL, ["eager", "ort", RECOMPUTING], steps=12, progress=False)
        assert comparison.ok, comparison

    store = Store(shared_store(base, "views", fill))
    return analyse(store.load("latest"), store)


def with_record(analysis, **fields):
    return Analysis(analysis.record.model_copy(update=fields), analysis.folder, analysis.label)


def with_experiment(analysis, **fields):
    return with_record(analysis, experiment=analysis.record.experiment.model_copy(update=fields))


def _changed(items, index, fields):
    return tuple(item.model_copy(update=fields) if place == index else item for place, item in enumerate(items))


def with_measured(analysis, index, **fields):
    return with_record(analysis, variants=_changed(analysis.record.variants, index, fields))


def with_variant(analysis, index, **fields):
    return with_experiment(analysis, variants=_changed(analysis.record.experiment.variants, index, fields))


def timed(analysis, *step_ms, steps=4):
    """Each variant takes this long for a step of 8 samples, give or take 1% from one process to the next."""
    for index, ms in enumerate(step_ms):
        series = []
        for bias in (1 / 1.01, 1.0, 1.01, 1.0):
            total = ms * bias * steps
            phases = {"forward_ms": 0.3 * total, "backward_ms": 0.6 * total, "optimizer_ms": 0.1 * total}
            turn = Steps(step_ms=(ms * bias,) * steps, samples=8 * steps, tokens=None, **phases)
            series.append(Series(untimed_steps=1, turns=(turn,) * 4))
        analysis = with_measured(analysis, index, series=tuple(series))
    return analysis


def mismatched(analysis, index):
    check = analysis.record.variants[index].check
    gaps = check.steps[0].gaps
    name, gap = next(iter(gaps.gradients.items()))
    wrong = gaps.model_copy(update={"gradients": gaps.gradients | {name: gap._replace(error=gap.size)}})
    steps = (check.steps[0].model_copy(update={"gaps": wrong}), *check.steps[1:])
    return with_measured(analysis, index, check=check.model_copy(update={"steps": steps}))


def fell_back(analysis, index):
    report = analysis.record.variants[index].ort.model_copy(update={"fallback_reason": "No kernel."})
    return with_measured(analysis, index, status="fell_back", message="PyTorch ran the model.", ort=report)


def failed(analysis, index, message="It broke."):
    empty = type(analysis.record.variants[index])(status="failed", message=message)
    return with_measured(analysis, index, **dict(empty))


def hostile(analysis):
    """Markup and a formula wherever a user's text can be."""
    workload = analysis.record.experiment.workload.model_copy(update={"model": f"{HOSTILE}.py:build"})
    analysis = with_experiment(with_variant(failed(analysis, 2, HOSTILE), 1, name=HOSTILE), workload=workload)
    info = analysis.record.workload.model_copy(update={"description": HOSTILE, "notes": (HOSTILE,)})
    operators = [entry.model_copy(update={"module": HOSTILE}) for entry in analysis.record.variants[1].operators]
    analysis = with_record(with_measured(analysis, 1, operators=tuple(operators)), workload=info, notes=(HOSTILE,))
    return Analysis(analysis.record, analysis.folder, HOSTILE)


def tuned(analysis):
    def candidate(name, ms, mib, outcome="measured"):
        return Candidate(name=name, outcome=outcome, step_ms=ms, peak_bytes=mib * MIB)

    candidates = (
        candidate("eager", 10, 400),
        candidate("ort", 5, 500),
        candidate(RECOMPUTING, 8, 300),
        candidate("ort:allow_spinning=false", 6, 600, "over_cap"),
        candidate("ort:use_static_shape=true", 1, 100, "mismatch"),
    )
    return with_record(analysis, search=Search(goal="speed", memory_cap_bytes=550 * MIB, candidates=candidates))


def with_each_switch(analysis, store):
    """A copy in `store`, as if each switch of its second variant had been tried. One has the third's graph."""

    def flip(change, ms, mib, **fields):
        return Candidate(
            name=f"ort:{change}", change=change, outcome="measured", step_ms=ms, peak_bytes=mib * MIB, **fields
        )

    candidates = (
        Candidate(name="ort", outcome="measured", step_ms=10, peak_bytes=400 * MIB),
        flip("memory_optimization_level=2", 11, 300, graph_change="recomputes 3 nodes"),
        flip("enable_mem_pattern=true", 5, 400),
        Candidate(
            name="ort:torch_fallback=true", change="torch_fallback=true", outcome="duplicate", detail="The same."
        ),
        Candidate(
            name=RECOMPUTING,
            change="memory_optimization_level=1",
            outcome="duplicate",
            same_as="ort:memory_optimization_level=2",
        ),
    )
    search = Search(goal="speed", base="ort", candidates=candidates, untried=1, untried_changes=("capture=guarded",))
    folder = store.folder(analysis.record.id)
    shutil.copytree(analysis.folder.path, folder.path, dirs_exist_ok=True)
    for position in range(2):
        folder.variant(GRAPHS_FROM + position).mkdir()
        shutil.copy(folder.graph(1 + position, "execution"), folder.graph(GRAPHS_FROM + position, "execution"))
    store.save(record := with_record(analysis, search=search).record)
    return analyse(record, store)


def stored_without_evidence(analysis, store):
    """A copy in `store`, as if there had been no time to profile the first variant."""
    shutil.copytree(analysis.folder.path, store.folder(analysis.record.id).path)
    record = with_record(with_measured(analysis, 0, operators=(), timeline=()), has_all_evidence=False).record
    store.save(record)
    return record
