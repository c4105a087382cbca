"""The parity check in the workers: a variant records steps of its own, and eager repeats them."""
