"""What a comparison leaves: the store, the analysis of its samples, and the graph diff."""
