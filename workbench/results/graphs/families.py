"""Families of operators, in which PyTorch's and ORT's times can be set side by side.

They differ at their edges: PyTorch counts a bias under matrix multiply, and its fused attention includes the products.
"""

import re

# Searched in order in the name, in lower case and without underscores. The first match wins.
_FAMILIES = {
    "compiled kernels": r"^compiledkernels|^triton",
    "loss": r"loss|crossentropy|logsoftmax|kldiv",
    "GELU": r"(?<!quick)gelu",
    "softmax/attention": r"softmax|attention",
    "dropout": r"dropout|bernoulli",
    "normalisation": r"(layer|batch|group|instance|rms)norm",
    "matrix multiply": r"matmul|gemm|einsum|^(linear|bilinear|b?mm|addb?mm|baddbmm|mv|addmv|dot)$",
    "embedding": r"embedding",
    "convolution": r"^(fused|mkldnn|cudnn|slow|thnn)?conv(?!ert)",
    "pooling": r"pool",
    "copies/reshapes": (
        r"^(reshape|(unsafe)?view|transpose|t$|permute|(un)?squeeze|(un)?flatten|expand|tile|repeat|concat|cat$|stack"
        r"|split|chunk|unbind|slice|select|narrow|(shrunken)?gather|scatter|index|(constant)?pad|cast|to$|tocopy|typeas"
        r"|copy|clone|contiguous|identity|memcpy|shape|size|detach|alias|asstrided|flip|roll|empty|zero|ones|full|fill"
        r"|new|constantofshape|a?range|accumulategrad|inplaceaccumulator)"
    ),
    "elementwise": (
        r"^(add|r?sub|mul|div|truediv|neg|abs|sign|pow|r?sqrt|square|reciprocal|exp|log|erf|sin|cos|tanh|(hard)?sigmoid"
        r"|(leaky|p)?relu6?|[sc]?elu|silu|quickgelu|mish|hardswish|softplus|clip|clamp|where|maskedfill|floor|ceil|round"
        r"|scale|(scaled)?sum|mean|min(imum)?|max(imum)?|eq|ne|[lg][te]|equal|(less|greater)(orequal)?|not|i?and|i?or|xor"
        r"|logical\w+|bitwise\w+|reduce\w+|threshold|isnan)(grad|backward\d*)?$"
    ),
}
_PATTERNS = {family: re.compile(pattern) for family, pattern in _FAMILIES.items()}


def operator_family(operator: str) -> str:
    """The family of an operator from either profiler: `aten::linear` and `FusedMatMul` are both "matrix multiply"."""
    name = operator.lower().removeprefix("aten::").removeprefix("aten ").replace("_", "").replace(" ", "")
    return next((family for family, pattern in _PATTERNS.items() if pattern.search(name)), "other")
