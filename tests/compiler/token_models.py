"""Small models over tokens, and the means to train one under a backend beside eager."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from tests.ort.against_eager import randn, step
from workbench.engine.backends import backend_named
from workbench.engine.backends.base import Folders

WIDTH, WORDS, LEAST = 8, 520, torch.finfo(torch.float32).min


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, **options):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 2, WIDTH // 2).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(q, k, v, **options)
        return x + F.gelu(self.out(mixed.transpose(1, 2).reshape(batch, length, WIDTH)))


class Model(nn.Module):
    """`options(model, mask)` are those of its attention, and `ending(model, hidden, mask, labels)` gives its result."""

    def __init__(self, options, ending):
        super().__init__()
        torch.manual_seed(0)
        self.options, self.ending = options, ending
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(16, WIDTH)
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(WIDTH, WORDS)
        self.bias = nn.Parameter(randn(2, 16, 16))

    def forward(self, ids, mask, labels):
        x, options = self.words(ids) + self.places(torch.arange(ids.shape[1])), self.options(self, mask)
        for block in self.blocks:
            x = block(x, **options)
        return self.ending(self, x, mask, labels)


def padded(model, mask):
    return {"attn_mask": mask[:, None, None, :].bool()}


def causal_and_padded(model, mask):
    order = torch.arange(mask.shape[1])
    return {"attn_mask": mask[:, None, None, :].bool() & (order[:, None] >= order)}


def windowed(model, mask):
    order = torch.arange(mask.shape[1])
    return {"attn_mask": (order[:, None] - order).abs() <= 1}


def trained_bias(model, mask):
    """A float mask lowers a row that it would hide as a whole, which then sees every key."""
    length = mask.shape[1]
    return {
        "attn_mask": torch.where(causal_and_padded(model, mask)["attn_mask"], model.bias[:, :length, :length], LEAST)
    }


def each_token(model, x, mask, labels, **options):
    return F.cross_entropy(model.head(x).view(-1, WORDS), labels.view(-1), **options)


def next_token(model, x, mask, labels):
    logits = model.head(x).float()[..., :-1, :].contiguous()
    return F.cross_entropy(logits.view(-1, WORDS), labels[..., 1:].reshape(-1), reduction="sum")


def labels_edited_in_place(model, x, mask, labels):
    before = labels.clone()
    x = x + (before > 7)[..., None]
    before.masked_fill_(mask == 0, -100)
    return each_token(model, x, mask, before)


def classes_second(model, x, mask, labels):
    return F.cross_entropy(torch.tanh(model.head(x)).transpose(1, 2), labels, label_smoothing=0.1)


def mean_of_tokens(model, x, mask, labels):
    return model.head((x * mask[..., None].float()).sum(1) / mask.sum(1, keepdim=True))


def last_token(model, x, mask, labels):
    return model.head(x)[torch.arange(x.shape[0]), (mask * torch.arange(mask.shape[1])).argmax(1)]


def batch(*rows):
    """In a row, `.` is padding, `x` a token, `L` a token with a label, and `_` padding with a label."""
    ids = torch.randint(WORDS, (len(rows), len(rows[0])), generator=torch.Generator().manual_seed(len(rows[0])))
    mask, counts = (torch.tensor([[sign in signs for sign in row] for row in rows]) for signs in ("xL", "L_"))
    return ids, mask.long(), torch.where(counts, (ids + 1) % WORDS, -100)


BATCHES = [
    batch("xxLL...", "xLxxxL.", "xL....."),
    batch("LLLLL", "LLLLL"),
    batch("..._xL", "xx.xLx", "xxxxxx", "x....."),
    batch("xxxxx", "xLx.."),
]


def load(backend, model, folder=None, **switches):
    kind = backend_named(backend)
    kind.install()
    quiet = {"log_level": "ERROR", "intra_op_num_threads": 1} if backend == "ort" else {}
    return kind(copy.deepcopy(model).train(), {"recipe": "fast"} | quiet | switches, Folders(graphs=folder))


def trained_alike(backend, model, batches, folder=None, tolerance=1e-4, **switches):
    """Return the backend and its report. A graph that failed its own check would train correctly too, unchanged."""
    loaded = load(backend, model, folder, **switches)
    for inputs in batches:
        found, expected = step(loaded.model, inputs), step(model.train(), inputs)
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    report = loaded.describe()
    assert report.rewrite_faults == ()
    return loaded, report


def llama(**settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, **{"num_hidden_layers": 2} | sizes | settings)).train()


def named(ids, mask, labels):
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def loss_and_gradients(module, inputs, scale=1):
    module.zero_grad()
    loss = module(**inputs).loss
    (loss * scale).backward()
    return loss.detach(), [weight.grad for weight in module.parameters()]
