"""Small models with known answers, and oracles that share no code with the package."""

import itertools

import torch
from torch import nn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask

CLASSES = [SufficientMask, NecessaryMask, UnifiedMask]
SOLVERS = ["gumbel", "swap", "beam", "exhaustive"]
A, B = 1, 3


def needs_both(x):
    return x[:, A] * x[:, B]


def needs_either(x):
    return 1 - (1 - x[:, A]) * (1 - x[:, B])


def chosen(mask, example=0):
    return set(mask[example].flatten().nonzero().flatten().tolist())


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def seeded(build, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return build().eval()


def mlp(n_inputs, n_outputs=3, seed=0):
    model = seeded(
        lambda: nn.Sequential(nn.Linear(n_inputs, 16), nn.Tanh(), nn.Linear(16, n_outputs)), seed
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(3)
    return model


def convnet(width=8):
    """At width 256 it has enough parameters for the bfloat16 path."""
    return seeded(
        lambda: nn.Sequential(
            nn.Conv2d(3, width, 3, stride=2, bias=False),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2, bias=False),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(2 * width, 3, bias=False),
        )
    )


class Recorder(nn.Module):
    """Notes the rows of every pass."""

    def __init__(self, function):
        super().__init__()
        self.function, self.passes = function, []

    def forward(self, x, *args):
        self.passes.append(x.detach().clone())
        return self.function(x, *args)


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


@torch.no_grad()
def plain_predictions(function, inputs, mask, baselines=0, fixed=False):
    """The outputs with everything kept, with the set kept, with it removed and with nothing."""
    inputs = as_tuple(inputs)
    masks, fills, held = (
        value if isinstance(value, tuple) else (value,) * len(inputs)
        for value in (mask, baselines, fixed)
    )

    def keeping(rule):
        parts = zip(inputs, masks, fills, held, strict=True)
        return function(*(x.where(rule(m) | h, torch.as_tensor(b).to(x)) for x, m, b, h in parts))

    return tuple(map(keeping, (torch.ones_like, torch.clone, torch.logical_not, torch.zeros_like)))


def plain_gaps(function, x, mask, baseline=0.0):
    """Both gaps of a set, straight from their definitions."""
    whole, kept, removed, empty = plain_predictions(function, x, mask, baseline)
    return (whole - kept).abs(), (removed - empty).abs()


def all_sets(n, most=None):
    sizes = range(n + 1 if most is None else most + 1)
    subsets = [subset for size in sizes for subset in itertools.combinations(range(n), size)]
    return torch.tensor([[feature in subset for feature in range(n)] for subset in subsets])


def brute_force(function, row, alpha, most=None):
    """Every set of one row, smallest first, and its unified gap."""
    sets = all_sets(len(row), most)
    sufficiency, necessity = plain_gaps(function, row.expand(len(sets), -1), sets)
    return sets, alpha * sufficiency + (1 - alpha) * necessity
