"""How the screens listen to the browser and answer it."""

import functools
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr
import jinja2
from markupsafe import Markup

from workbench import words
from workbench.errors import InputError
from workbench.ui.forms import in_form_words

Updates = dict[Any, Any]
"""New values or properties, by component. Components that are left out stay as they are."""


def coded(text: str) -> Markup:
    """Plain text in which backticks mark code."""
    pieces = re.split(r"`([^`\n]+)`", words.printable(text))
    return Markup().join(Markup("<code>{}</code>").format(it) if place % 2 else it for place, it in enumerate(pieces))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("workbench.ui.web"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {"size": words.size, "counted": words.count, "coded": coded}


def render(template: str, **values: Any) -> str:
    return words.printable(_TEMPLATES.get_template(f"{template}.html").render(values))


def notice(text: str, kind: str = "info") -> str:
    """Plain text in a box. The kinds are `info`, `warning`, `problem` and `quiet`."""
    role = ' role="alert"' if kind == "problem" else ""
    return f'<p class="wb-notice wb-{kind}"{role}>{coded(text)}</p>' if text else ""


def fragment(value: str = "", **settings: Any) -> gr.HTML:
    """Markup of our own. A control in it that has a `data-action` sends the component's `click` event."""
    return gr.HTML(value, apply_default_css=False, js_on_load="workbench.listen(element, trigger)", **settings)


def shown_if(condition: bool, *classes: str) -> dict[str, Any]:
    """Show or hide a container. Unlike `visible`, this keeps what is in it, so that plots need not be built again."""
    return gr.update(elem_classes=list(classes) if condition else ["wb-hidden"])


def action(event: gr.EventData) -> dict[str, str]:
    """The `data-` attributes of the control that was used, and its `value`."""
    sent_as = {"action": "action", "target": "subject", "value": "value"}  # An event's `target` is its component.
    return {key: str(getattr(event, name, "")) for key, name in sent_as.items()}


def listen(
    triggers: Any, handler: Callable[..., Updates], inputs: Sequence[Any], outputs: Sequence[Any], **settings: Any
) -> Any:
    """Call `handler` on an event. If it raises `InputError`, nothing changes and the message is shown.

    Each event is one request. Gradio's queue is not used: its client can lose an answer, and it polls when idle.
    """

    # Gradio shows its own messages only for events of its queue.
    script = "watch('value', () => workbench.refuse(props.value.html))"
    refusal = gr.HTML(html_template="", js_on_load=script, elem_classes="wb-hidden")

    @functools.wraps(handler)
    def answer(*arguments: Any) -> Any:
        try:
            return handler(*arguments) or gr.skip()
        except InputError as error:
            said = notice(f"Not done. {in_form_words(str(error))}", "problem")
            return {refusal: gr.update(value={"html": said, "token": secrets.token_hex(4)})}  # New even if repeated.

    defaults: dict[str, Any] = {"queue": False, "trigger_mode": "multiple"}
    # Even with progress hidden, the browser refreshes the status of every output of any earlier event on each poll.
    defaults |= {"show_progress": "hidden", "show_progress_on": []}
    unique = list(dict.fromkeys([*outputs, refusal]))
    return gr.on(triggers, answer, list(inputs), unique, api_visibility="undocumented", **(defaults | settings))
