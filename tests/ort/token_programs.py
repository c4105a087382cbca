"""Random language models: a mask, some layers and a loss, each drawn from the forms that people write."""

import random

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, WORDS, LONGEST = 8, 2, 520, 12
LEAST = torch.finfo(torch.float32).min


def keys(mask):
    return mask[:, None, None, :].bool()


def distance(mask):
    order = torch.arange(mask.shape[1])
    return order[:, None] - order


MASKS = {
    "none": lambda net, mask: {},
    "causal": lambda net, mask: {"is_causal": True},
    "keys": lambda net, mask: {"attn_mask": keys(mask)},
    "scaled": lambda net, mask: {"attn_mask": keys(mask), "scale": 0.9},
    "both_ends": lambda net, mask: {"attn_mask": keys(mask) & keys(mask).transpose(2, 3)},
    "causal_keys": lambda net, mask: {"attn_mask": keys(mask) & (distance(mask) >= 0)},
    "window": lambda net, mask: {"attn_mask": keys(mask) & (distance(mask).abs() <= 1)},
    "own_diagonal": lambda net, mask: {"attn_mask": keys(mask) | (distance(mask) == 0)},
    "least": lambda net, mask: {"attn_mask": torch.where(keys(mask) & (distance(mask) >= 0), 0.0, LEAST)},
    "infinite": lambda net, mask: {"attn_mask": torch.zeros(keys(mask).shape).masked_fill(~keys(mask), -torch.inf)},
    "leaky": lambda net, mask: {"attn_mask": (1.0 - keys(mask).float()) * -3},
    "bias": lambda net, mask: {"attn_mask": net.bias[distance(mask).abs()].masked_fill(~keys(mask), -torch.inf)},
}


def split_heads(layer, x):
    return (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in layer.wide(x).chunk(3, -1))


def attention(layer, x, mask, options):
    return x + F.scaled_dot_product_attention(*split_heads(layer, x), **options).transpose(1, 2).flatten(2)


def grouped_attention(layer, x, mask, options):
    query, key, value = split_heads(layer, x)
    mixed = F.scaled_dot_product_attention(query, key[:, :1], value[:, :1], enable_gqa=True, **options)
    return x + mixed.transpose(1, 2).reshape(x.shape)


def spelled_out_attention(layer, x, mask, options):
    query, key, value = split_heads(layer, x)
    weights = (query @ key.transpose(-1, -2)).masked_fill(~keys(mask), LEAST).softmax(-1)
    return x + (weights @ value).transpose(1, 2).reshape(x.shape)


def edited_in_place(layer, x, mask, options):
    x = layer.narrow(x)
    x[:, 0] = 0.5
    x *= mask[..., None]
    return x.relu_() + 0.1


def across(x, mix):
    return x + mix(x.transpose(1, 2)).transpose(1, 2)


PER_TOKEN = {
    "linear": lambda layer, x, *_: layer.narrow(x).tanh(),
    "flat": lambda layer, x, *_: x + F.gelu(layer.narrow(x.reshape(-1, WIDTH))).view(x.shape),
    "gated": lambda layer, x, *_: x + F.silu(layer.wide(x)[..., :WIDTH]) * layer.narrow(x),
    "layer_norm": lambda layer, x, *_: layer.norm(x),
    "rms_norm": lambda layer, x, *_: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-2) * layer.norm.weight,
    "rotated": lambda layer, x, *_: (
        torch.cat([-x[..., 4:], x[..., :4]], -1) * torch.arange(x.shape[1]).cos()[:, None] + x
    ),
    "zeroed": lambda layer, x, mask, _: x * mask[..., None],
    "replaced": lambda layer, x, mask, _: torch.where(mask[..., None].bool(), x, layer.narrow.bias),
    "counted": lambda layer, x, mask, _: x + mask.cumsum(1)[..., None] / mask.shape[1],
    "stopped": lambda layer, x, *_: x + layer.narrow(x.detach()) * x.softmax(-1),
    "time_first": lambda layer, x, *_: layer.narrow(x.transpose(0, 1)).transpose(0, 1),
    "in_place": edited_in_place,
}
MIXING = {
    "grouped": grouped_attention,
    "spelled_out": spelled_out_attention,
    "convolution": lambda layer, x, *_: across(x, layer.convolution),
    "running_sum": lambda layer, x, *_: x.cumsum(1) / 3,
    "shifted": lambda layer, x, *_: x + F.pad(x, (0, 0, 1, 0))[:, :-1],
    "rolled": lambda layer, x, *_: x + x.roll(1, 1) * x.flip(0),
    "centred": lambda layer, x, *_: x - x.mean((0, 1)),
    "soft_pooled": lambda layer, x, *_: x + x * x.softmax(1),
    "first_token": lambda layer, x, *_: x + x[:, :1],
    "group_norm": lambda layer, x, *_: across(x, lambda channels: F.group_norm(channels, 2)),
}


def token_loss(logits, labels, **options):
    return F.cross_entropy(logits.reshape(-1, WORDS), labels.reshape(-1), **options)


def count(labels):
    return (labels != -100).sum()


def mean_of_tokens(x, mask):
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def with_its_logits(net, x, mask, labels):
    logits = net.head(x)
    return token_loss(logits, labels, reduction="sum") + 0.1 * logits.logsumexp(-1).square().mean()


