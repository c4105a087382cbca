"""A comparison's recommendation, and the runs that it leads to."""

from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from workbench.notebook import controls
from workbench.results.analysis import Analysis
from workbench.ui.forms.advice import Advice
from workbench.ui.forms.follow_ups import FollowUp
from workbench.ui.views import sections

Follow = Callable[[Analysis, FollowUp], None]
_MOST_FOLLOW_UPS = 4


class AdviceBox(widgets.VBox):
    """Without `follow` it has no buttons, since only the panel can run them."""

    def __init__(self, follow: Follow | None) -> None:
        self._follow, self._words = follow, widgets.HTML()
        self._analysis: Analysis | None = None
        self._offered: list[FollowUp] = []
        self._buttons = [
            controls.button("", partial(self._press, place), "once", "hidden") for place in range(_MOST_FOLLOW_UPS)
        ]
        super().__init__([self._words, controls.row(*self._buttons)])
        controls.styled(self, "advice", "hidden")

    def show_own(self, analysis: Analysis | None) -> None:
        """What this comparison alone recommends."""
        if analysis is None or analysis is not self._analysis:
            self.show(Advice.of(analysis) if analysis else None)

    def withdraw(self, why: str) -> None:
        self.show(None)
        self._words.value = sections.notice(why, "warn")
        controls.mark(self, "hidden", False)

    def show(self, advice: Advice | None) -> None:
        self._analysis = advice.analysis if advice else None
        self._offered = advice.follow_ups if advice and self._follow else []
        self._words.value = advice.html(in_python=True) if advice else ""
        for place, button in enumerate(self._buttons):
            controls.mark(button, "hidden", place >= len(self._offered))
        for button, offer in zip(self._buttons, self._offered, strict=False):
            button.description, button.tooltip = offer.label, offer.help
            controls.mark(button, "advised", offer.advised)
        controls.mark(self, "has-button", any(offer.advised for offer in self._offered))
        controls.mark(self, "hidden", advice is None)

    def enable(self, enabled: bool) -> None:
        for button in self._buttons:
            button.disabled = not enabled

    def _press(self, place: int) -> None:
        if self._follow and self._analysis and place < len(self._offered):
            self._follow(self._analysis, self._offered[place])
