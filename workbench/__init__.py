"""Find out what ORTModule does for a PyTorch model."""
