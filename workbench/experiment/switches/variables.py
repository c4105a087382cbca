"""Finds what a pasted text does with each ORTMODULE_* variable, be it shell, Python, YAML, JSON or a Dockerfile.

People paste fragments, which no language's own parser takes. So each name is read by what stands around it.
"""

import ast
import re
import shlex
import warnings
from typing import NamedTuple

_NAME = r"ORTMODULE_\w+"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_TOKEN = re.compile(rf"(?<!\S)(?:\#|//\s)[^\n]*|\bunset[ \t]+(?P<unset>[\w \t]+)|(?<![\w$/])(?P<name>{_NAME})")
_LOOK_BACK = 200
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "\u2018": "'", "’": "'", "\u00a0": " "})

_SHELL_PART = rf"""{_QUOTED}|\\[^\n]|,(?!\s|\Z|\w+=)|[^\s;&,)"'\\]"""
_SHELL_WORD = re.compile(rf"""(?P<word>(?:{_SHELL_PART})*)(?P<unclosed>["'])?""", re.DOTALL)
_LITERAL = re.compile(
    r"""(?:str\()?(?P<value>r?"(?:[^"\\\n]|\\.)*"|r?'(?:[^'\\\n]|\\.)*'|[^\s,;)\]}"'\#]"""
    r"(?:[^\s,;)\]}]| (?=[\w/]))*)"
    r"[ \t]*(?=[,;)\]}\#\n]|//|\Z)"
)
_KEY = r"""["']?[ \t]*[:=][ \t]*"""
_PAIR_NAME = rf"""(?i:\b(?:name|key)){_KEY}["']?"""
_PAIR_VALUE = rf"""["']?(?i:\bvalue){_KEY}"""

# What stands before a name, what stands between the name and its value, and the value's language. The first fit wins.
_FORMS = [
    (re.compile(rf"(?:{before})\Z"), re.compile(between), language)
    for before, between, language in (
        (r"""\$\{|%|(?:get|getenv|pop)\(\s*["']""", r"(?!=)", None),  # only read
        (r"""["']""", r"=(?!=)", "quoted"),  # docker's and cmd's "NAME=1"
        (r"""\[["']""", r"""["']\][ \t]*=(?!=)[ \t]*""", "python"),  # os.environ["NAME"] = "1"
        (r"""\(\s*["']""", rf"""["']\s*,\s*(?!["']{_NAME})""", "python"),  # os.environ.setdefault("NAME", "1")
        (_PAIR_NAME, rf"""["']?(?:[\s,]|\#[^\n]*\n)+{_PAIR_VALUE}""", "data"),  # Kubernetes' name and value
        (r"""["']""", r"""["'][ \t]*[:=](?!=)[ \t]*""", "data"),  # a quoted key
        ("", r"[ \t]*:(?:[ \t]+|$)", "data"),  # YAML
        ("", r"[ \t]*[:?]?=(?!=)(?:[ \t]+(?!\#|\w+=))?", "shell"),
        (r"(?i:\b(?:env|setenv|set_env|setx|set(?: -\w+)+))[ \t]+", r"[ \t]+(?=[^\s#])(?!\w+=)", "shell"),
        (r"(?:\A|\n)[ \t]*", r"(?:[ \t]+|,)(?=[^\s#]+[ \t]*(?:\n|\Z))", "shell"),  # a row of a table
    )
]
_VALUE_FIRST = re.compile(rf"""{_PAIR_VALUE}(?=[^\n,{{}}()]*[,\n]\s*["']?{_PAIR_NAME}\Z)""")
_SETS_DEFAULT = re.compile(r"""setdefault\(\s*["']\Z""")


class Setting(NamedTuple):
    value: str = ""
    problem: str = ""
    """Why there is no value, as a sentence."""
    may_be_code: bool = False
    """Whether the value is a bare word where Python would take it for a variable."""


UNSET = Setting(problem="The text unsets it, or leaves it empty.")
MENTIONED = Setting(problem="The text gives it no value, or only in a comment.")
COMPUTED = Setting(problem="Its value is computed. Write the value itself.")


