"""ORT's CUDA provider beside a current torch."""
