"""Random programs of common operators, on random shapes, give eager's results and gradients. The seed names each."""

import copy
import os
import random

import pytest
import torch
import torch.nn.functional as F

import workbench
from tests.ort import token_programs
from tests.ort.against_eager import Formula, assert_same_training, randn, step
from tests.ort.against_eager import quick_exports as quick_exports

SEEDS = range(int(os.environ.get("AUDIT_SEEDS", "12")))

BINARY = [
    torch.add,
    torch.sub,
    torch.mul,
    torch.maximum,
    torch.minimum,
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: torch.where(a > b, a, b),
    lambda a, b: (a.abs() + 1) ** b.tanh(),
    lambda a, b: torch.lerp(a, b, 0.3),
]
UNARY = [torch.tanh, torch.sigmoid, torch.relu, torch.sin, torch.abs, F.gelu, F.silu, lambda a: a.clamp(-0.5, 0.5)]
ALONG = [
    lambda a, dim, keep: a.sum(dim, keep),
    lambda a, dim, keep: a.mean((dim, (dim + 1) % 3), keep),
    lambda a, dim, keep: a.relu().max(dim, keep).values,  # with ties
    lambda a, dim, keep: a.logsumexp(dim, keep),
    lambda a, dim, keep: a.norm(dim=dim, keepdim=keep),
    lambda a, dim, keep: a.softmax(dim),
    lambda a, dim, keep: a.log_softmax(dim),
    lambda a, dim, keep: a.flip(dim),
    lambda a, dim, keep: a.select(dim, -1),
    lambda a, dim, keep: a.index_select(dim, torch.tensor([0, 0, 0])),
    lambda a, dim, keep: a.gather(dim, torch.zeros_like(a, dtype=torch.long)),
    lambda a, dim, keep: torch.cat([a, a * 2, a], dim),
    lambda a, dim, keep: torch.stack([a, a], dim),
    lambda a, dim, keep: a.transpose(dim, 0) @ a.transpose(dim, 0).transpose(-1, -2),
    lambda a, dim, keep: a.topk(1, dim).values,
]


def broadcastable(chance, shape):
    return tuple(chance.choice([1, size]) for size in shape[chance.randint(0, len(shape)) :])


@pytest.mark.parametrize("seed", SEEDS)
def test_broadcasting_and_reuse(seed):
    chance = random.Random(seed)
    shape = (chance.choice([1, 3]), chance.choice([1, 4]))
    steps = [(chance.choice(BINARY), chance.choice(UNARY), chance.random(), chance.random()) for _ in range(6)]

    def program(u, v, w, x, y):
        values = [x * u, y * v, u, v, w.tanh()]
        for binary, unary, left, right in steps:
            values.append(unary(binary(values[int(left * len(values))], values[int(right * len(values))])))
        return [value * values[0] for value in values[1:]]

    other = broadcastable(chance, (0, *shape))
    batches = [
        (randn(rows, *shape, seed=rows), randn(*(size or rows for size in other), 1)[..., 0]) for rows in (5, 2, 1)
    ]
    assert_same_training(Formula(program, *(broadcastable(chance, shape) for _ in range(3))), batches, tolerance=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_axes_and_changing_shapes(seed):
    chance = random.Random(seed)
    width = chance.choice([1, 5])
    steps = [(operator, chance.randint(-3, 2), chance.random() < 0.5) for operator in chance.sample(ALONG, 6)]
    module = Formula(lambda w, x: [operator(x * w, dim, keep) for operator, dim, keep in steps], (width,))
    batches = [(randn(rows, length, width, seed=rows),) for rows, length in chance.sample([(3, 4), (1, 2), (2, 1)], 3)]
    assert_same_training(module, batches, tolerance=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_options_of_layers_and_losses(seed):
    chance = random.Random(seed)
    groups, size, stride = chance.choice([1, 2]), chance.randint(1, 3), chance.randint(1, 2)
    padding = chance.choice([0, 1, "same"] if stride == 1 else [0, 1])
    dilation, padding_idx, ceil = chance.randint(1, 2), chance.choice([None, 0, -1]), chance.random() < 0.5
    pool = chance.choice([F.max_pool2d, F.avg_pool2d])
    options = {"reduction": chance.choice(["mean", "sum", "none"]), "ignore_index": chance.choice([-100, 1])}
    options["weight"] = chance.choice([None, torch.tensor([1.0, 2.0, 3.0, 4.0])])

    def program(table, filters, scale, shift, ids):
        hidden = F.embedding(ids, table, padding_idx).permute(0, 3, 1, 2)
        hidden = F.conv2d(hidden, filters, shift, stride, padding, dilation, groups)
        hidden = pool(F.group_norm(hidden, 2, scale, shift), 2, padding=1, ceil_mode=ceil)
        logits = F.layer_norm(hidden.mean((2, 3)), (4,), scale, shift)
        return hidden, F.cross_entropy(logits, torch.arange(ids.shape[0]), **options)

    generator = torch.Generator().manual_seed(seed)
    batches = [(torch.randint(5, shape, generator=generator),) for shape in ((3, 7, 8), (1, 9, 7))]
    module = Formula(program, (5, 2), (4, 2 // groups, size, size), (4,), (4,))
    assert_same_training(module, batches, tolerance=2e-3)


@pytest.mark.parametrize(("backend", "seed"), [*(("eager", s) for s in SEEDS[::3]), *(("ort", s) for s in SEEDS[2::7])])
def test_the_fast_recipe_on_masks_labels_and_degenerate_batches(backend, seed):
    program = token_programs.Program(seed)
    fast = workbench.enable(copy.deepcopy(program), backend, recipe="fast")
    for name, batch in token_programs.batches(seed, all_sizes=seed % 2):
        actual, expected = step(fast, batch), step(program, batch)
        if not all(gradient.isfinite().all() for gradient in expected["gradients"]):
            del actual["gradients"], expected["gradients"]  # Where eager's are NaN, any will do.
        where = f"{program.description}, on a batch with {name}: {{}}"
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, equal_nan=True, msg=where.format)
