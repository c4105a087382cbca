"""What a draft's model and data turn out to be. A disk or a Hub can be slow, so a form asks from another thread."""

from dataclasses import dataclass

from workbench.errors import InputError
from workbench.experiment.workload import TEXT_FILE_FIELDS, Task
from workbench.inputs import catalog, data
from workbench.inputs.catalog.hub import hub_model
from workbench.inputs.request import build_experiment
from workbench.ui.forms.draft import Draft

HUB_TIMEOUT_S = 5


@dataclass(frozen=True)
class Checked:
    task: Task | None = None
    model_problem: str = ""
    summary: data.DataSummary | None = None
    data_problem: str = ""
    columns: tuple[str, ...] = ()


def data_settings(draft: Draft) -> tuple[str | None, ...]:
    """The path, the text column, the label column and the encoding."""
    given = draft.run_settings()
    return tuple(str(given[name]) if name in given else None for name in ("data", *TEXT_FILE_FIELDS))


def task_of(model: str, label_column: str | None) -> Task | None:
    """What a model is trained for, which decides how data is read."""
    if catalog.model_kind(model) == "hf":
        return hub_model(build_experiment(model, label_column=label_column).workload, HUB_TIMEOUT_S).task
    return catalog.BUILTINS[model].task if model in catalog.BUILTINS else None


def check_data(
    task: Task | None, path: str, text_column: str | None, label_column: str | None, encoding: str | None
) -> Checked:
    try:
        summary = data.inspect(path, text_column, label_column, encoding, task=task)
    except InputError as error:
        return Checked(task, data_problem=str(error), columns=data.columns_of(path, encoding))
    return Checked(task, summary=summary, columns=summary.columns)
