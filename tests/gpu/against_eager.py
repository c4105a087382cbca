"""Holds a backend against eager, on the benchmark's models at their smallest."""

import torch

from benchmarks.gpu import build_batches, build_model
from workbench.engine.backends import backend_named

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
SCALE = 1024
"""Keeps fp16's gradients from vanishing."""


def tiny(name, device):
    """Without dropout, and with adapters that are not zero."""
    if device != "cpu":
        torch.cuda.set_device(torch.device(device).index or 0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    model = build_model(name, "tiny", device, mixed=False)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    for weight_name, weight in model.named_parameters():
        if "lora_B" in weight_name:
            torch.nn.init.normal_(weight, std=0.02)
    return model, build_batches(name, "tiny", model.config.vocab_size, device)


def step(run, model, batch, precision):
    """The loss, and all gradients as one vector."""
    model.zero_grad()
    with torch.autocast(batch["input_ids"].device.type, DTYPES[precision], enabled=precision != "fp32"):
        loss = run(**batch)["loss"]
    (loss * SCALE).backward()
    return loss.detach(), torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


def assert_trains_like_eager(name, backend, switches, device, precision):
    """Each error, against eager in float32, may be three times eager's own in this precision. Returns the backend."""
    model, batches = tiny(name, device)
    expected = [[step(model, model, batch, each) for each in ("fp32", precision)] for batch in batches]
    backend_named(backend).install()
    loaded = backend_named(backend)(model, switches)
    floor = max(1e-4, torch.finfo(DTYPES[precision]).eps / 2)
    for batch, (exact, rounded) in zip(batches, expected, strict=True):
        for ours, right, eagers in zip(step(loaded.model, model, batch, precision), exact, rounded, strict=True):
            assert (ours - right).norm() <= 3 * (eagers - right).norm() + floor * right.norm()
    return loaded


def assert_the_fast_recipe_works(name, backend, device, precision):
    report = assert_trains_like_eager(name, backend, {"recipe": "fast"}, device, precision).describe()
    assert (report.fallback_reason, report.rewrite_faults) == (None, ())
    assert "skip_unused_tokens" in report.rewrites
    assert report.skipped_share > 0.2
