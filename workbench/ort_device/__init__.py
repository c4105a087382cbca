"""The experimental `ort` device: PyTorch's operators, one at a time, on ONNX Runtime's kernels.

Importing this package is cheap and registers nothing: torch and ORT load in `enable`.

Operators accept a mix of `cpu` and `ort` tensors. Sparse tensors and `torch.Generator(device="ort")` raise an error. A
tensor that grows with `resize_` leaves its views behind. `torch.UntypedStorage(size, device="ort")` crashes the
process, since PyTorch takes an allocator only from C++; copying, pickling and saving work.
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
