"""ONNX types, tensors and attributes as short text that is equal exactly when the values are."""

import hashlib
import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

# Larger float tensors are weights, whose values are not structure. Large integer ones are masks and indices, which are.
MAX_FLOAT_ELEMENTS = 256
MAX_INTEGER_ELEMENTS = 1 << 16
_SHOWN_ELEMENTS = 8
_SHOWN_CHARACTERS = 80

# These differ from one process to the next for the same model.
_VOLATILE = frozenset({"seed", "input_pointer_scalars", "comment"})
_TYPE_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}


def text(value: str | bytes) -> str:
    """Protobuf hands over bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _type_text(element: int, dims: Iterable[object]) -> str:
    return f"{_TYPE_NAMES.get(element, 'unknown')}[{','.join(map(str, dims))}]"


def tensor_type(tensor: TensorProto) -> str:
    return _type_text(tensor.data_type, tensor.dims)


def value_type(info: onnx.ValueInfoProto) -> str:
    if not info.type.HasField("tensor_type"):
        return info.type.WhichOneof("value") or ""
    tensor = info.type.tensor_type
    return _type_text(tensor.elem_type, (d.dim_value if d.HasField("dim_value") else "?" for d in tensor.shape.dim))


def is_small(tensor: TensorProto) -> bool:
    name = _TYPE_NAMES.get(tensor.data_type, "")
    return math.prod(tensor.dims) <= (MAX_INTEGER_ELEMENTS if "int" in name or name == "bool" else MAX_FLOAT_ELEMENTS)


def _shorten(full: str) -> str:
    return full if len(full) <= _SHOWN_CHARACTERS else f"{full[:_SHOWN_CHARACTERS]}… #{_digest(full.encode())}"


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=5).hexdigest()


def tensor_value(tensor: TensorProto) -> str | None:
    """The values of a small tensor, or `None` if another file holds them."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return None
    if tensor.data_type == TensorProto.STRING:
        return _shorten(repr([text(item) for item in tensor.string_data]))
    array = numpy_helper.to_array(tensor)
    if array.ndim == 0:
        return str(array[()])
    if array.size <= _SHOWN_ELEMENTS:
        return f"[{', '.join(map(str, array.flat))}]"
    return f"[{', '.join(map(str, array.flat[:3]))}, … #{_digest(array.tobytes())}]"


def constant_tensor(node: onnx.NodeProto) -> TensorProto | None:
    """The tensor that a `Constant` node stands for, however it is spelled."""
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            return None
        if attribute.name == "value":
            return attribute.t
        for prefix, dtype in (("value_float", np.float32), ("value_int", np.int64), ("value_string", object)):
            if attribute.name.startswith(prefix):
                return numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
    return None


def _item_text(value: object) -> str:
    if isinstance(value, float):
        return str(np.float32(value))
    if isinstance(value, bytes):
        return text(value)
    if isinstance(value, TensorProto):
        return f"{tensor_type(value)} {(tensor_value(value) or '') if is_small(value) else ''}".strip()
    if isinstance(value, list):
        return f"[{', '.join(map(_item_text, value))}]"
    return " ".join(str(value).split())


def _attribute_text(attribute: AttributeProto) -> str:
    if attribute.ref_attr_name:
        return f"@{text(attribute.ref_attr_name)}"
    return _shorten(_item_text(helper.get_attribute_value(attribute)))


@lru_cache(maxsize=4096)
def _defaults(op: str, domain: str, opset: int) -> dict[str, str]:
    try:
        schema = onnx.defs.get_schema(op, min(opset, 1 << 30), domain)
    except onnx.defs.SchemaError:
        return {}
    return {name: _attribute_text(a.default_value) for name, a in schema.attributes.items() if a.default_value.type}


def attributes(node: onnx.NodeProto, domain: str, opset: int) -> dict[str, str]:
    """A node's attributes with the defaults filled in, since ORT writes them out and the exporter does not."""
    found = dict(_defaults(text(node.op_type), domain, opset))
    for attribute in node.attribute:
        name = text(attribute.name)
        # ORT keeps its own bookkeeping in attributes that start with two underscores.
        if name in _VOLATILE or name.startswith("__"):
            continue
        if attribute.type not in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
            found[name] = _attribute_text(attribute)
    return found
