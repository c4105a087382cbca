"""Speed-ups in words, the same in every sentence, table and plot."""

from workbench.results.analysis.schema import VariantResult


def is_unchecked(variant: VariantResult) -> bool:
    """Whether it has a speed, although nobody knows that it trains the same model as PyTorch."""
    return variant.parity.verdict == "unchecked" and variant.step_ms is not None
