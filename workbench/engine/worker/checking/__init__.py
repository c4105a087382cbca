"""The parts of the `check` role."""
