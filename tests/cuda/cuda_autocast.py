"""Replaces the rules of the CPU's autocast by CUDA's, which torch's own header lists.

They are registered with the dispatcher, so they also apply inside composite operators, and the tracer sees what it
would on a GPU. That matters at the loss: the CPU casts `cross_entropy`'s logits to float32 first, and CUDA does not.
"""

import re
import warnings
from functools import partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_HEADER = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
_KEY = "AutocastCPU"
_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)
_libraries = []  # A registration lasts as long as its library.


def install():
    """For the rest of this process."""
    rules = {"LOWER_PRECISION_FP": _narrow, "FP32": _wide, "FP32_SET_OPT_DTYPE": _wide_result, "PROMOTE": _widest}
    kernels = {name.removeprefix("aten::"): torch.library.fallthrough_kernel for name in _cast_on_the_cpu()}
    for macro, rule in rules.items():
        kernels |= {name: partial(_call, _operator(name), rule) for name in _listed(macro)}
    _libraries.append(torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings(action="ignore"):  # of each kernel that is replaced
        for name, kernel in kernels.items():
            _libraries[-1].impl(name, kernel, _KEY)


def _cast_on_the_cpu():
    return [name for name in torch._C._dispatch_get_registrations_for_dispatch_key(_KEY) if name.startswith("aten::")]


def _listed(macro):
    entries = _HEADER.read_text().partition(f"#define AT_FORALL_{macro}(_)")[2].partition("\n\n")[0]
    return [entry.replace(", ", ".") for entry in re.findall(r"_\((.+?)\)", entries)]


def _operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _call(operator, rule, *args, **kwargs):
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        args, kwargs = rule(operator, args, kwargs)
        return operator(*args, **kwargs)


def _cast(arguments, dtype):
    return tree_map_only(
        torch.Tensor, lambda tensor: tensor.to(dtype) if tensor.dtype in _CASTABLE else tensor, arguments
    )


def _narrow(operator, *arguments):
    return _cast(arguments, torch.get_autocast_dtype("cpu"))


def _wide(operator, *arguments):
    return _cast(arguments, torch.float32)


def _widest(operator, *arguments):
    has_wide = any(getattr(leaf, "dtype", None) == torch.float32 for leaf in tree_leaves(arguments))
    return _wide(operator, *arguments) if has_wide else arguments


def _wide_result(operator, args, kwargs):
    named = dict(zip((formal.name for formal in operator._schema.arguments[1:]), args[1:], strict=False)) | kwargs
    if args[0].dtype in _CASTABLE and named.get("dtype") is None:
        named["dtype"] = torch.float32
    return args[:1], named