def weighted_tokens(net, x, mask, labels):
    losses = token_loss(net.head(x), labels, reduction="none").view(labels.shape)
    return (losses * (1 + mask.cumsum(1))).sum(1).mean()


def picked(net, x, mask, labels):
    chances = net.head(x).log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None]).squeeze(-1)
    return -(chances * (labels != -100)).sum()


ENDINGS = {
    "mean": lambda net, x, mask, labels: token_loss(net.head(x), labels),
    "by_count": lambda net, x, mask, labels: token_loss(net.head(x), labels, reduction="sum") / count(labels),
    "padded_shift": lambda net, x, mask, labels: token_loss(
        net.head(x).float(), F.pad(labels, (0, 1), value=-100)[:, 1:]
    ),
    "sliced_shift": lambda net, x, mask, labels: token_loss(net.head(x)[:, :-1], labels[:, 1:], reduction="sum"),
    "tied": lambda net, x, mask, labels: token_loss(F.linear(x, net.words.weight) / 3, labels),
    "smoothed": lambda net, x, mask, labels: token_loss(net.head(x), labels, label_smoothing=0.1),
    "classes": lambda net, x, mask, labels: token_loss(net.head(x), labels, weight=net.classes, label_smoothing=0.2),
    "capped": lambda net, x, mask, labels: token_loss((net.head(x) / 2).tanh() * 2, labels, weight=net.classes),
    "ignoring_zero": lambda net, x, mask, labels: token_loss(net.head(x), labels.clamp(min=0), ignore_index=0),
    "classes_second": lambda net, x, mask, labels: F.cross_entropy(net.head(x).transpose(1, 2), labels),
    "with_a_penalty": lambda net, x, mask, labels: token_loss(net.head(x), labels, reduction="sum") + x.square().mean(),
    "two_heads": lambda net, x, mask, labels: token_loss(net.head(x), labels) + net.head(x[:, 0]).square().mean(),
    "pooled": lambda net, x, mask, labels: net.head(mean_of_tokens(x, mask)).square().mean(),
    "last": lambda net, x, mask, labels: x[torch.arange(x.shape[0]), mask.sum(1) - 1].square().mean(),
    "selected": lambda net, x, mask, labels: token_loss(net.head(x[labels >= 0]), labels[labels >= 0], reduction="sum"),
    "z_loss": with_its_logits,
    "weighted_tokens": weighted_tokens,
    "picked": picked,
}


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.norm, self.convolution = (
            function,
            nn.LayerNorm(WIDTH),
            nn.Conv1d(WIDTH, WIDTH, 3, padding=1),
        )
        self.narrow, self.wide = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x, mask, options):
        return self.function(self, x, mask, options)


class Program(nn.Module):
    def __init__(self, seed):
        super().__init__()
        chance = random.Random(seed)
        torch.manual_seed(seed)
        steps = [*["attention"] * chance.randint(1, 2), *chance.sample(list(PER_TOKEN), 3)]
        steps += chance.sample(list(MIXING), chance.random() < 0.5)
        chance.shuffle(steps)
        mask, ending = chance.choice(list(MASKS)), chance.choice(list(ENDINGS))
        self.description, self.options, self.ending = (
            f"{mask}: {', '.join(steps)}: {ending}",
            MASKS[mask],
            ENDINGS[ending],
        )
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=chance.choice([None, 0]))
        self.layers = nn.ModuleList(Layer((PER_TOKEN | MIXING).get(name, attention)) for name in steps)
        self.head, self.bias = nn.Linear(WIDTH, WORDS, chance.random() < 0.5), nn.Parameter(torch.randn(LONGEST))
        self.register_buffer("classes", torch.rand(WORDS) + 0.5)
        self.layers[0].requires_grad_(chance.random() < 0.7)
        self.head.requires_grad_(chance.random() < 0.7)

    def forward(self, ids, mask, labels):
        x, options = self.words(ids), self.options(self, mask)
        for layer in self.layers:
            x = layer(x, mask, options)
        return self.ending(self, x, mask, labels)


# In a row, `.` is padding, `x` a token, `L` a token with a label, and `_` padding with a label.
ORDINARY = ("xxLLL..", "xLxxxLL", "xL.....")
DEGENERATE = {
    "no labels": ("xxxx.", "xx..."),
    "a wholly masked row": ("xLLx", "....", "LL.."),
    "nothing but padding": ("....", "...."),
    "no padding": ("LLLLL", "LLLLL"),
    "padding on the left": ("...xLL", ".xxxLL"),
    "holes, and a label on padding": ("x._xL.", "L.x.L_"),
    "one label": ("xxxL.", "xx..."),
    "one token": ("L", "L", "."),
    "a batch of one": ("xxLL.",),
    "one token in all": ("L",),
}


def batches(seed, all_sizes=True):
    """Yield each batch with its name. Without `all_sizes`, none has a size of 1, for which Dynamo captures again."""
    chance = random.Random(seed)
    named = [(name, rows) for name, rows in DEGENERATE.items() if all_sizes or min(len(rows), len(rows[0])) > 1]
    chance.shuffle(named)
    named.insert(int(chance.random() < 0.2), ("ordinary", ORDINARY))
    for name, rows in named:
        mask, counts = (torch.tensor([[sign in signs for sign in row] for row in rows]) for signs in ("xL", "L_"))
        ids = torch.randint(1, WORDS, mask.shape, generator=torch.Generator().manual_seed(seed))
        yield name, (ids * mask, mask.long(), torch.where(counts, ids, -100))
