"""Says in words what happened in a region."""

from collections import Counter
from collections.abc import Sequence

from workbench.results.graphs.edits import Edits
from workbench.results.graphs.model import Vertex
from workbench.results.graphs.operators import is_recomputed
from workbench.results.graphs.regions import Region

_NAMED = 3


def describe(edits: Edits, region: Region) -> str:
    """A clause with no full stop, free of node names, so that it is equal for the same change in another layer."""
    removed = [edits.before.vertices[index] for index in region.removed]
    added = [edits.after.vertices[index] for index in region.added]
    clauses = []
    if removed and added:
        clauses.append(f"{_nodes(removed, brief=len(added) == 1)} became {_nodes(added)}")
    elif added:
        again = all(map(is_recomputed, added))
        clauses.append(f"{_nodes(added)} {_be(added, again)} {'recomputed' if again else 'added'}")
    elif removed:
        again = all(map(is_recomputed, removed))
        clauses.append(f"{_nodes(removed)} {_be(removed, again)} {'no longer recomputed' if again else 'removed'}")
    changed = Counter((edits.before.vertices[index].op, edits.changed[index]) for index in region.changed)
    if len(changed) > 2 or (clauses and changed):
        clauses.append(f"{_nodes([edits.before.vertices[index] for index in region.changed])} changed")
    else:
        for (op, differences), count in sorted(changed.items()):
            more = [f"{len(differences) - _NAMED} more"] if len(differences) > _NAMED else []
            clauses.append(f"{_counted(op, count)} changed: {_listed([*differences[:_NAMED], *more])}")
    text = "; ".join(clauses)
    return text[0].upper() + text[1:] if text.startswith("one ") else text


def _be(nodes: Sequence[Vertex], present: bool) -> str:
    return (("was", "were"), ("is", "are"))[present][len(nodes) > 1]


def _counted(op: str, count: int) -> str:
    return f"one {op}" if count == 1 else f"{count} {op}"


def _nodes(nodes: Sequence[Vertex], brief: bool = False) -> str:
    """ "one Gelu", "Add and Gelu", or "7 nodes (3 Mul, 2 Add, Tanh, …)"."""
    ops = sorted(Counter(node.op for node in nodes).items(), key=lambda item: (-item[1], item[0]))
    if len(ops) == 1:
        return _counted(*ops[0]) + (" nodes" if len(nodes) > 1 else "")
    names = [op if count == 1 else f"{count} {op}" for op, count in ops]
    if len(nodes) <= _NAMED:
        return _listed(names)
    if brief:
        return f"{len(nodes)} nodes"
    return f"{len(nodes)} nodes ({', '.join(names[:_NAMED])}{', …' if len(names) > _NAMED else ''})"


def _listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def repetition(modules: Counter[str]) -> str:
    """How often a change occurs, given how often it does in each module: ", in each of 4 layers"."""
    total, each = modules.total(), max(modules.values())
    if total == 1:
        return ""
    if len(modules) == 1:
        return f", in {total} places"
    if each * len(modules) != total:
        return f", in {total} places over {len(modules)} layers"
    return f", {'' if each == 1 else 'twice ' if each == 2 else f'{each} times '}in each of {len(modules)} layers"
