from tests.analysis.outcomes import compared  # noqa: F401
