"""The points at which the backend steps into ORTModule's set-up, in the order in which they come.

To add a step, add it to a list here. This module is imported after ORT, so steps may import ORT's names.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

import onnx

from workbench.engine.backends.ort.capture import share
from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.cuda import optional_kernels
from workbench.engine.backends.ort.export import (
    freezes,
    grad_mode,
    half_types,
    module_state,
    python_state,
    static_shapes,
    symbolics,
    trace_notes,
    view_changes,
    weights,
)
from workbench.engine.backends.ort.functions import (
    call_kernels,
    custom_functions,
    python_ops,
    reentrant_checkpoint,
    weight_gradients,
)
from workbench.engine.backends.ort.kernels import compiler_ops, half_precision, operator_routes, slow_operators
from workbench.engine.backends.ort.mends import (
    MENDS,
    batch_norm,
    borrowed_outputs,
    gradient_stops,
    indexed_assignment,
    labels,
    length,
    masked_rows,
    missing_gradients,
    negative_indices,
    own_modes,
    random_draws,
    shape_inference,
    unused_results,
)
from workbench.experiment.observations import Mend

Rewrite = Callable[[onnx.ModelProto, Setup], Mend | None]
"""Changes a graph in place. Returns a Mend only if stock ORTModule would have got this model wrong."""

AT_INSTALL: list[Callable[[], None]] = [
    call_kernels.install,
    reentrant_checkpoint.install,
    weight_gradients.install,
    missing_gradients.install,
    shape_inference.install,
    gradient_stops.install,
    compiler_ops.install,
]
"""Once a process, before any fork."""

AROUND_EXPORT: list[Callable[[Setup], AbstractContextManager[None]]] = [
    module_state.leaving_module_untouched,
    symbolics.registered_symbolics,
    trace_notes.refusing_tensor_hooks,
    share.counting_trial_run,
    weights.shared_with_trial_run,
]
"""Around both runs of the user's forward: ORT's trial run on a copy, and the trace. Outermost first."""

AROUND_TRACE: list[Callable[[Setup], AbstractContextManager[None]]] = [
    share.not_counting,
    weights.without_values,
    freezes.noting_freezes,
    python_state.noting_python_state,
    trace_notes.noting_hooks,
    own_modes.keeping_modes,
    grad_mode.following_grad_mode,
    grad_mode.tracing_data,
    custom_functions.recording_functions,
    operator_routes.routing_operators,
    random_draws.keeping_draws,
    view_changes.noting_changed_views,
    half_types.promoting_to_bfloat16,
    masked_rows.watching_masks,
    indexed_assignment.summing_repeats,
    indexed_assignment.spelling_out,
    length.following_len,
    negative_indices.counting_from_the_end,
]
"""Around `torch.onnx.export` alone."""

BEFORE_SHAPES: list[Rewrite] = [
    static_shapes.fix_input_shapes,
    python_ops.add_handles,
    batch_norm.measure_batches,
]
"""On the exported graph, before ORT's post-processing and shape inference."""

AFTER_SHAPES: list[Rewrite] = [python_ops.correct_input_ranks, *MENDS, half_precision.widen_forbidden_types]
"""On the post-processed forward graph, just before ORT optimises it and builds its gradient."""

AFTER_GRADIENTS: list[Rewrite] = [
    gradient_stops.remove_stops,
    static_shapes.forget_stale_shapes,
    optional_kernels.use_triton,
    masked_rows.mend_masked_rows,
    labels.keep_one_row,
    unused_results.drop_idle_gradients,
    python_ops.drop_density_markers,
    compiler_ops.lower_kernels,
    python_ops.lower_python_ops,
    python_ops.refuse_python_ops,
    half_precision.keep_weights_narrow,
    half_precision.widen_missing_kernels,
    slow_operators.route_slow_operators,
    labels.refuse_stray_labels,
    borrowed_outputs.mend_borrowed_outputs,
]
"""On the graph from which the session is made: with gradients for training, without for evaluation."""


def apply(rewrites: list[Rewrite], model: onnx.ModelProto, setup: Setup) -> None:
    """Run the rewrites of one stage, and record the mends that were needed."""
    for rewrite in rewrites:
        if mend := rewrite(model, setup):
            setup.add_mend(mend)
