"""The training that `doctor` runs to check an installation."""
