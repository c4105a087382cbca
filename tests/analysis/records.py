"""Made-up samples whose true values are known."""

from datetime import UTC, datetime

import numpy as np

from workbench.experiment.record import Environment, Record, VariantRecord
from workbench.experiment.samples import Peaks, Series, Steps
from workbench.inputs.request import build_experiment


def turn(*step_ms):
    total = float(sum(step_ms))
    return Steps(
        step_ms=tuple(map(float, step_ms)),
        forward_ms=0.3 * total,
        backward_ms=0.5 * total,
        optimizer_ms=0.2 * total,
        samples=8 * len(step_ms),
        tokens=None,
    )


def series(times):
    return Series(untimed_steps=2, turns=tuple(turn(ms) for ms in times))


def noisy_series(rng, step_ms, rounds=10, bias=0.02, noise=0.04, bursts=0.05):
    """One process: a bias of its own, noise on each turn, and now and then a burst of outside load."""
    times = step_ms * np.exp(rng.normal(0, bias) + rng.normal(0, noise, rounds))
    return series(times * np.where(rng.random(rounds) < bursts, rng.uniform(1.3, 3, rounds), 1))


def record(*variants, id="20260101-120000-00aa", search=None):
    """A comparison of eager, ort and a tuned ort. Each variant is `(step_ms, first_step_s, peak_bytes)`."""
    names = ["eager", "ort", "ort:allow_spinning=false"][: len(variants)]
    return Record(
        id=id,
        created=datetime(2026, 1, 1, 12, tzinfo=UTC),
        state="complete",
        experiment=build_experiment("mlp", names, device="cpu"),
        environment=Environment(platform="Linux", cpu="a CPU", cores=2, memory_bytes=1 << 33, versions={}),
        variants=tuple(
            VariantRecord(
                status="ok",
                message="",
                first_step_s=first_step_s,
                series=(series([step_ms] * 5),) * 3,
                peaks=(Peaks(idle_bytes=1, setup_bytes=peak, steady_bytes=peak, host_bytes=peak),),
            )
            for step_ms, first_step_s, peak in variants
        ),
        search=search,
        timing_rule="pooled",
    )
