"""Has TorchDynamo capture the model in a fork server, without running it, so that every fork finds its graph ready."""

import torch

from workbench.engine.backends import ort
from workbench.engine.backends.ort.kernels import threads
from workbench.engine.worker import snapshot
from workbench.engine.worker.training import Training
from workbench.experiment.protocol import Job


def rehearse(job: Job) -> bool:
    """Returns whether the server is fit for use. Unless one graph holds all of forward, a part of it may have run."""

    def capture() -> bool:
        training = Training(job)
        batch = training.workload.peek().clone()
        training.attach_backend()
        with threads.allowing(torch.get_num_threads()):  # Dynamo's graph holds for one number of threads.
            return ort.rehearse(training.backend, lambda: training.forward(batch))

    return snapshot.retake(job, capture)
