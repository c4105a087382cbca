"""Renders the templates. Every value is escaped unless a template says otherwise."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from workbench import words
from workbench.experiment.switches import BACKENDS
from workbench.ui.views.palette import Badge


def asset(name: str) -> str:
    return resources.files("workbench.ui.views").joinpath("templates", name).read_text(encoding="utf-8")


# Gradio and JupyterLab style every table and list. Naming our class three times outranks their rules.
CSS = re.sub(r"\.ow(?![\w-])", ".ow.ow.ow", asset("sections.css"))


def render(template: str, /, **values: object) -> str:
    return words.printable(_environment().get_template(template).render(values))


def fragment(macro: str, /, *arguments: object) -> str:
    """A macro of sections.html inside the element that the stylesheet is scoped to; nothing if it gave nothing."""
    body = str(getattr(_environment().get_template("sections.html").module, macro)(*arguments)).strip()
    # The last two classes keep a notebook from typesetting what lies between dollar signs.
    return f'<div class="ow tex2jax_ignore mathjax_ignore">{words.printable(body)}</div>' if body else ""


def _breakable(name: str) -> Markup:
    """A long identifier that folds at its own joints."""
    return Markup("<wbr>").join(re.split(r"(?<=[_,:.+/=])(?=[^\d])", name))


def _prose(text: str, badges: Sequence[Badge] = ()) -> Markup:
    """A sentence in which backticks mark code, and the names of these variants take their colours."""
    # A variant that was given an everyday word for a name cannot be told from that word.
    colours = {badge.name: badge.colour for badge in badges if badge.name in BACKENDS or not badge.name.isalpha()}
    names = "|".join(re.escape(name) for name in sorted(colours, key=len, reverse=True) if not name[0].isdigit())
    pieces = re.split(rf"(`[^`\n]+`|(?<![\w/.-])(?:{names or '(?!)'})(?![\w=#/'-]|[:,.+]\w))", text)
    for place in range(0, len(pieces), 2):  # A browser would fold an interval at its dash.
        parts = enumerate(re.split(r"([\d.]+–[\d.]+×)", pieces[place]))
        pieces[place] = Markup().join(
            Markup('<span class="ow-range">{}</span>').format(p) if n % 2 else p for n, p in parts
        )
    for place in range(1, len(pieces), 2):
        if (name := pieces[place]) in colours:
            pieces[place] = Markup('<span class="ow-mention" style="--ow-c: {}">{}</span>').format(colours[name], name)
        else:
            pieces[place] = Markup("<code>{}</code>").format(name[1:-1])
    return Markup().join(pieces)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("workbench.ui.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"breakable": _breakable, "prose": _prose}
    environment.tests["badge"] = lambda value: isinstance(value, Badge)
    environment.globals["words"] = words
    return environment
