"""Repairs for models that stock ORTModule crashes on or gets wrong. docs/mends.md lists them."""

from workbench.engine.backends.ort.mends import gradient_stops, missing_gradients, operator_forms
from workbench.engine.backends.ort.mends.attention_dropout import mend_attention_dropout
from workbench.engine.backends.ort.mends.broadcast import mend_pow, mend_where
from workbench.engine.backends.ort.mends.hidden_broadcast import forget_result_sizes, mend_hidden_broadcast
from workbench.engine.backends.ort.mends.moved_selection import mend_moved_selection
from workbench.engine.backends.ort.mends.scalar_gradients import mend_scalar_gradient
from workbench.engine.backends.ort.mends.scaled_sum import mend_scaled_sum

MENDS = (
    forget_result_sizes,
    gradient_stops.report_stops,
    missing_gradients.mend_unreached_weight,
    mend_attention_dropout,
    mend_scaled_sum,
    mend_where,
    mend_pow,
    mend_scalar_gradient,
    operator_forms.mend_plain_layer_norm,
    missing_gradients.mend_shared_operand,
    operator_forms.mend_same_padding,
    operator_forms.mend_grouped_convolution,
    mend_moved_selection,
    operator_forms.mend_loss_of_input,
    operator_forms.mend_dropped_dimensions,
    operator_forms.mend_vector_product,
    missing_gradients.mend_partly_used_split,
    missing_gradients.mend_repeated_cast,
    missing_gradients.mend_repeated_weight,
    mend_hidden_broadcast,
)
"""Those that work on the forward graph once its shapes are known, in order."""
