"""Recipes: one word for a set of switches. To add one, add it here and say what it is for in the switch's help."""

from collections.abc import Mapping

from workbench.experiment.base import Value

RECIPES: Mapping[str, Mapping[str, Value]] = {
    "stock": {},
    "safe": {"capture": "guarded", "torch_fallback": True},
}


def with_recipe(switches: Mapping[str, Value]) -> dict[str, Value]:
    """Return checked switches, followed by those that their recipe sets and they do not."""
    recipe = RECIPES[str(switches.get("recipe", "stock"))]
    return {**switches, **{name: value for name, value in recipe.items() if name not in switches}}
