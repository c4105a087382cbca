"""What is known of each variant while its comparison runs."""

from dataclasses import dataclass

from workbench.results.analysis import repair, speeds
from workbench.results.analysis.schema import VariantResult
from workbench.runner import Progress
from workbench.ui.views.summary_table import parity_cell, speed_cell, tagged
from workbench.ui.views.tables import Cell

# The browser often shares its cores with the variants being timed, so it is given little to draw.
TEXT_EVERY_S = 1.0
PLOTS_EVERY_S = 3.0


@dataclass(frozen=True)
class SoFar:
    training: Cell
    speed: Cell


def so_far(progress: Progress) -> list[SoFar]:
    """One for each of `progress.variants`."""
    analysis, found = progress.analysis, {}
    if analysis:
        experiment = analysis.record.experiment
        for variant, asked, measured in zip(
            analysis.variants, experiment.variants, analysis.record.variants, strict=True
        ):
            training = _training(
                variant, experiment.is_reference(asked), bool(measured.check and measured.check.complete)
            )
            found[variant.name] = SoFar(training, _speed(variant, analysis.variants[0]))
    return [found.get(variant.name, SoFar(Cell(), Cell())) for variant in progress.variants]


def time_left(progress: Progress) -> str:
    if (seconds := progress.seconds_left) is None:
        return ""
    if seconds < 100:
        return f"up to about {max(seconds, 1):.0f} s left"
    return f"up to about {seconds / 60:.0f} min left" if seconds < 6000 else f"up to about {seconds / 3600:.1f} h left"


def _training(variant: VariantResult, is_reference: bool, is_checked: bool) -> Cell:
    if variant.status in repair.OUTCOMES:
        return tagged(variant.status, note=variant.message)
    if is_reference:
        return Cell("the reference", style="faint")
    if variant.parity.verdict == "unchecked" and not is_checked:
        return Cell("not checked yet", style="faint")
    return parity_cell(variant)


def _speed(variant: VariantResult, baseline: VariantResult) -> Cell:
    if variant is baseline:
        return Cell("the baseline", style="faint")
    if variant.speedup:
        return speed_cell(variant.speedup, variant, baseline)
    if ratio := variant.provisional_ratio:
        return Cell(
            speeds.roughly(ratio), tag=speeds.provisional(variant, baseline), note="a few steps, no interval yet"
        )
    return Cell()
