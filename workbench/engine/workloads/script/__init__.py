"""Runs an unchanged training script until it starts to train, and takes over what it would train."""
