"""Repairs to the forward graph, one to a file, for models that stock ORTModule crashes on or gets wrong."""

from workbench.bridge.mends.attention_dropout import mend_attention_dropout
from workbench.bridge.mends.broadcast import mend_pow, mend_where

MENDS = (mend_attention_dropout, mend_where, mend_pow)
