"""What the latest training steps of a guarded module ran, and where."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from workbench.engine.backends.ort.capture.program import Program
from workbench.engine.backends.ort.capture.share import Counting, Share
from workbench.engine.backends.ort.capture.subgraph import Shapes, Subgraph
from workbench.experiment.observations import InPyTorch

RECENT_CALLS = 16
_NOT_CAPTURED = "TorchDynamo did not capture this code"


@dataclass(eq=False)
class Call:
    """One call of the model."""

    in_training: bool
    counting: Counting | None = None
    programs: list[Program] = field(default_factory=list)
    runs: list[tuple[Subgraph, Shapes]] = field(default_factory=list)

    @property
    def route(self) -> tuple[int, ...]:
        return tuple(id(subgraph) for subgraph, _ in self.runs)


class RecentCalls:
    """Counting slows PyTorch's operators. So a call that runs the same subgraphs as a counted one is not counted."""

    def __init__(self, notes: Mapping[InPyTorch, None]) -> None:
        self._recent: deque[Call] = deque(maxlen=RECENT_CALLS)
        self._counted: dict[tuple[int, ...], Call] = {}
        self._calls = 0
        self._is_behind = False
        self.current = Call(False)
        self.notes = notes
        """Why Dynamo gave up on a function."""

    @contextmanager
    def recording(self, in_training: bool) -> Iterator[Call]:
        self._calls += in_training
        # Now and then all the same, since PyTorch's part can change while ORT's does not.
        is_due = in_training and (self._is_behind or self._calls.bit_count() == 1)
        call = self.current = Call(in_training, Counting(_NOT_CAPTURED) if is_due else None)
        with call.counting or nullcontext():
            yield call
        if in_training:
            self._recent.append(call)
            if call.counting:
                routes = {recent.route for recent in self._recent}
                self._counted = {r: c for r, c in self._counted.items() if r in routes} | {call.route: call}
                self._is_behind = not routes <= self._counted.keys()
            elif call.route not in self._counted:
                self._is_behind = True

    def forget(self, program: Program) -> None:
        """Let go of the calls that ran a program which will not run again."""
        self._recent = deque((call for call in self._recent if program not in call.programs), RECENT_CALLS)
        self._counted = {route: call for route, call in self._counted.items() if program not in call.programs}

    def subgraphs(self) -> list[Subgraph]:
        return list(dict.fromkeys(subgraph for call in self._recent for subgraph, _ in call.runs))

    def fields(self) -> dict[str, Any]:
        """Return the report's fields about ORT's share."""
        calls = Counter(self._counted[call.route] for call in self._recent if call.route in self._counted)
        if not calls:
            return {}
        share = Share()
        # Where ORT ran everything, or one graph did, the amount makes no difference.
        subgraphs = self.subgraphs()
        is_split = any(call.counting and call.counting.flops for call in calls) or (
            len(subgraphs) > 1 and any(subgraph.manager.setup.called_flops for subgraph in subgraphs)
        )
        for call, times in calls.items():
            assert call.counting is not None
            share.add_pytorch({place: flops * times for place, flops in call.counting.flops.items()})
            share.add_pytorch(place for program in call.programs for place in program.places())
            for subgraph, shapes in call.runs:
                share.add_graph(subgraph.manager.setup, subgraph.flops(shapes) * times if is_split else 1)
        share.add_pytorch(self.notes.keys())
        return share.fields() | {"graph_count": len(subgraphs)}
