"""Variants of which the same is to be said share one finding."""

from collections.abc import Iterator

from workbench.results.analysis.schema import Finding, FindingKind
from workbench.words import listing


def grouped(kind: FindingKind, said: dict[str, tuple[str, str]]) -> Iterator[Finding]:
    """`said` has, by each variant's name, the words before that name and the words after it."""
    for before, after in dict.fromkeys(said.values()):
        names = [name for name in said if said[name] == (before, after)]
        text = f"{before}{listing(names, most=8)}{after}"
        yield Finding(kind=kind, variant=names[0] if len(names) == 1 else None, text=text)
