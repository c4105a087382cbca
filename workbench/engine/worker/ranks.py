"""Runs one variant as several ranks under torch's elastic launcher, and answers the runner for all of them."""

import contextlib
import os
import socket
import traceback
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from statistics import fmean
from typing import Any

import torch
import torch.distributed
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from workbench.engine.overlays import replaced
from workbench.engine.worker.training import select_device
from workbench.experiment.protocol import Fault, Job

Responder = Callable[[Job], Callable[[str, tuple[Any, ...]], object]]

_LOST_A_PEER = ("connection closed by peer", "connection reset by peer", "nccl", "signalexception")


def serve(job: Job, channel: Connection, responder: Responder) -> None:
    """Pass each request to every rank, and merge their answers."""
    links = [Pipe() for _ in range(job.experiment.nproc)]
    deaths, obituary = Pipe(duplex=False)
    if os.fork() == 0:
        try:
            channel.close()
            obituary.send(_launch(job, [theirs for _, theirs in links], responder))
        finally:
            os._exit(0)
    obituary.close()
    ranks = [ours for ours, _ in links]
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = channel.recv()
            for rank in ranks:
                rank.send((method, arguments))
            channel.send(_collect(method, ranks, deaths))


def _launch(job: Job, links: list[Connection], responder: Responder) -> Fault:
    """Returns only when a rank has died."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.environ["TORCH_NCCL_ENABLE_MONITORING"] = "0"  # It would take a worker that waits, stopped, for a hung one.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # The configuration asks whether there is a GPU, which can start CUDA, and the ranks could then not be forked.
    with replaced(torch.cuda, "is_available", lambda: False):
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=job.experiment.nproc,
            run_id="workbench",
            rdzv_backend="static",
            rdzv_endpoint=f"127.0.0.1:{port}",
            rdzv_configs={"rank": 0},
            local_addr="127.0.0.1",
            max_restarts=0,
            monitor_interval=0.25,
            start_method="fork",
        )
    try:
        elastic_launch(config, _rank)(job, links, responder)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        return Fault("died", str(failure.exitcode), f"Rank {rank}")
    except Exception as error:
        traceback.print_exc()
        return Fault("error", f"The ranks could not be launched. {type(error).__name__}: {error}")
    return Fault("died", "0", "A rank")


def _rank(job: Job, links: list[Connection], responder: Responder) -> None:
    link = links[int(os.environ["LOCAL_RANK"])]
    torch.set_num_threads(max(1, torch.get_num_threads() // job.experiment.nproc))
    device = select_device(job.experiment)
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    respond = responder(job)
    while True:
        link.send(respond(*link.recv()))


def _collect(method: str, ranks: list[Connection], deaths: Connection) -> object:
    answers: dict[Connection, Any] = {}
    while waiting := [rank for rank in ranks if rank not in answers]:
        for ready in wait([deaths, *waiting]):
            assert isinstance(ready, Connection)
            answer = answers[ready] = ready.recv()
            if isinstance(answer, Fault):
                # The survivors notice a death before the launcher does, and theirs is the lesser story.
                lost_a_peer = any(sign in answer.message.lower() for sign in _LOST_A_PEER)
                return deaths.recv() if lost_a_peer and ready is not deaths and deaths.poll(10) else answer
    return _merge(method, [answers[rank] for rank in ranks])


def _merge(method: str, answers: list[Any]) -> object:
    """Ranks move in step, so the first one's clock serves for all."""
    if method == "peaks":
        return tuple(peaks for answer in answers for peaks in answer)
    if method == "start":
        return answers[0].model_copy(update={"loss": fmean(started.loss for started in answers)})
    if method == "report":
        return next((report for report in answers if report and report.fallback_reason is not None), answers[0])
    if method == "train":
        steps, curves = zip(*answers, strict=True)
        totals = {"samples": sum(s.samples for s in steps), "tokens": sum(s.tokens or 0 for s in steps) or None}
        losses = tuple(map(fmean, zip(*(curve.losses for curve in curves), strict=True)))
        return steps[0].model_copy(update=totals), curves[0].model_copy(update={"losses": losses})
    return answers[0]
