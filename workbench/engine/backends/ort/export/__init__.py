"""From a module to its forward graph: the trace, what it records, and its cache."""
