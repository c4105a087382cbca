"""The state of one running comparison, which its passes share."""

import contextlib
import dataclasses
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from workbench import machine
from workbench.errors import InputError
from workbench.experiment.protocol import Job, Started
from workbench.experiment.record import Record, Status, VariantRecord
from workbench.experiment.samples import ParityReference
from workbench.experiment.spec import Experiment, Variant
from workbench.results.analysis.failures import one_line
from workbench.results.store import Store
from workbench.runner.cancel import Cancel
from workbench.runner.fork_server import ForkServerError, ForkServers
from workbench.runner.progress import Progress, VariantProgress
from workbench.runner.worker import RefusedError, Worker, WorkerError

MAX_LOG_CHARACTERS = 2_000_000
CUDA_JIT_S = 900.0
"""ORT's CUDA build has machine code only for cards up to Ampere. Newer ones compile it all on first use."""


@dataclasses.dataclass
class Run:
    """Variants go by their position in the experiment."""

    record: Record
    store: Store
    scratch: Path
    servers: ForkServers
    cancel: Cancel
    on_progress: Callable[[Progress], None]
    factory: bytes | None = None

    def __post_init__(self) -> None:
        self._began = time.monotonic()
        self._reset()

    def restart(self, experiment: Experiment) -> None:
        """Begin again with other variants, under the same id."""
        self.close_workers()
        shutil.rmtree(self.folder.variant(0).parent, ignore_errors=True)
        for index in range(len(experiment.variants)):
            self.folder.variant(index).mkdir(parents=True)
        variants = tuple(VariantRecord() for _ in experiment.variants)
        self.update(experiment=experiment, variants=variants, reference=ParityReference())
        self._reset()

    def _reset(self) -> None:
        self.experiment = self.record.experiment
        self.folder = self.store.folder(self.record.id)
        self.step_s: dict[int, float] = {}
        """A first estimate of each variant's step time, for planning."""
        self.launch_s: dict[int, float] = {}
        """How long each variant's last worker took from its start to its first loss."""
        self._stopped: set[int] = set()
        self._workers: set[Worker] = set()
        self._logs: dict[int, list[str]] = {}
        self._reported = 0.0
        self.expected_s: Callable[[], float | None] = lambda: None
        """How much longer the comparison may take. The running pass keeps it current."""
        self._progress = Progress("", tuple(VariantProgress(v.name) for v in self.experiment.variants), self.record.id)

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

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            self.update(notes=(*self.record.notes, text))

    def fail(self, index: int, status: Status, message: str) -> None:
        self._stopped.add(index)
        self.update_variant(index, status=status, message=message)
        self.show(index, stage=status.replace("_", " "))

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
            self.fail(index, error.status, str(error))

    @contextlib.contextmanager
    def optional(self, index: int, what: str) -> Iterator[None]:
        """A failure inside costs this variant one piece of evidence, and the result says which."""
        try:
            yield
        except (WorkerError, InputError, OSError) as error:
            self.note(f"{what} of {self.variant(index).name} could not be measured. {error}")

    def save(self, headline: str = "") -> None:
        try:
            self.store.save(self.record, headline)
        except OSError as error:
            self.note(f"This comparison could not be stored whole in {self.store.home}: {error.strerror}.")

    def spawn(self, index: int | None, purpose: str, variant: Variant | None = None, **job: Any) -> Worker:
        """A worker with its workload built. Its output goes to the log of variant `index`."""
        if variant is None:
            assert index is not None
            variant = self.variant(index)
        server = self.servers.get(self.experiment, variant.backend)
        # A cache of its own: the first compilation is as cold as a user's, and later workers do not repeat it.
        environment = {"TORCHINDUCTOR_CACHE_DIR": str(self.scratch / f"inductor-{index}")}
        environment["ORT_WORKBENCH_VARIANT"] = variant.name  # Lets the benchmarks plant a difference in one variant.
        import_path = tuple(sys.path) if self.factory else ()
        full_job = Job(self.experiment, variant, factory=self.factory, import_path=import_path, environment=environment)
        try:
            server.wait_until_ready(self.cancel)
            worker = Worker(
                server, dataclasses.replace(full_job, **job), self.cancel, lambda w: self._closed(w, index, purpose)
            )
        except ForkServerError as error:
            raise WorkerError("failed", str(error)) from error
        self._workers.add(worker)
        worker.call("build")
        return worker

    def start(self, index: int, purpose: str, variant: Variant | None = None, **job: Any) -> tuple[Worker, Started]:
        """A worker that has taken its first step."""
        self.show(index, stage=purpose)
        began = time.monotonic()
        jit = self.experiment.device.startswith("cuda") and self.variant(index).backend == "ort"
        try:
            worker = self.spawn(index, purpose, variant, **job)
            started = worker.call("start", extra_s=CUDA_JIT_S if jit else 0.0)
        except RefusedError as error:
            if self.record.workload is None:
                raise InputError(str(error)) from None
            raise
        self.update(workload=self.record.workload or started.workload)
        self.launch_s[index] = time.monotonic() - began
        return worker, started

    def fit_together(self, copies: dict[int, float]) -> bool:
        """Whether so many workers of each variant fit in memory at once, going by their measured peaks."""
        peaks = [(peak, count) for index, count in copies.items() for peak in self.measured(index).peaks]
        needs = [(sum(peak.host_bytes * count for peak, count in peaks), machine.available_bytes())]
        if (free := machine.available_gpu_bytes(self.experiment.device)) is not None:
            context = 1 << 30
            on_gpu = sum((max(peak.setup_bytes, peak.steady_bytes) + context) * count for peak, count in peaks)
            needs.append((on_gpu / self.experiment.nproc, free))
        return all(need <= 0.85 * room for need, room in needs)

    def close_workers(self) -> None:
        for worker in list(self._workers):
            worker.close()

    def announce(self, activity: str) -> None:
        self._progress = dataclasses.replace(self._progress, activity=activity)
        self._report()

    def show(self, index: int, **fields: Any) -> None:
        """Update what front ends show of one variant. They hear of it while no worker runs, a few times a second."""
        variants = list(self._progress.variants)
        changed = fields.get("stage", variants[index].stage) != variants[index].stage
        variants[index] = dataclasses.replace(variants[index], **fields)
        self._progress = dataclasses.replace(self._progress, variants=tuple(variants))
        if changed or time.monotonic() - self._reported > 0.5:
            self._report()

    def _report(self) -> None:
        self._reported = time.monotonic()
        left, elapsed = self.expected_s(), self._reported - self._began
        fraction = self._progress.fraction if left is None else max(self._progress.fraction, elapsed / (elapsed + left))
        self._progress = dataclasses.replace(self._progress, seconds_left=left, fraction=fraction)
        # The curves are lists that go on growing; a snapshot must not.
        variants = tuple(dataclasses.replace(v, losses=tuple(v.losses)) for v in self._progress.variants)
        self.on_progress(dataclasses.replace(self._progress, variants=variants))

    def _closed(self, worker: Worker, index: int | None, purpose: str) -> None:
        self._workers.discard(worker)
        text = worker.output.text(wait_s=0.1).strip()
        if index is None or not text:
            return
        entries = self._logs.setdefault(index, [])
        entry = f"===== {purpose} =====\n{text}\n\n"
        if entry in entries:
            return
        entries.append(entry)
        while len(entries) > 2 and sum(map(len, entries)) > MAX_LOG_CHARACTERS:
            del entries[1]  # The first entry has the set-up, and the last the cause of a failure.
        with contextlib.suppress(OSError):
            self.folder.log(index).write_text("".join(entries), encoding="utf-8")
