"""Patches ORT's path from a module to a forward graph, so that the steps in `hooks` run.

ORT calls these as static methods of one class, so they are replaced on that class. Each leaves an ORTModule that
`wrap` did not make as it is.
"""

import copy
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial, wraps
from typing import Any

import onnxruntime
import torch
from onnxruntime.training.ortmodule import _execution_agent, _io, _logger
from onnxruntime.training.ortmodule import _graph_transition_manager as transition
from onnxruntime.training.ortmodule._execution_agent import InferenceAgent, TrainingAgent
from torch.utils._pytree import tree_map

from workbench.engine.backends.ort import hooks
from workbench.engine.backends.ort.context import Setup, current_setup
from workbench.engine.backends.ort.cuda import provider
from workbench.engine.backends.ort.export import label_sparsity, padding, stored_exports
from workbench.engine.backends.ort.kernels import callbacks
from workbench.engine.backends.ort.mends import batch_norm, generation_cache
from workbench.engine.overlays import Overlay


def install() -> None:
    """Apply the patches."""
    transition.torch = Overlay(torch, onnx=Overlay(torch.onnx, export=_trace))
    _execution_agent.onnxruntime = Overlay(onnxruntime, InferenceSession=provider.StrictSession)
    _logger._suppress_os_stream_output = partial(_hide_output, _logger._suppress_os_stream_output)
    for name, patch in (
        ("_export_model", _export_model),
        ("_post_export_process", _post_process),
        ("_infer_shapes", stored_exports.with_shapes),
        ("_reprocess_check", _gradients_changed),
        ("_add_check_label_sparsity_hook", _watch_labels),
        ("_add_check_embedding_sparsity_hook", _watch_embeddings),
    ):
        stock = getattr(transition.GraphTransitionManager, name)
        setattr(transition.GraphTransitionManager, name, staticmethod(_for_wrapped_modules(stock, patch)))
    _io.can_module_be_deep_cloned = _for_wrapped_modules(_io.can_module_be_deep_cloned, lambda *_: True)  # see weights
    for agent, name in (
        (TrainingAgent, "run_forward"),
        (TrainingAgent, "run_backward"),
        (InferenceAgent, "run_forward"),
    ):
        setattr(agent, name, callbacks.raising_kept(getattr(agent, name)))


def _for_wrapped_modules(stock: Callable[..., Any], patch: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*args: Any, **kwargs: Any) -> Any:
        setup = current_setup()
        return stock(*args, **kwargs) if setup is None else patch(setup, stock, *args, **kwargs)

    return choose


@wraps(torch.onnx.export)  # ORT reads the signature
def _trace(module: torch.nn.Module, inputs: Any, output: Any, **kwargs: Any) -> Any:
    """Upstream fault: ORT relies on the TorchScript exporter, which is no longer torch's default."""
    with ExitStack() as stack:
        if setup := current_setup():
            for step in hooks.AROUND_TRACE:
                stack.enter_context(step(setup))
        export = partial(torch.onnx.export, module, inputs, output, **kwargs, dynamo=False)
        return stored_exports.translated(export, output, kwargs, setup) if setup else export()


def _hide_output(stock: Callable[..., Any], **kwargs: Any) -> AbstractContextManager[None]:
    """Upstream fault: the export fails where stdout is not a file, as in notebooks and under redirect_stdout."""
    try:
        for stream in (sys.stdout, sys.stderr):
            stream.fileno()
            stream.flush()  # or what the user printed earlier is hidden too
    except (AttributeError, OSError, ValueError):
        return nullcontext()
    return stock(**kwargs)


def _export_model(setup: Setup, stock: Callable[..., Any], **kwargs: Any) -> Any:
    inputs = kwargs["model_info_for_export"]
    setup.input_shapes = dict(zip(inputs.onnx_graph_input_names, inputs.onnx_graph_input_shapes, strict=True))
    inputs.onnx_graph_input_dynamic_axes_map.update(setup.input_axes or {})
    flattened = kwargs["flattened_module"]
    flattened._args_schema, flattened._kwargs_schema = tree_map(
        _keep_flag, (flattened._args_schema, flattened._kwargs_schema)
    )

    def export() -> Any:
        setup.mends, setup.trace_notes, setup.label_density = [], [], None
        setup.frozen_sizes, setup.attributes_read = [], {}
        with padding.only_where_harmless(setup, flattened, kwargs["flatten_module_inputs"]), ExitStack() as stack:
            for step in hooks.AROUND_EXPORT:
                stack.enter_context(step(setup))
            return stock(**kwargs | {"ortmodule_cache_dir": ""})  # see stored_exports

    return stored_exports.exported(
        partial(generation_cache.export_without_cache_if_need_be, export, setup), setup, kwargs
    )


def _keep_flag(stub: Any) -> Any:
    """Upstream fault: a bool argument reaches forward as a tensor, so `flag is True` fails."""
    return {f"{bool}_{flag}": flag for flag in (False, True)}.get(getattr(stub, "dtype", ""), stub)


def _post_process(setup: Setup, stock: Callable[..., Any], *, exported_model_info: Any, **kwargs: Any) -> Any:
    exported = copy.copy(exported_model_info)
    exported.exported_model = copy.deepcopy(exported.exported_model)
    if setup.switches["skip_frozen_weights"]:
        _without_frozen_weights(exported, kwargs["flatten_module"])
    hooks.apply(hooks.BEFORE_SHAPES, exported.exported_model, setup)
    processed = stock(exported_model_info=exported, **kwargs)
    setup.needs_gradient = frozenset(processed.onnx_graph_input_names_require_grad if setup.training else ())
    hooks.apply(hooks.AFTER_SHAPES, processed._post_export_processed_model, setup)
    batch_norm.averaging(processed, setup)
    return processed


def _without_frozen_weights(exported: Any, flattened: Any) -> None:
    """Upstream fault: ORT computes the gradient of every weight, and PyTorch then drops those of the frozen ones."""
    frozen = {name for name, weight in flattened.named_parameters() if not weight.requires_grad}
    if trained := [name for name in exported.onnx_graph_input_names_require_grad if name not in frozen]:
        exported.onnx_graph_input_names_require_grad = trained


def _gradients_changed(
    setup: Setup, stock: Any, *, flatten_module: Any, exported_model_info: Any, model_info_for_export: Any, **call: Any
) -> tuple[bool, list[str]]:
    """Upstream fault: this check, which `skip_check` can turn on, fails on any buffer and on any Python number."""
    if not setup.training:
        return False, []
    values = dict(flatten_module.named_parameters())
    for name, read in model_info_for_export.onnx_graph_input_data_accessor_user_defined.items():
        values[name] = read(call["args"], call["kwargs"])
    names = exported_model_info.onnx_graph_input_names
    wanted = [name for name in names if getattr(values.get(name), "requires_grad", False)]
    return wanted != exported_model_info.onnx_graph_input_names_require_grad, wanted


def _watch_labels(setup: Setup, stock: Any, enabled: bool, logger: Any, inspector: Any, flattened: Any) -> Any:
    return label_sparsity.watch_labels(setup, inspector, flattened)


def _watch_embeddings(setup: Setup, stock: Callable[..., Any], enabled: bool, *args: Any) -> Any:
    """As with labels, ORT's mark is a PythonOp that only the optimizers for training remove."""
    return stock(enabled and setup.training and setup.switches["enable_custom_autograd_function"], *args)
