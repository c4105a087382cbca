"""The experimental `ort` device: PyTorch's operators, one at a time, on ONNX Runtime's kernels.

Importing this package is cheap and registers nothing: torch and ORT load in `enable`.
"""

from workbench.errors import InputError
from workbench.ort_device.call_counts import reset_usage, usage

__all__ = ["enable", "reset_usage", "usage"]


def enable() -> None:
    """Make `tensor.to("ort")` work in this process, for good. A second call does nothing."""
    import torch

    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        raise InputError(
            f"The ort device needs a PyTorch that lets Python define a device, and {torch.__version__} does not. "
            "Install torch 2.13, or use the cpu device."
        )
    from workbench.ort_device import registration

    registration.register()
