"""The child side: trains one variant in a process of its own and measures it."""
