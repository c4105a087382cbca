"""The form as HTML, in parts, so that the browser touches only those that changed."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.experiment.search import GRAPHS_FROM
from workbench.experiment.switches import BACKENDS, Switch, value_text
from workbench.experiment.workload import short_name
from workbench.inputs import catalog, data
from workbench.ui import forms
from workbench.ui.forms import FIELDS, MAX_DRAFT_VARIANTS, PRESETS, Draft, Run, Scoreboard, tune_form
from workbench.ui.forms.draft import MAX_NAME
from workbench.ui.forms.input_checks import Checked
from workbench.ui.forms.switch_exchange import exported
from workbench.ui.forms.switches import SEARCH_HINT, placeholder, why_none_is_shown
from workbench.ui.views import scores, sections
from workbench.ui.web.events import render
from workbench.ui.web.experiment.form import Form
from workbench.ui.web.permissions import Permissions, switch_refusal

HUB_EXAMPLES = (
    "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
    "hf:distilbert/distilbert-base-uncased",
    "hf:distilbert/distilgpt2",
    "hf:google-t5/t5-small",
    "hf:openai/whisper-tiny",
    "hf:timm/resnet18.a1_in1k",
)
_MAIN_FIELDS = ("size", "lora", "batch_size", "seq_len", "precision", "optimizer", "device")
_ENCODINGS = ("utf-8", "cp1252", "cp1250", "cp1251", "mac-roman", "cp932", "gb18030", "utf-16-le")
_EARLIER_RUNS_SHOWN = 5


def draw(
    form: Form, runs: Mapping[str, Run], checked: Checked | None, permissions: Permissions, swept: str
) -> dict[str, str]:
    """By the id of the element that each part fills."""
    draft, board = form.draft, Scoreboard(form.draft, runs.values())
    part = partial(render, form=form, draft=draft, reworded=permissions.reworded, value_text=value_text)
    return {
        "presets": part("experiment/presets", presets=PRESETS),
        "workload": part("experiment/workload", checked=checked, tuning=tune_form, **_workload(draft, permissions)),
        "editor": part(
            "experiment/editor", idle=board.idle, badge=board.badges[draft.selected], **_editor(draft, form.query)
        ),
        "board": part("experiment/board", board=board, swept=swept, tuning=tune_form, **_board(board, runs)),
    }


def _workload(draft: Draft, permissions: Permissions) -> dict[str, Any]:
    is_own, kind = draft.model in permissions.models, catalog.model_kind(draft.model)
    offered = {
        "Your own": {model: short_name(model) for model in permissions.models},
        "Built in, with random weights": {model: model for model in catalog.BUILTINS},
        "Pretrained, from the Hugging Face Hub": {model: model for model in HUB_EXAMPLES}
        | {"hf:": "Another Hub model…"},
    }
    listed = any(draft.model in group for group in offered.values())
    if not listed and kind != "hf":
        offered["Loaded"] = {draft.model: short_name(draft.model)}
    try:
        # The variants say their own problems, each in its row.
        Draft.of(draft.model, **draft.settings).to_experiment()
        problem = ""
    except InputError as error:
        problem = str(error)
    path = draft.run_settings().get("data")
    return {
        "models": offered,
        "chosen": "hf:" if kind == "hf" and not listed else draft.model,
        "hub_id": draft.model.removeprefix("hf:") if kind == "hf" and not is_own else None,
        "main": [FIELDS[name] for name in _MAIN_FIELDS],
        "more": [field for name, field in FIELDS.items() if name not in _MAIN_FIELDS],
        "about": forms.model_note(draft.model, draft.value("size")),
        "device_reason": forms.device_for(str(draft.value("device")))[1],
        "problem": problem,
        "data_name": Path(str(path)).name if path else "",
        "suffixes": data.SUFFIXES,
        "reading": forms.TEXT_FILE,
        "encodings": _ENCODINGS,
    }


def _editor(draft: Draft, query: str) -> dict[str, Any]:
    variant = draft.current
    groups = forms.groups(variant.backend)
    if query.strip():
        groups = {
            forms.COMMON: [switch for group in groups.values() for switch in group if forms.matches(switch, query)]
        }
    return {
        "backends": BACKENDS,
        "most": MAX_DRAFT_VARIANTS,
        "max_name": MAX_NAME,
        "groups": groups,
        "states": draft.switch_states,
        "nothing": why_none_is_shown(variant.backend, query),
        "hint": SEARCH_HINT,
        "refusal": switch_refusal,
        "placeholder": placeholder,
        "options": _options,
        "exports": exported(draft),
    }


def _options(switch: Switch) -> tuple[str, ...]:
    """A whole number with a handful of values is chosen, not typed."""
    if switch.type == "int" and switch.minimum is not None and (switch.maximum or 0) - switch.minimum < 5:
        return tuple(map(str, range(int(switch.minimum), int(switch.maximum or 0) + 1)))
    return switch.choices


def _board(board: Scoreboard, runs: Mapping[str, Run]) -> dict[str, Any]:
    latest = board.latest
    going = {key: run for key, run in runs.items() if run.progress}
    ended = [(key, run.analysis) for key, run in runs.items() if run.analysis and key not in going]
    return {
        "columns": scores.COLUMNS,
        "cell": scores.cell,
        "most": MAX_DRAFT_VARIANTS,
        "going": going,
        "ranked_switches": sections.ranked_switches,
        "base_graph": GRAPHS_FROM,
        "latest": latest,
        "advice": board.advice,
        "earlier": [(key, analysis) for key, analysis in ended[::-1] if analysis is not latest][:_EARLIER_RUNS_SHOWN],
    }
