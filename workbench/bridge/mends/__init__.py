"""Repairs to the forward graph, one to a file, for models that stock ORTModule crashes on or gets wrong."""

from workbench.bridge.mends.attention_dropout import mend_attention_dropout
from workbench.bridge.mends.broadcast import mend_pow, mend_where
from workbench.bridge.mends.hidden_broadcast import forget_result_sizes, mend_hidden_broadcast
from workbench.bridge.mends.scaled_sum import mend_scaled_sum

MENDS = (forget_result_sizes, mend_attention_dropout, mend_scaled_sum, mend_where, mend_pow, mend_hidden_broadcast)
