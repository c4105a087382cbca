"""What test_deepspeed.py starts for each rank. It writes what it saw to FOLDER/RANK.json."""

import json
import os
import sys
from pathlib import Path

from tests.integrations.training import backend_of, losses, make_trainer
from workbench.integrations import ORTTrainer

CONFIG = Path(__file__).parents[2] / "examples" / "zero1.json"


def main(folder, ort):
    settings = {"deepspeed": str(CONFIG), "gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 4}
    trainer = make_trainer(ORTTrainer, "BertForMaskedLM", folder, ort=ort, **settings)
    trainer.train()
    seen = {
        "losses": losses(trainer) + losses(trainer, "grad_norm"),
        "optimizer": type(trainer.model_wrapped.optimizer).__name__,
        "used_ort": backend_of(trainer) is not None,
    }
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] == "ort")
