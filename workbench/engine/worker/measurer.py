"""The `train` role: trains a variant as a user would, and measures it on request."""

import math
import sys
import time
from pathlib import Path

import torch

from workbench.engine import backends, sources
from workbench.engine.parity.dropout import DropoutOff
from workbench.engine.worker import arithmetic, memory, placement, process_memory, snapshot, weight_files
from workbench.engine.worker.attributes import numbers
from workbench.engine.worker.check.recorder import Recorder, load_batches
from workbench.engine.worker.check.slope import slopes
from workbench.engine.worker.clock import clock_for
from workbench.engine.worker.evaluation import evaluate
from workbench.engine.worker.training import Training, mean_loss, select_device
from workbench.experiment.check import Slope
from workbench.experiment.observations import DeviceUsage, OperatorTime, OrtReport, Stage
from workbench.experiment.protocol import Job, Recorded, Started
from workbench.experiment.samples import Arithmetic, Curve, Evaluation, MemoryPoint, Peaks, Steps
from workbench.experiment.workload import WorkloadInfo
from workbench.words import advice_on_nan


class DivergedError(ArithmeticError):
    """The loss is no longer a finite number."""


class Measurer:
    """Each public method is a request that the runner can make. `build` comes first, then `start`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._steps_done = self._setups_made = self._setup_bytes = self._host_bytes = 0
        self._cores: set[int] | None = None

    def build(self) -> None:
        backends.install(self._job.variant.backend)  # Importing a library is no part of a model's set-up time.
        device = select_device(self._job.experiment)
        self._memory, self._clock = memory.memory_of(device), clock_for(device)
        self._idle_bytes = self._memory.peak_bytes() - (0 if device.type == "cuda" else snapshot.added_bytes())
        self._training = Training(self._job)
        self._as_built = numbers(self._training.module)
        self._recorder = Recorder(self._training)
        if self._job.recording and self._job.recording.dropout_off:
            self._dropout_off = DropoutOff(self._training.parts).__enter__()

    def attach(self) -> None:
        """In place of `start`, where set-up is not measured."""
        self._training.attach_backend()

    def start(self) -> Started:
        """Wrap the model and take the first step, in which it is exported or compiled."""
        modules = set(sys.modules)
        self._memory.restart_peak()
        began = time.perf_counter()
        self._training.attach_backend()
        wrap_s = time.perf_counter() - began
        steps, curve = self.train(1)
        self._end_setup()
        first_step_s = wrap_s + steps.step_ms[0] / 1000
        # Any other OpenMP pool ends and starts threads as it goes, and those would inherit the main thread's cores.
        is_two_cores = self._training.device.type != "cuda" and torch.get_num_threads() == 2
        if is_two_cores and (report := self.report()) and report.session.get("allow_spinning") == "True":
            self._cores = placement.free_cores()
        return Started(
            first_step_s=first_step_s,
            threads=torch.get_num_threads(),
            workload=self.workload(),
            loss=curve.losses[0],
            code=frozenset(sources.own_modules()),
            libraries=sources.libraries_since(modules),
            saved_setup_s=self._training.backend.saved_setup_s(),
        )

    def train(self, count: int, lead_in: int = 0) -> tuple[Steps, Curve]:
        """Take full training steps. Only the curve has the lead-in. Fetching a batch is outside the clock."""
        before = self.train(lead_in)[1] if lead_in else Curve()
        training, clock = self._training, self._clock
        step_ms, losses = [], []
        forward_ms = backward_ms = optimizer_ms = 0.0
        samples = tokens = 0
        for _ in range(count):
            batches = training.next_batches()
            recorded = self._recorder.begin(self._steps_done, self._steps_done, batches)
            with placement.on(self._cores):
                clock.start()
                parts, spans = training.accumulate(batches, clock.mark), []
                if recorded:  # Outside the clock.
                    spans = clock.stop()[:-1]
                    self._recorder.end(recorded, parts)
                    clock.start()
                training.update()
                training.optimizer.zero_grad()
                spans += clock.stop()

            if self._setups_made != training.backend.setups_made():
                self._end_setup()
            step_ms.append(round(sum(spans), 5))
            forward_ms += sum(spans[0:-1:2])
            backward_ms += sum(spans[1:-1:2])
            optimizer_ms += spans[-1]
            samples += sum(batch.samples for batch in batches)
            tokens += sum(batch.tokens or 0 for batch in batches)
            losses.append(mean_loss(parts))
            if not math.isfinite(losses[-1]):
                # Another backend may be at fault itself, which the check finds out.
                advice = advice_on_nan(self._steps_done) if self._job.experiment.is_reference(self._job.variant) else ""
                kind = "NaN" if math.isnan(losses[-1]) else "infinite"
                raise DivergedError(f"The loss became {kind} at step {self._steps_done}. {advice}".strip())
            self._steps_done += 1
        steps = Steps(
            step_ms=tuple(step_ms),
            forward_ms=forward_ms,
            backward_ms=backward_ms,
            optimizer_ms=optimizer_ms,
            samples=samples,
            tokens=tokens or None,
        )
        return steps, Curve(losses=(*before.losses, *losses), step_ms=(*before.step_ms, *step_ms))

    def train_while_finite(self, count: int) -> bool:
        """Returns whether the loss stayed so."""
        try:
            self.train(count)
        except DivergedError:
            return False
        return True

    def probe(self, step: int, folder: Path) -> None:
        self._recorder.probe(step, self._steps_done, folder)

    def recorded(self) -> tuple[tuple[Recorded, ...], str]:
        return self._recorder.steps()

    def slopes(self, folder: Path) -> tuple[Slope, ...]:
        return slopes(self._training, load_batches(self._training, folder, 0))

    def workload(self) -> WorkloadInfo:
        """Its notes count the rows of data that have been dropped so far."""
        return self._training.workload.info()

    def evaluate(self) -> Evaluation:
        return evaluate(self._training, self._as_built)

    def skip_to(self, step: int) -> int:
        """Pass over batches until those of `step` come next, unless they are past. Returns the step that comes next."""
        while self._training.position < step:
            self._training.next_batches()
        return self._training.position

    def report(self) -> OrtReport | None:
        return self._training.backend.describe()

    def graph_files(self) -> dict[Stage, Path]:
        return self._training.backend.graph_files()

    def peaks(self) -> tuple[Peaks, ...]:
        """The peak of set-up, and of all steps since."""
        peaks = Peaks(
            idle_bytes=self._idle_bytes,
            setup_bytes=self._setup_bytes,
            steady_bytes=self._memory.peak_bytes(),
            host_bytes=max(self._host_bytes, process_memory.status_bytes("VmHWM")),
            shared_bytes=process_memory.shared_bytes(),
            device_bytes=self._memory.driver_bytes(),
        )
        return (peaks,)

    def device_usage(self) -> DeviceUsage:
        """Take one step on the `ort` device, and say where its operators ran."""
        from workbench import ort_device

        ort_device.reset_usage()
        self.train(1)
        return ort_device.usage()

    def timeline(self) -> tuple[MemoryPoint, ...]:
        return memory.timeline(self._training)

    def arithmetic(self) -> Arithmetic:
        return arithmetic.measure(self._training)

    def profile(self, steps: int, trace: Path) -> tuple[OperatorTime, ...]:
        """Forward and backward alone, on the first batch of each step."""
        training = self._training
        batches = iter([training.next_batches()[0] for _ in range(steps + 1)])
        if training.rank:
            for batch in batches:
                self._backward(training.forward(batch))
            return ()
        return tuple(training.backend.profile(lambda: training.forward(next(batches)), self._backward, steps, trace))

    def save_weights(self, path: Path) -> tuple[int, str]:
        """Returns the steps taken so far, and why the file could not be written, if it could not."""
        if self._training.rank:
            return self._steps_done, ""
        write = weight_files.save_adapter if self._job.experiment.workload.lora else weight_files.save_state_dict
        return self._steps_done, write(self._training.module, path)

    def _end_setup(self) -> None:
        """Put the peak so far down to set-up."""
        self._setups_made = self._training.backend.setups_made()
        self._setup_bytes = max(self._setup_bytes, self._memory.peak_bytes())
        self._host_bytes = max(self._host_bytes, process_memory.status_bytes("VmHWM"))
        self._memory.restart_peak()

    def _backward(self, loss: torch.Tensor) -> None:
        self._training.backward(loss)
        self._training.optimizer.zero_grad()
