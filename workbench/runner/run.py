"""The state of one running comparison, which its passes share."""

import contextlib
import dataclasses
import math
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench import machine
from workbench.errors import InputError
from workbench.experiment.protocol import Job, Scouted, Started
from workbench.experiment.record import Record, Status, VariantRecord
from workbench.experiment.spec import Experiment, Prepared, Variant
from workbench.inputs import catalog
from workbench.results.analysis import Analysis
from workbench.results.analysis.failures import one_line
from workbench.results.store import Store
from workbench.runner import fingerprint
from workbench.runner.cache import Cache
from workbench.runner.logs import Log
from workbench.runner.pool import Pool
from workbench.runner.process import RefusedError, WorkerError
from workbench.runner.progress import Watch
from workbench.runner.reporter import Reporter
from workbench.runner.source import Source
from workbench.runner.worker import Worker

CUDA_JIT_S = 900.0
"""ORT's CUDA build has machine code only for cards up to Ampere. Newer ones compile it all on first use."""
SETUP_STEPS = 40
"""A set-up checks its graphs by running them, and so takes longer the longer a step is."""
CONTEXT_BYTES = 1 << 30
"""What a process takes of a GPU beside its tensors."""
SAVE_EVERY_S = 2.0
SCAN_S = 10.0
"""For looking through the first batches."""
_EAGER = Variant(name="eager", backend="eager")


class CrowdedError(Exception):
    """A worker ran out of GPU memory while others held some, so it may well fit alone."""


