"""The result of `doctor`."""

from pydantic import Field, computed_field

from workbench.experiment.base import Frozen


class Check(Frozen):
    """One thing that was looked at."""

    name: str
    ok: bool
    detail: str
    fix: str = ""
    """What to do. A check that passes may have one too, for something optional such as a GPU."""
    log: str = Field(default="", exclude=True)
    """The whole output of a failure, for the report."""


class Diagnosis(Frozen):
    """Every check, for one device."""

    device: str
    checks: tuple[Check, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(check.ok for check in self.checks)
