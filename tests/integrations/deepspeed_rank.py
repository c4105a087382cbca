"""What test_deepspeed.py starts for each rank. It writes what it saw to FOLDER/RANK.json."""

import json
import os
import sys
from pathlib import Path

import deepspeed

from tests.integrations.training import backend_of, losses, make_trainer
from workbench.integrations import ORTTrainer

CONFIG = Path(__file__).parents[2] / "examples" / "zero1.json"


def train(folder, ort):
    settings = {"deepspeed": str(CONFIG), "gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 4}
    trainer = make_trainer(ORTTrainer, "BertForMaskedLM", folder, ort=ort, **settings)
    trainer.train()
    return {
        "losses": losses(trainer) + losses(trainer, "grad_norm"),
        "optimizer": type(trainer.model_wrapped.optimizer).__name__,
        "ort_share": backend_of(trainer) and backend_of(trainer).describe().ort_share,
    }


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # gloo does its work, and needs no C++ compiler.
    folder = Path(sys.argv[1])
    seen = [train(folder / "plain", False), train(folder / "ort", True)]
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(seen))
