"""`ort_share`: how much of the arithmetic ORT ran. Forward passes are counted; backward runs where its forward did."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from workbench.engine.backends.ort.capture.counting import ROUTED
from workbench.engine.backends.ort.context import Setup
from workbench.experiment.observations import InPyTorch

FELL_BACK_BELOW = 0.5
MOST_PLACES = 50


class Share:
    """Adds up the arithmetic on both sides."""

    def __init__(self) -> None:
        self._ran_in_ort = False
        self._in_ort = 0.0
        self._in_pytorch: Counter[InPyTorch] = Counter()

    def add_graph(self, setup: Setup, flops: float) -> None:
        """Add runs of an ORT graph. Its callbacks take the part of `flops` that they took on its first run."""
        called = setup.called_flops
        whole = max(setup.flops, sum(called.values()), 1)
        self._ran_in_ort = True
        self._in_ort += flops * (1 - sum(called.values()) / whole)
        self.add_pytorch({place: flops * part / whole for place, part in called.items()})

    def add_pytorch(self, flops: Mapping[InPyTorch, float] | Iterable[InPyTorch]) -> None:
        """Add arithmetic by place, or places that have none."""
        self._in_pytorch.update(flops if isinstance(flops, Mapping) else dict.fromkeys(flops, 0))

    def fields(self) -> dict[str, Any]:
        """Return `ort_share`, `in_pytorch` and `fallback_reason` for the report."""
        whole = self._in_ort + self._in_pytorch.total()
        share = self._in_ort / whole if whole else float(self._ran_in_ort)
        places = [
            place.model_copy(update={"share": flops / (whole or 1)}) for place, flops in self._in_pytorch.most_common()
        ]
        # What a switch hands to PyTorch on purpose is no sign that ORT could not run the model.
        unasked = [place for place in places if place.reason not in ROUTED]
        reason = None
        if share + sum(place.share for place in places if place.reason in ROUTED) < FELL_BACK_BELOW:
            reason = f"ORT ran {int(share * 100)}% of the arithmetic." + "".join(map(_largest, unasked[:1]))
        return {"ort_share": share, "in_pytorch": tuple(places[:MOST_PLACES]), "fallback_reason": reason}


def of_trace(setup: Setup, has_run: bool) -> dict[str, Any]:
    """Return the same fields for a traced module, from its first batch."""
    if setup.fallback_reason is not None:
        return {"ort_share": 0.0, "fallback_reason": setup.fallback_reason}
    share = Share()
    share.add_graph(setup, max(setup.flops, sum(setup.called_flops.values())))
    return share.fields() if has_run else {}


def _largest(place: InPyTorch) -> str:
    where = f" at {place.file}:{place.line}" if place.file else ""
    return f" The largest part in PyTorch is {place.operator or 'the code'}{where}: {place.reason}."
