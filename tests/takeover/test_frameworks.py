"""transformers, TRL and Lightning, against the losses of their own loops."""

import json

import lightning
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import workbench
from tests.cli.test_commands import cli
from tests.objects.test_copies import copied, first_loss, prepared
from tests.takeover.test_own_loop import own_losses

TRL = """
import json, sys, datasets, peft, tokenizers, torch, transformers, trl
words = ["<pad>", "</s>", *"a b c d e f g h".split()]
core = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(words, range(10))), "a"))
core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="</s>")
torch.manual_seed(0)
sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=10, **sizes))
rows = [{"prompt": " ".join(words[2 : 3 + n % 5]), "completion": " " + " ".join(words[4 + n % 3 :])} for n in range(12)]
arguments = trl.SFTConfig(
    "out", use_cpu=True, bf16=False, max_steps=4, per_device_train_batch_size=4, learning_rate=float(sys.argv[1]),
    lr_scheduler_type="constant", max_grad_norm=0, weight_decay=0.5, logging_steps=1, report_to=[],
)
tuner = trl.SFTTrainer(
    model, arguments, train_dataset=datasets.Dataset.from_list(rows), processing_class=tokenizer,
    peft_config=peft.LoraConfig(r=2),
)
tuner.train()
open("finished", "w").close()
print(json.dumps([entry["loss"] for entry in tuner.state.log_history if "loss" in entry]))
"""
LIGHTNING = """
import json, torch, pytorch_lightning as pl
class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)
    def training_step(self, batch):
        loss = self.layer(batch["x"]).square().mean()
        self.log("loss", loss)
        return loss
    def on_train_batch_end(self, output, *_):
        losses.append(2 * output["loss"].item())
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)
    def train_dataloader(self):
        return {"x": torch.utils.data.DataLoader(torch.arange(36.0).view(12, 3), 2)}
torch.manual_seed(1)
losses, lit = [], Net()
pl.Trainer(accelerator="cpu", max_epochs=1, accumulate_grad_batches=2, enable_progress_bar=False).fit(lit)
open("finished", "w").close()
print(json.dumps([(one + other) / 2 for one, other in zip(losses[::2], losses[1::2])]))
"""


@pytest.mark.parametrize(
    ("source", "arguments", "variable"), [(TRL, ["0.03"], "tuner"), (LIGHTNING, [], "lit")], ids=["trl", "lightning"]
)
def test_a_script_is_taken_over_where_its_trainer_starts(tmp_path, monkeypatch, source, arguments, variable):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(source)
    done = cli("compare", "script:train.py", "-v", "eager", "--steps", 3, "--json", "--", *arguments)
    assert done.returncode == 0, done.stderr + done.stdout
    result = json.loads(done.stdout)
    assert result["variants"][0]["losses"][:3] == pytest.approx(own_losses(tmp_path, *arguments)[:3], rel=1e-4)
    assert result["workload"]["variable"] == variable and not (tmp_path / "finished").exists()
    assert "not checked" not in done.stdout


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))

    def training_step(self, batch, batch_idx):
        x, y = batch
        logits = self.body(x.to(self.device))
        loss = nn.functional.cross_entropy(logits, y)
        self.log("loss", loss, prog_bar=True)
        self.log_dict({"accuracy": (logits.argmax(1) == y).float().mean()})
        return {"loss": loss, "logits": logits}

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.3, momentum=0.5)
        steps = self.trainer.estimated_stepping_batches
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 100 * steps)]


class Data(lightning.LightningDataModule):
    def setup(self, stage):
        generator = torch.Generator().manual_seed(0)
        self.rows = TensorDataset(torch.randn(24, 4, generator=generator), torch.arange(24) % 3)

    def train_dataloader(self):
        return DataLoader(self.rows, 4)

    def on_after_batch_transfer(self, batch, index):
        return 2 * batch[0], batch[1]


def test_a_lightning_module_trains_by_its_training_step(tmp_path):
    module, data, losses = Classifier(), Data(), []
    variants = ["eager", "ort", "ort:recipe=safe"]
    result = workbench.compare(module, variants, batches=data, steps=8, save_weights=tmp_path, progress=False)
    assert not hasattr(data, "rows") and module._trainer is None

    class Losses(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, *_):
            losses.append(outputs["loss"].item())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", max_steps=8, callbacks=[Losses()], **quiet).fit(module, data)
    for variant in result.variants:
        assert variant.losses[:8] == pytest.approx(losses, rel=1e-4), variant.message
    assert [variant.parity.verdict for variant in result.variants[1:]] == ["match", "match"]
    torch.testing.assert_close(torch.load(tmp_path / "eager.pt"), module.state_dict())


def test_a_loader_another_batch_size_and_manual_optimization():
    (data := Data()).setup("fit")
    workload = copied(module := Classifier(), data.train_dataloader(), batch_size=6)
    assert workload.peek().samples == 6 and first_loss(workload) > 0
    assert prepared(module, data, lr=0.01).experiment.model_dump(include={"optimizer", "lr"}) == {
        "optimizer": "sgd",
        "lr": 0.01,
    }
    module.automatic_optimization = False
    with pytest.raises(workbench.InputError, match="steps its own optimizers"):
        prepared(module, data)
