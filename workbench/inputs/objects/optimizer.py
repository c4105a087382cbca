"""The user's optimizer, as the settings and the parameter groups of the one that a worker makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

OPTIMIZERS = {
    "adamw_torch": "adamw",
    "adamw_torch_fused": "fused_adamw",
    "adamw_ort_fused": "ort_fused_adam",
    "sgd": "sgd",
    "AdamW": "adamw",
    "Adam": "adam",
    "SGD": "sgd",
    "FusedAdam": "ort_fused_adam",
}
"""By the Trainer's `optim`, or by the class of an optimizer that it was given."""
FIRST_LR = "lr_before_any_schedule"
OPTIONS = ("weight_decay", "betas", "eps", "amsgrad", "momentum", "dampening", "nesterov", "maximize")


@dataclass(frozen=True)
class OwnOptimizer:
    name: str
    """As `OPTIMIZERS` knows it."""
    groups: Sequence[dict[str, Any]]

    @classmethod
    def of(cls, optimizer: Any) -> "OwnOptimizer":
        optimizer = getattr(optimizer, "optimizer", optimizer)  # Accelerate wraps it.
        name, groups = type(optimizer).__name__, []
        for group in optimizer.param_groups:
            lr = next((group[key] for key in ("max_lr", FIRST_LR, "initial_lr", "lr") if group.get(key)), 0.0)
            options = {key: group[key] for key in OPTIONS if key in group}
            groups.append({"params": list(group["params"]), "lr": float(lr), **options})
        return cls("adamw_torch_fused" if name == "AdamW" and optimizer.defaults.get("fused") else name, groups)

    @property
    def settings(self) -> dict[str, Any]:
        return {"optimizer": OPTIMIZERS.get(self.name, "adamw"), "lr": max(group["lr"] for group in self.groups)}

    @property
    def warnings(self) -> list[str]:
        missing = f"The workbench does not have your optimizer, {self.name}, and used another."
        return [] if self.name in OPTIMIZERS else [missing]

    def groups_for(self, weights: Sequence[Any], optimizer: str, lr: float) -> list[dict[str, Any]]:
        """Its rates keep their proportions. Its other options hold only for an optimizer of its own kind."""
        kinds = {name.removeprefix("fused_") for name in (optimizer, OPTIMIZERS.get(self.name, ""))}
        left, top, groups = dict.fromkeys(weights), self.settings["lr"], []
        for group in self.groups:
            own = [weight for weight in group["params"] if left.pop(weight, False) is None]
            share = group["lr"] / top if top else 1
            groups.append((group if len(kinds) == 1 else {}) | {"params": own, "lr": lr * share})
        groups.append({"params": list(left), "lr": 0.0})  # It never updates these.
        return [group for group in groups if group["params"]]
