"""Asks a provider whether it has a kernel for a node. ORT cannot list them, so this makes a session of that node."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import onnx
from onnx import helper
from onnxruntime import GraphOptimizationLevel, SessionOptions

from workbench.engine.backends.ort.cuda import provider

_NO_KERNEL = ("NOT_IMPLEMENTED", "Type Error", "assigned to the default CPU EP")
_TYPES = {f"tensor({name.lower()})": number for name, number in onnx.TensorProto.DataType.items()}


@dataclass(frozen=True)
class Probe:
    """What a provider makes of one node."""

    runs: bool
    """False only if ORT refuses the node's types. It may have other objections to a node that stands alone."""
    whole: bool = True
    """Whether it runs as one kernel, and not spelled out in other operators."""
    output_types: tuple[int, ...] = ()


def probe(node: onnx.NodeProto, types: Mapping[str, int], opset: int, gpu: int | None) -> Probe:
    """Try a node on that GPU alone, or on the CPU. `types` holds those of its inputs, and of any of its outputs."""
    inputs = [f"input_{index}" if name else "" for index, name in enumerate(node.input)]
    while inputs and not inputs[-1]:  # ORT can crash on an empty last input
        inputs.pop()
    outputs = [f"output_{index}" if name else "" for index, name in enumerate(node.output)]
    alone = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs)
    alone.attribute.extend(node.attribute)

    def declared(names: list[str], originals: Sequence[str]) -> list[onnx.ValueInfoProto]:
        kinds = {name: types.get(original) for name, original in zip(names, originals, strict=False) if name}
        return [
            helper.make_tensor_value_info(name, kind, None) if kind else helper.make_empty_tensor_value_info(name)
            for name, kind in kinds.items()
        ]

    graph = helper.make_graph([alone], "probe", declared(inputs, node.input), declared(outputs, node.output))
    opsets = [helper.make_opsetid(domain, version) for domain, version in ({node.domain: 1} | {"": opset}).items()]
    return _try_session(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString(), gpu)


@cache
def _try_session(model: bytes, gpu: int | None) -> Probe:
    options = SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    providers, provider_options = ["CPUExecutionProvider"], [{}]  # type: ignore[var-annotated]
    if gpu is not None:
        provider.prepare(gpu)
        providers, provider_options = [provider.name()], [{"device_id": str(gpu)}]
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        options.optimized_model_filepath = file.name
        try:
            session = provider.StrictSession(model, options, providers, provider_options)
        except Exception as error:
            return Probe(runs=not any(sign in str(error) for sign in _NO_KERNEL))
        graph = onnx.load(file.name).graph
    computing = [node.op_type for node in graph.node if not node.op_type.startswith("Memcpy")]
    return Probe(
        runs=True,
        whole=computing == [onnx.load_from_string(model).graph.node[0].op_type],
        output_types=tuple(_TYPES.get(value.type, 0) for value in session.get_outputs()),
    )
