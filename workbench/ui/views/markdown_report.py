"""A comparison as Markdown for a pull request: the decision, the table, the main findings, and the rest folded away."""

import re

from workbench.experiment.search import Search
from workbench.inputs.reproduce import command, python_call
from workbench.results.analysis import Analysis
from workbench.results.analysis.schema import Finding
from workbench.ui.views import facts, pairs_table, switch_tables
from workbench.ui.views.palette import Badge
from workbench.ui.views.summary_table import DETAILS, details_table, summary_table
from workbench.ui.views.tables import Cell, Table

_LEADS = {"problem": "**Problem:** ", "warning": "**Caution:** ", "insight": "**Why:** ", "next": "**Try next:** "}
# Also what GitHub would turn into a link or an emoji: `://`, `www.`, `:name:`.
_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")


def markdown(analysis: Analysis) -> str:
    record, advised, pairs = analysis.record, analysis.recommendation.for_others(), pairs_table.pairs_table(analysis)
    shell = command(record.experiment)
    about = [facts.title(record)] * bool(analysis.label) + [*facts.chips(record), facts.stamp(analysis)]
    folded = [finding for finding in analysis.findings if finding.folded]
    blocks = [
        f"## {_text(analysis.label or facts.title(record))}",
        _text(" · ".join(about)),
        advised.warning and _LEADS["problem"] + _prose(advised.warning),
        f"**Recommendation:** {_prose(advised.advice)}",
        advised.paste and _fenced(advised.paste, "sh" if advised.paste.startswith("ort-workbench") else "python"),
        *_ranking(record.search),
        *map(_table, summary_table(analysis).parts()),
        _findings([finding for finding in analysis.findings if not finding.folded]),
        _folded(facts.more_findings(folded), _findings(folded)),
        _folded(DETAILS, *map(_table, details_table(analysis).parts()), _text(facts.reuse(analysis))),
        _folded(pairs_table.TITLE, pairs_table.CAPTION, *map(_table, pairs.parts())) if pairs else "",
        "Reproduce it:",
        _fenced(shell, "sh") if shell else _fenced(python_call(record.experiment), "python"),
        _folded("Workload", _facts(facts.workload(record))),
        _folded("Environment", _facts(facts.environment(record))),
        _folded("Method", _facts(facts.method(analysis))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _ranking(search: Search | None) -> list[str]:
    if not (search and search.base):
        return []
    return [*map(_table, switch_tables.ranking_table(search).parts()), _text(switch_tables.caption(search))]


def _text(text: str) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", re.sub(r"[\s\x00-\x1f]+", " ", text))
    # No backslash stops GitHub from notifying @someone; a word joiner does.
    return re.sub(r"(?<!\w)@(?=\w)", "@&#8288;", escaped)


def _prose(text: str) -> str:
    """A sentence whose backticks stay code. Nothing inside a code span is markup."""
    pieces = re.split(r"(?<!`)(`[^`\n\r]+`)(?!`)", text)
    return "".join(piece if place % 2 else _text(piece) for place, piece in enumerate(pieces))


def _cell(cell: Cell) -> str:
    tag = f"**{cell.tag}**" if cell.tone or cell.style == "large" else cell.tag
    main = " ".join(filter(None, [_text(cell.text), tag]))
    return "<br>".join(filter(None, [main, cell.note and f"<sub>{_text(cell.note)}</sub>"])) or "–"


def _table(table: Table) -> str:
    lines = [[table.corner, *(_text(c.name if isinstance(c, Badge) else c) for c in table.columns)]]
    lines.append(["---"] * len(lines[0]))
    for title, rows in table.groups:
        if title:
            lines.append([f"**{title}**", *[""] * len(table.columns)])
        lines += [[_text(row.label), *map(_cell, row.cells)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _findings(findings: list[Finding]) -> str:
    return "\n".join(f"- {_LEADS.get(finding.kind, '')}{_prose(finding.text)}" for finding in findings)


def _facts(pairs: dict[str, str]) -> str:
    return "\n".join(f"- **{_text(name)}:** {_text(value)}" for name, value in pairs.items() if value)


def _folded(title: str, *blocks: str) -> str:
    body = "\n\n".join(filter(None, blocks))
    return body and f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