class Run:
    """Variants go by their position in the experiment. Call `build` before any worker starts."""

    def __init__(
        self, record: Record, prepared: Prepared, store: Store, scratch: Path, pool: Pool, watch: Watch
    ) -> None:
        self.record, self.store, self.scratch = record, store, scratch
        self.cancel, self.weights_dir = watch.cancel, prepared.weights_dir
        self.folder = store.folder(record.id)
        self._prepared, self._watch = prepared, watch
        self._workers: set[Worker] = set()
        self._save_at = 0.0
        self._artifacts = (scratch if prepared.fresh else store.home) / "artifacts"
        self.began = time.monotonic()
        self.scouted: Scouted | None = None
        self.scout_failure = ""
        self.takes_turns = record.environment.gpu_is_exclusive
        """Whether only one worker may exist at a time, however much memory there is."""
        self.may_start_over = False
        self.cache = Cache(scratch / "cache", False, scratch / "cache")
        self._reset(prepared.experiment)
        self.source = Source(pool, self._job(_EAGER), self.cancel)
        for text in prepared.notes:
            self.note(text)

    def restart(self, experiment: Experiment) -> None:
        """Begin again with other variants, under the same id."""
        self.close_workers()
        shutil.rmtree(self.folder.variant(0).parent, ignore_errors=True)
        for index in range(len(experiment.variants)):
            self.folder.variant(index).mkdir(parents=True)
        self.update(experiment=experiment, variants=tuple(VariantRecord() for _ in experiment.variants))
        self._reset(experiment)

    def _reset(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.step_s: dict[int, float] = {}
        """An estimate of each variant's step time, for planning."""
        self.launch_s: dict[int, float] = {}
        """How long each variant's last worker took from its start to its first loss."""
        self._stopped: set[int] = set()
        self._logs = [Log(self.folder.log(index)) for index in range(len(experiment.variants))]
        reporter = Reporter(self.record, self._watch.on_progress)
        self.announce, self.expect, self.show = reporter.announce, reporter.expect, reporter.show
        self._publish = reporter.publish

    def build(self) -> bool:
        """Build the workload and open its cache. If it cannot be built, every variant has failed."""
        self.announce("Loading PyTorch and building the model")
        if others := machine.gpu_processes(self.experiment.device):
            self.note(f"{others} other process(es) used the GPU when this comparison began, and may have slowed it.")
        try:
            self.source.build()
        except RefusedError as error:
            raise InputError(str(error)) from None
        except WorkerError as error:
            for index in self.live:
                self.fail(index, error.status, str(error))
        for log in self._logs:
            log.add("building the model", self.source.log)
        if self.live:
            self._scout()
        self.update(sources=self.record.sources | self.source.files)
        return bool(self.live)

    def _scout(self) -> None:
        """Have plain PyTorch show what the workload is. Only then is anything known to be as it was before."""
        workload = self.experiment.workload
        is_uneven = self.experiment.balance_lengths or workload.padding == "longest"
        # Otherwise the batches have one shape, and follow from the settings and the data file.
        scan = is_uneven or catalog.model_kind(workload.model) not in ("builtin", "hf")
        try:
            with self.spawn_reference(role="check") as worker:
                self.scouted = worker.call("scout", self.scratch, min(SCAN_S, self.experiment.timeout_s / 2) * scan)
        except WorkerError as error:  # Each variant meets the same fault, or else needs less memory than eager.
            self.scout_failure = str(error)
            self.update(fingerprint="", batches_digest=None)
            return
        assert self.scouted is not None
        self.source.add_code(self.scouted.code)
        known = fingerprint.of(self.experiment, self.record.environment, self.source.files, self.scouted.computed)
        known = "" if fingerprint.UNKNOWN in self.source.files.values() else known
        self.update(fingerprint=known, batches_digest=self.scouted.batches)
        if known:
            self.cache = Cache(self.store.home / "cache" / known[:32], self._prepared.fresh, self.cache.folder)

    @property
    def checked_steps(self) -> int:
        """How many of the first steps are checked against eager."""
        return self.cache.settled("checked-steps", 8 if self.scouted and self.scouted.step_s < 0.1 else 4)

    @property
    def first_step_extra_s(self) -> float:
        """What a first step may take beyond the time-out."""
        step_s = max([*self.step_s.values(), self.scouted.step_s if self.scouted else 0.0])
        return CUDA_JIT_S * self.experiment.device.startswith("cuda") + SETUP_STEPS * step_s

    @property
    def left_s(self) -> float:
        """Until the time limit."""
        return self.began + (self.experiment.time_limit_s or math.inf) - time.monotonic()

    def limit_to(self, variants: Sequence[int]) -> None:
        self._stopped |= set(self.live) - set(variants)

    @property
    def live(self) -> list[int]:
        """The variants that have not failed."""
        return [index for index in range(len(self.experiment.variants)) if index not in self._stopped]

    def variant(self, index: int) -> Variant:
        return self.experiment.variants[index]

    def measured(self, index: int) -> VariantRecord:
        return self.record.variants[index]

    def update(self, **fields: Any) -> None:
        self.record = self.record.model_copy(update=fields)

    def update_variant(self, index: int, **fields: Any) -> None:
        variants = list(self.record.variants)
        variants[index] = variants[index].model_copy(update=fields)
        self.update(variants=tuple(variants))

    def reuse(self, index: int, fields: Mapping[str, Any], *parts: str) -> None:
        """Take over what an earlier comparison measured, and say so."""
        self.update_variant(index, **fields, reused=tuple(dict.fromkeys((*self.measured(index).reused, *parts))))

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            self.update(notes=(*self.record.notes, text))

    def fail(self, index: int, status: Status, message: str) -> None:
        self._stopped.add(index)
        self.update_variant(index, status=status, message=message)
        self.show(index, stage=status.replace("_", " "))
        self.publish()

    def finish(self, index: int) -> None:
        """The variant has trained to the end."""
        report = self.measured(index).ort
        if report and report.fallback_reason is not None:
            message = f"ORTModule gave up, and PyTorch ran the model. {one_line(report.fallback_reason)}"
            self.update_variant(index, status="fell_back", message=message)
        else:
            self.update_variant(index, status="ok", message="")
        self.show(index, stage="done")

    @contextlib.contextmanager
    def failing(self, index: int) -> Iterator[None]:
        """A worker's failure inside ends this variant, and no other."""
        try:
            yield
        except WorkerError as error:
            self.raise_if_crowded(error)
            self.fail(index, error.status, str(error))

    def is_crowded(self, error: WorkerError) -> bool:
        """A stopped worker keeps its GPU memory, and a later batch can need far more than any so far."""
        return error.status == "out_of_memory" and bool(self.record.environment.gpu and self._workers)

    def raise_if_crowded(self, error: WorkerError) -> None:
        if self.may_start_over and self.is_crowded(error):
            raise CrowdedError from error

    @contextlib.contextmanager
    def optional(self, index: int, what: str) -> Iterator[None]:
        """A failure inside costs this variant one piece of evidence, and the result says which."""
        try:
            yield
        except (WorkerError, InputError, OSError) as error:
            self.note(f"{what} of {self.variant(index).name} could not be measured. {error}")

    def publish(self) -> None:
        """Show the front end the comparison so far."""
        self._publish(Analysis(self.record, self.folder))

    def save(self) -> None:
        """Publish, and store. Only the last attempt to store has to succeed."""
        began = time.monotonic()
        with contextlib.suppress(OSError):
            self.store.save(self.record)
        self.publish()
        self._save_at = time.monotonic() + max(SAVE_EVERY_S, 30 * (time.monotonic() - began))

    def is_due(self) -> bool:
        """Whether a pass that goes on for long should save now. The larger the record, the more seldom."""
        return time.monotonic() >= self._save_at

    def store_finally(self) -> None:
        try:
            self.store.save(self.record, Analysis(self.record, self.folder).headline)
        except OSError as error:
            text = (
                f"This comparison was not stored in {self.store.home}: {error.strerror}. "
                "Free some space, or set ORT_WORKBENCH_HOME to another folder."
            )
            self.update(stored=False, unsaved=(*self.record.unsaved, text))

    def spawn(self, index: int | None, purpose: str, variant: Variant | None = None, **job: Any) -> Worker:
        """A worker with its workload built. Its output goes to the log of variant `index`."""
        if variant is None:
            assert index is not None
            variant = self.variant(index)
        full_job = dataclasses.replace(self._job(variant), **job)
        apart = "-without-dropout" * full_job.patches_torch
        compiled = self.cache.place(variant, f"inductor{apart}")
        if full_job.cold:  # The first compilation is as cold as a user's, and later workers do not repeat it.
            shutil.rmtree(compiled, ignore_errors=True)
        full_job.environment["TORCHINDUCTOR_CACHE_DIR"] = str(compiled)
        full_job = dataclasses.replace(full_job, artifact_dir=Path(f"{self._artifacts}{apart}"))

        def closed(worker: Worker) -> None:
            self._workers.discard(worker)
            if index is not None:
                self._logs[index].add(purpose, worker.output.text(wait_s=0.1))

        worker = Worker(self.source.server(full_job), full_job, self.cancel, closed)
        self._workers.add(worker)
        try:
            worker.call("build")
        finally:
            self.source.check_unchanged()
        return worker

    def spawn_reference(self, **job: Any) -> Worker:
        """A worker of plain PyTorch, which is what parity is checked against."""
        on_cpu = {"device": "cpu"} if self.experiment.device == "ort" else {}
        return self.spawn(None, "reference", _EAGER, experiment=self.experiment.model_copy(update=on_cpu), **job)

    def start(self, index: int, purpose: str, variant: Variant | None = None, **job: Any) -> tuple[Worker, Started]:
        """A worker that has taken its first step. Starting several at once is slower, since their idle threads spin."""
        self.show(index, stage=purpose)
        variant = variant or self.variant(index)
        if variant.backend != "ort" or not self.record.environment.gpu:
            return self._start(index, purpose, variant, job)
        kernels, began = machine.compiled_kernels(), time.time()
        worker, started = self._start(index, purpose, variant, job)
        if machine.compiled_kernels() <= kernels:
            return worker, started
        # The driver has compiled ORT's kernels, as no later run must. Stored exports would remember that time too.
        worker.close()
        for file in self._artifacts.glob("*"):
            with contextlib.suppress(OSError):
                if file.stat().st_mtime >= began - 1:
                    file.unlink()
        self.note("The driver first had to compile ORT's kernels for this GPU. Set-up was measured again after that.")
        return self._start(index, purpose, variant, job)

    def _start(self, index: int, purpose: str, variant: Variant, job: dict[str, Any]) -> tuple[Worker, Started]:
        began = time.monotonic()
        try:
            worker = self.spawn(index, purpose, variant, **job)
            started: Started = worker.call("start", extra_s=self.first_step_extra_s)
        except RefusedError as error:
            if self.record.workload is None:
                raise InputError(str(error)) from None
            raise
        finally:
            self.source.check_unchanged()
        self.source.add_code(started.code)
        self.source.learn(variant, started)
        self.update(workload=self.record.workload or started.workload, sources=self.record.sources | self.source.files)
        self.launch_s[index] = time.monotonic() - began
        return worker, started

    def _job(self, variant: Variant) -> Job:
        # The variant's name lets the benchmarks plant a difference in one of two that are alike.
        environment = {"TMPDIR": str(self.scratch), "ORT_WORKBENCH_VARIANT": variant.name}
        return Job(self.experiment, variant, factory=self._prepared.factory, environment=environment)

    def has_room_for(self, copies: float) -> bool:
        """Whether so many more workers of any variant fit in memory: the host's, and the GPU's."""
        return all(self.fit_together({index: copies}) for index in self.live)

    def fit_together(self, copies: dict[int, float]) -> bool:
        """Whether so many workers of each variant fit in memory at once, going by their measured peaks."""
        if self.takes_turns:
            return False
        peaks = [(peak, count) for index, count in copies.items() for peak in self.measured(index).peaks]
        needs = [
            (sum((peak.host_bytes - peak.shared_bytes) * count for peak, count in peaks), machine.available_bytes())
        ]
        if (free := machine.available_gpu_bytes(self.experiment.device)) is not None:
            # Only the driver sees a pool of ORT's own.
            on_gpu = sum(
                max(max(peak.setup_bytes, peak.steady_bytes) + CONTEXT_BYTES, peak.device_bytes or 0) * count
                for peak, count in peaks
            )
            needs.append((on_gpu / self.experiment.nproc, free))
        return all(need <= 0.85 * room for need, room in needs)

    def close_workers(self) -> None:
        for worker in list(self._workers):
            worker.close()

    def close(self) -> None:
        self.close_workers()
        self.source.close()
