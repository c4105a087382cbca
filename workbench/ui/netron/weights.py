"""Makes ORTModule's graphs legible in Netron."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

_WEIGHT = "_original_module."


def graph_for_display(path: Path) -> bytes:
    """The file, with ORTModule's weights marked as weights.

    ORTModule passes every weight as an input, and Netron draws each input as a node of its own with a long edge, which
    spreads a model over many screens. An initializer, even one with no data, is a line inside the node that reads it.
    """
    data = path.read_bytes()
    if _WEIGHT.encode() not in data:
        return data
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        return data  # Netron has its own message for this.
    stored = {tensor.name for tensor in model.graph.initializer}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        if str(info.name).startswith(_WEIGHT) and info.name not in stored:
            dims = [dim.dim_value for dim in tensor.shape.dim]
            weight = model.graph.initializer.add(name=info.name, data_type=tensor.elem_type, dims=dims)
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="PyTorch")
    return model.SerializeToString()
