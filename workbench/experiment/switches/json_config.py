"""ORTModule's own JSON configuration, as read by its `experimental.json_config.load_from_json`."""

import json

from workbench.errors import InputError, did_you_mean
from workbench.experiment.base import Value
from workbench.experiment.switches.switch import Switch
from workbench.experiment.switches.table import SWITCHES

JSON_KEYS = {
    "propagate_cast_ops_strategy": "PropagateCastOps.Strategy",
    "propagate_cast_ops_level": "PropagateCastOps.Level",
    "propagate_cast_ops_allow": "PropagateCastOps.Allow",
    "use_external_gpu_allocator": "UseExternalGPUAllocator",
    "enable_custom_autograd_function": "EnableCustomAutogradFunction",
    "enable_grad_acc_optimization": "EnableGradAccOptimization",
    "run_symbolic_shape_infer": "RunSymbolicShapeInference",
    "use_static_shape": "UseStaticShape",
    "skip_check": "SkipCheck",
    "log_level": "DebugOptions.LogLevel",
    "save_onnx": "DebugOptions.SaveONNX",
    "onnx_prefix": "DebugOptions.ONNXPrefix",
    "save_onnx_path": "DebugOptions.SaveONNXPath",
    "use_memory_efficient_gradient": "UseMemoryEfficientGradient",
    "fallback_policy": "FallbackPolicy",
    "onnx_opset_version": "OnnxOpsetVersion",
}
_NAMES = {key.lower(): name for name, key in JSON_KEYS.items()}


def parse_json_config(text: str) -> dict[str, Value]:
    """Return the switches that a JSON configuration sets."""
    return {json_switch(key).name: json_switch(key).coerce(value) for key, value in json_settings(text).items()}


def json_settings(text: str) -> dict[str, object]:
    """Return a configuration's values, by keys such as `DebugOptions.LogLevel`."""
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The configuration is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise InputError('A JSON configuration must be an object, such as {"UseStaticShape": true}.')
    flat: dict[str, object] = {}
    for key, value in config.items():
        flat |= {f"{key}.{inner}": item for inner, item in value.items()} if isinstance(value, dict) else {key: value}
    # An empty prefix is ORT's own default, which it refuses only when saving.
    return {key: value for key, value in flat.items() if (_NAMES.get(key.lower()), value) != ("onnx_prefix", "")}


def json_switch(key: str) -> Switch:
    if key.lower() not in _NAMES:
        hint = did_you_mean(key[:100], JSON_KEYS.values())
        raise InputError(f"ORTModule's JSON configuration has no setting '{key[:100]}'.{hint}")
    return SWITCHES[_NAMES[key.lower()]]