def find_variables(text: str) -> dict[str, Setting]:
    """Every ORTMODULE_* name in the text. Of two settings of one variable the later wins, as it would when run."""
    text = text.translate(_TYPOGRAPHY)
    found = dict.fromkeys(re.findall(rf"(?<!/){_NAME}", text), MENTIONED)
    position = 0
    while token := _TOKEN.search(text, position):
        position, name = token.end(), token["name"]
        if token["unset"]:
            found |= dict.fromkeys(found.keys() & token["unset"].split(), UNSET)
        elif name in found:
            before = text[max(0, token.start() - _LOOK_BACK) : token.start()]
            if re.search(r"""(?:environ\.pop\(\s*|unsetenv\(\s*|\bdel\s+[\w.]*environ\[)["']\Z""", before):
                found[name] = UNSET
                continue
            setting, position = _setting(text, before, position)
            if setting and not (found[name].value and _SETS_DEFAULT.search(before)):
                found[name] = setting if setting.value.strip() or setting.problem else UNSET
    return found


def _setting(text: str, before: str, position: int) -> tuple[Setting | None, int]:
    """What the name that ends at `position` is set to, if anything, and where to read on."""
    for behind, between, language in _FORMS:
        if (link := between.match(text, position)) and behind.search(before):
            if language is None:
                return None, position
            if language == "quoted":
                return _shell_word(text, link.end(), opened=before[-1])
            return _shell_word(text, link.end()) if language == "shell" else _literal(text, link.end(), language)
    if value := _VALUE_FIRST.search(before):  # A pair whose keys were sorted the other way.
        return _literal(before, value.end(), "data")[0], position
    return None, position


def _shell_word(text: str, position: int, opened: str = "") -> tuple[Setting, int]:
    """`opened` is a quote that was opened in front of the name."""
    end = text.find(opened, position) + 1 if opened else position
    if opened:
        word, unclosed = opened + text[position:end], not end
    else:
        match = _SHELL_WORD.match(text, position)
        assert match
        word, unclosed, end = match["word"], bool(match["unclosed"]), match.end()
    # A quote that is left open pairs up with one on a later line, and must not swallow that line's setting.
    if unclosed or re.search(rf"\n.*{_NAME}", word):
        return Setting(problem="Its value has a quote that is never closed."), position
    # A shell expands nothing in single quotes or after a backslash.
    parts = [part for part in re.findall(_SHELL_PART, word, re.DOTALL) if not part.startswith("'")]
    if any(re.search(r"[$`]", re.sub(r"\\.", "", part)) for part in parts):
        return Setting(problem=f"Its value depends on the shell ({word[:80]}). Write the value itself."), end
    if "(" in parts or "{" in parts or re.match(r"[ \t]+(?:[+%/]|if)\s", text[end : end + 20]):
        return COMPUTED, end
    is_argument = word.replace(".", "_").isidentifier() and text[end : end + 1] in (",", ")")
    return Setting("".join(shlex.split(word)), may_be_code=is_argument), end


def _literal(text: str, position: int, language: str) -> tuple[Setting, int]:
    if not (match := _LITERAL.match(text, position)):
        return UNSET if text[position : position + 1] in ("", "\n", "#") else COMPUTED, position
    value, end = match["value"], match.end()
    if re.fullmatch(rf"r?(?:{_QUOTED})|'.*'", value):
        try:
            with warnings.catch_warnings(action="ignore"):  # Of a backslash in a Windows path.
                value = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            value = value[1:-1]
        return COMPUTED if language == "data" and re.search(r"\$|\{\{", value) else Setting(value), end
    if re.search(r"""[$({\["']|^[*&!>|]""", value):  # A call, a template, or one of YAML's own marks.
        return COMPUTED, end
    if value in ("null", "None", "~"):
        return UNSET, end
    in_code = language == "python" or text[end : end + _LOOK_BACK].lstrip()[:1] in (",", ")", "}")
    return Setting(value, may_be_code=in_code and "/" not in value), end
