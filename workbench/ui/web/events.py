"""How the screens listen to the browser and answer it."""

import functools
import html
from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr
import jinja2

from workbench import words
from workbench.errors import InputError
from workbench.ui.views.palette import Look

Updates = dict[Any, Any]
"""New values or properties, by component. Components that are left out stay as they are."""

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("workbench.ui.web"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.globals["look"] = lambda index: Look(index, "")
_TEMPLATES.filters |= {"size": words.size, "counted": words.count}


def render(template: str, **values: Any) -> str:
    return words.printable(_TEMPLATES.get_template(f"{template}.html").render(values))


def notice(text: str, kind: str = "info") -> str:
    """Plain text in a box. The kinds are `info`, `problem` and `quiet`."""
    role = ' role="alert"' if kind == "problem" else ""
    return f'<p class="wb-notice wb-{kind}"{role}>{html.escape(words.printable(text))}</p>' if text else ""


def fragment(value: str = "", **settings: Any) -> gr.HTML:
    """Markup of our own. A control in it that has a `data-action` sends the component's `click` event."""
    return gr.HTML(value, apply_default_css=False, js_on_load="workbench.listen(element, trigger)", **settings)


def shown_if(condition: bool, *classes: str) -> dict[str, Any]:
    """Show or hide a container. Unlike `visible`, this keeps what is in it, so that plots need not be built again."""
    return gr.update(elem_classes=list(classes) if condition else ["wb-hidden"])


def action(event: gr.EventData) -> dict[str, str]:
    """The `data-` attributes of the control that was used, and its `value`."""
    data = event._data if isinstance(event._data, dict) else {}
    return {key: str(data.get(key, "")) for key in ("action", "target", "value")}


def listen(
    triggers: Any, handler: Callable[..., Updates], inputs: Sequence[Any], outputs: Sequence[Any], **settings: Any
) -> Any:
    """Call `handler` on an event. If it raises `InputError`, nothing changes and the message is shown.

    All handlers wait in one line unless they name another, so that a click on Run never overtakes the last edit.
    """

    @functools.wraps(handler)
    def answer(*arguments: Any) -> Any:
        try:
            return handler(*arguments) or gr.skip()
        except InputError as error:
            gr.Warning(html.escape(words.printable(str(error))), duration=15, title="Not done")
            return gr.skip()

    defaults: dict[str, Any] = {"concurrency_id": "page", "concurrency_limit": 1, "trigger_mode": "multiple"}
    # Even with progress hidden, the browser refreshes the status of every output of any earlier event on each poll.
    defaults |= {"show_progress": "hidden", "show_progress_on": []}
    unique = list(dict.fromkeys(outputs))
    return gr.on(triggers, answer, list(inputs), unique, api_visibility="undocumented", **(defaults | settings))
