"""What each launcher of test_torchrun.py starts. It writes what it saw to FOLDER/RANK.json."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer

import workbench
from tests.integrations.training import backend_of, collate, examples, losses, make_trainer
from tests.workloads.helpers import tiny_transformer
from workbench.integrations import ORTTrainer


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).tolist()


def main(folder):
    dist.init_process_group("gloo")
    rank, seen = dist.get_rank(), {}
    batches = [collate(examples()[start::8]) for start in range(2)]

    model, reference = tiny_transformer("BertForMaskedLM"), tiny_transformer("BertForMaskedLM")
    parallel = DistributedDataParallel(workbench.wrap(model, loss_as_submodule=True))
    for _ in range(2):  # DDP rebuilds its buckets after the first step.
        model.zero_grad()
        parallel(**batches[rank]).loss.backward()
    (sum(reference(**batch).loss for batch in batches) / 2).backward()
    seen["gradients"] = flat(parameter.grad for parameter in model.parameters())
    seen["expected_gradients"] = flat(parameter.grad for parameter in reference.parameters())

    for name, kind in (("plain", Trainer), ("ort", ORTTrainer)):
        settings = {"ort": name == "ort", "gradient_accumulation_steps": 2, "ddp_backend": "gloo"}
        trainer = make_trainer(kind, "GPT2LMHeadModel", folder / name, **settings)
        trainer.train()
        seen[name] = losses(trainer) + losses(trainer, "grad_norm")
    seen |= {"weights": flat(trainer.model.parameters()), "wrapper": type(trainer.model_wrapped).__name__}
    seen["used_ort"] = backend_of(trainer) is not None
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
