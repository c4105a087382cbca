"""Did the switch do anything? Compares what a variant executed with what it executes without that switch."""

from workbench.experiment.base import Value
from workbench.experiment.graph import GraphSummary
from workbench.experiment.record import Record, VariantRecord
from workbench.experiment.switches import implied_by
from workbench.experiment.switches.recipes import recipe_switches
from workbench.experiment.switches.table import ALL_SWITCHES
from workbench.results.analysis.schema import Effect
from workbench.words import count, listing, percent

SPARSE_LABELS = 0.9
"""ORT skips ignored labels only when fewer than this share of the first batch's labels count."""
_NOT_COMPARED = "There is no run with and without it to compare."
_LABEL_SWITCHES = ("enable_compute_optimizer", "enable_label_sparse_optimizer", "loss_as_submodule")


def effects(record: Record, index: int) -> dict[str, Effect]:
    switches = record.experiment.variants[index].switches
    return {name: _effect(record, index, name, value) for name, value in switches.items()}


def uses_label_sparsity(measured: VariantRecord) -> bool:
    graph = measured.graphs.get("execution")
    return graph is not None and "ShrunkenGather" in graph.operators


def _may_overrule(record: Record, index: int, name: str) -> bool:
    """Whether the variant's other switches, such as its recipe, would move this one from its default."""
    variant = record.experiment.variants[index]
    others = {other: value for other, value in variant.switches.items() if other != name}
    return bool(others.get("json_config_path")) or name in implied_by(others, record.experiment.device, variant.backend)


def _effect(record: Record, index: int, name: str, value: Value) -> Effect:
    switch, measured = ALL_SWITCHES.get(name), record.variants[index]
    graph, without = measured.graphs.get("execution"), measured.without.get(name)
    if switch and value == switch.default and not _may_overrule(record, index, name):
        return Effect(value=value, effect="no_effect", reason="This is the default value.")
    if name == "gradient_checkpointing":
        return _checkpointing(record, measured, value)
    if switch is None or switch.shows_in == "nothing":
        return Effect(value=value, effect="unknown", reason="Its effect shows neither in the graph nor in the session.")
    if graph is None or without is None or measured.ort is None:
        return _by_report(record, index, name, value)
    if graph.fingerprint != without.graph.fingerprint:
        return Effect(value=value, effect="applied", reason=_graph_change(without.graph, graph))
    session = measured.ort.session
    changed = [
        key for key in sorted(session.keys() | without.session.keys()) if session.get(key) != without.session.get(key)
    ]
    # A switch that works by rewriting the graph has done nothing if it only changed the rewriter's settings.
    if changed and switch.shows_in == "session":
        changes = [f"{key} is {session.get(key, 'unset')}, not {without.session.get(key, 'unset')}" for key in changed]
        return Effect(value=value, effect="applied", reason=f"In the session, {listing(changes)}.")
    same = f"The executed graph{' and the session are' if switch.shows_in == 'session' else ' is'} the same without it"
    why = _why_no_sparsity(record, measured, name) if name in _LABEL_SWITCHES else ""
    return Effect(value=value, effect="no_effect", reason=f"{same}: {why}." if why else f"{same}.")


def _by_report(record: Record, index: int, name: str, value: Value) -> Effect:
    """Where there are no two graphs to compare, what the rewrite says of itself."""
    variant, report = record.experiment.variants[index], record.variants[index].ort
    sets = recipe_switches(value, record.experiment.device, variant.backend) if name == "recipe" else {name: value}
    if not sets:
        return Effect(value=value, effect="no_effect", reason=f"It sets no switch of {variant.backend}.")
    if report and (applied := [each for each in report.rewrites if sets.get(each)]):
        reason = f"The graph was rewritten for {listing(applied, 5)}"
        if report.skipped_share and "skip_unused_tokens" in applied:
            reason += f", which leaves out {percent(report.skipped_share)} of the first batch's matrix arithmetic"
        return Effect(value=value, effect="applied", reason=f"{reason}.")
    only_rewrites = report and report.ort_share is None and not report.session  # It has no runtime to act on.
    if only_rewrites and all(sets.values()) and name != "loss_as_submodule":
        return Effect(value=value, effect="no_effect", reason="The rewrite found nothing in this model to use it on.")
    return Effect(value=value, effect="unknown", reason=_NOT_COMPARED)


def _checkpointing(record: Record, measured: VariantRecord, value: Value) -> Effect:
    """A model that has none to turn on is refused."""
    if record.arithmetic is None or measured.status != "ok":
        return Effect(value=value, effect="unknown", reason=_NOT_COMPARED)
    if record.arithmetic.recomputed_flops:
        return Effect(value=value, effect="unknown", reason="The model's own code checkpoints even without it.")
    return Effect(value=value, effect="applied", reason="PyTorch computes each layer again in the backward pass.")


def _why_no_sparsity(record: Record, measured: VariantRecord, name: str) -> str:
    assert measured.ort is not None
    density = measured.ort.label_density
    if density is None and record.workload:
        density = record.workload.label_density
    if density is not None and density >= SPARSE_LABELS:
        return f"labels are {percent(density)} dense; label sparsity needs under {percent(SPARSE_LABELS)}"
    if name == "loss_as_submodule":
        return "the loss is a submodule already" if measured.ort.has_loss_submodule else "the model builds no such loss"
    if not measured.ort.has_loss_submodule:
        return "label sparsity needs an nn.CrossEntropyLoss that is a submodule of the model"
    return ""


def brief_graph_change(before: GraphSummary, after: GraphSummary) -> str:
    if after.recomputed != before.recomputed:
        return f"recomputes {count(after.recomputed, 'node')}"
    if after.nodes != before.nodes:
        return f"from {before.nodes:,} to {after.nodes:,} nodes"
    return "rewired" if after.operators == before.operators else "other operators"


def _graph_change(before: GraphSummary, after: GraphSummary) -> str:
    if after.recomputed != before.recomputed:
        return f"The executed graph recomputes {after.recomputed} nodes; without it, {before.recomputed}."
    changes = {
        name: after.operators.get(name, 0) - before.operators.get(name, 0)
        for name in sorted(before.operators.keys() | after.operators.keys())
    }
    # Operators that appear or vanish say more than a few more of the common ones.
    telling = sorted(
        changes, key=lambda name: (name in before.operators and name in after.operators, -abs(changes[name]))
    )
    named = [f"{changes[name]:+d} {name}" for name in telling if changes[name]]
    if not named:
        return "The executed graph has the same operators, wired or configured differently."
    return f"The executed graph has {after.nodes} nodes; without it, {before.nodes} ({listing(named)})."
