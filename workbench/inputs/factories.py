"""The functions behind this process's last comparisons. Refining one needs its function, which no store can hold."""

from workbench.inputs.preparing import Factory

_MOST = 16
_by_id: dict[str, Factory] = {}


def remember(id: str, factory: Factory) -> None:
    _by_id[id] = factory
    if len(_by_id) > _MOST:
        del _by_id[next(iter(_by_id))]


def recall(id: str) -> Factory | None:
    return _by_id.get(id)
