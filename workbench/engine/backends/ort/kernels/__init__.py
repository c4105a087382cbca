"""Sends operators to PyTorch: those that ORT runs slowly (`torch_kernels`) or not at all (`torch_fallback`)."""
