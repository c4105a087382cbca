"""The frozen types that every layer shares: what to run, and what was measured."""
