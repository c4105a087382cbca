"""Takes the chance out of a forward pass, since ORT and PyTorch draw different numbers."""

from typing import Any

from torch.overrides import TorchFunctionMode

_KINDS = ("dropout", "alpha_dropout", "feature_dropout", "feature_alpha_dropout")
_DROPS = {*_KINDS, *(f"{name}_" for name in _KINDS), "dropout1d", "dropout2d", "dropout3d"}
_DROPS |= {"scaled_dot_product_attention", "multi_head_attention_forward", "lstm", "gru", "rnn_tanh", "rnn_relu"}
_RATES = ("p", "dropout_p", "dropout")
_DRAWN = 0.75
"""Keeps a layer under any usual rate of stochastic depth, and is not so round that it hides a term."""
_FILLS = dict.fromkeys(("rand", "randn", "rand_like", "randn_like", "normal"), _DRAWN)
_FILLS |= {"bernoulli": 1, "multinomial": 0, "poisson": 1}
_FILLS_IN_PLACE = dict.fromkeys(("uniform_", "normal_", "exponential_"), _DRAWN) | {"bernoulli_": 1}


class Steady(TorchFunctionMode):
    """Within a block, dropout drops nothing and each draw gives a constant. A trace records it so, too."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name in _DROPS:  # The rate is the only float that these take by position.
            args = [0.0 if isinstance(value, float) else value for value in args]
            kwargs = {key: 0.0 if key in _RATES else value for key, value in kwargs.items()}
        elif name in _FILLS_IN_PLACE:
            return args[0].fill_(_FILLS_IN_PLACE[name])
        elif name == "gumbel_softmax":
            return (args[0] / kwargs["tau"]).softmax(kwargs["dim"])
        elif name == "rrelu":
            kwargs = kwargs | {"training": False}
        result = function(*args, **kwargs)
        if name in _FILLS:
            return result * 0 + _FILLS[name]
        if name == "randperm":
            return (result * 0 + 1).cumsum(0) - 1
        if name in ("randint", "randint_like"):
            bounds = [value for value in args if isinstance(value, int)]
            has_low = len(bounds) + ("high" in kwargs) == 2
            return result * 0 + kwargs.get("low", bounds[0] if has_low else 0)
        return result
