"""Planted windows in a series of six channels, beside Occlusion and IntegratedGradients."""

import argparse
import math
import time

import numpy as np
import torch
from captum.attr import IntegratedGradients, Occlusion
from common import print_table
from sklearn.ensemble import RandomForestClassifier
from torch import nn

from captum_suffnec import UnifiedMask, metrics

CHANNELS, STEPS = 6, 1000
ALPHAS = {"sufficient": 1, "necessary": 0, "unified": 0.5}


def generate(count):
    """Noisy slow waves. Classes 1 and 2 hold one or two bursts, of a short or a longer period."""
    steps = torch.arange(STEPS)
    periods, phases = 100 + 200 * torch.rand(2, count, CHANNELS, 1)
    x = 0.5 * (2 * math.pi * steps / periods + phases).sin() + 0.2 * torch.randn(
        count, CHANNELS, STEPS
    )
    labels, planted = torch.arange(count) % 3, torch.zeros(x.shape, dtype=torch.bool)
    for example in labels.nonzero()[:, 0].tolist():
        for channel in torch.randperm(CHANNELS)[: np.random.randint(1, 3)]:
            length = np.random.randint(30, 61)
            window = (example, channel, np.random.randint(STEPS - length) + steps[:length])
            x[window] += (2 * math.pi * steps[:length] / (5, 12)[labels[example] - 1]).sin()
            planted[window] = True
    return x, labels, planted


def train_network(x, labels):
    network = nn.Sequential(
        *(nn.Conv1d(CHANNELS, 24, 9, 2), nn.ReLU(), nn.Conv1d(24, 24, 7, 2), nn.ReLU()),
        *(nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(24, 3)),
    )
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    for batch in torch.randint(len(x), (400, 32)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[batch]), labels[batch]).backward()
        optimiser.step()
    return lambda rows: network(rows).softmax(1)


def train_forest(x, labels):
    """Trees on the strongest short-time amplitude at each frequency."""

    def amplitudes(rows):
        return torch.fft.rfft(rows.unfold(2, 24, 8)).abs()[..., 1:].amax((1, 2)).numpy()

    forest = RandomForestClassifier(50, random_state=0).fit(amplitudes(x), labels)
    return lambda rows: torch.from_numpy(forest.predict_proba(amplitudes(rows))).float()


def clocked(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def share_on(sets, planted):
    return float(((sets & planted).sum((1, 2)) / sets.sum((1, 2)).clamp_min(1)).mean())


def describe(sets, planted, seconds):
    return {
        "on the windows": share_on(sets, planted),
        "median size": int(sets.sum((1, 2)).median()),
        "median pieces": int((sets[..., 1:] > sets[..., :-1]).sum((1, 2)).median()),
        "seconds": seconds / len(sets),
    }


def leading(scores, sizes):
    ranks = scores.flatten(1).argsort(dim=1, descending=True).argsort(1)
    return (ranks < sizes.unsqueeze(1)).view_as(scores)


def compare(model, x, labels, planted, has_gradients):
    """A peer's set is its fewest leading values that meet the same tolerance and checks."""
    options = {"target": labels, "layout": "BCT"}
    windows = {"sliding_window_shapes": (1, 20), "strides": (1, 10), "perturbations_per_eval": 8}
    peers = {"Occlusion": clocked(Occlusion(model).attribute, x, target=labels, **windows)}
    ours = {"ours, no gradients": torch.no_grad()(model)}
    if has_gradients:
        peers["IntegratedGradients"] = clocked(
            IntegratedGradients(model).attribute, x, target=labels
        )
        ours["ours"] = model
    for kind, alpha in ALPHAS.items():
        for name, function in ours.items():
            result, seconds = clocked(UnifiedMask(function, alpha=alpha).explain, x, **options)
            row = describe(result.mask, planted, seconds)
            yield {"set": kind, "method": name, **row, "at our size": ""}
        for name, (scores, seconds) in peers.items():
            sizes = metrics.smallest_size(model, x, scores, alpha=alpha, robust=True, **options)
            row = describe(leading(scores, sizes), planted, seconds)
            as_large = share_on(leading(scores, result.size), planted)
            yield {"set": kind, "method": name, **row, "at our size": as_large}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=16, help="series for each model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    np.random.seed(arguments.seed)
    (*train, _), (x, labels, planted) = generate(1500), generate(300)
    models = {"CNN": (train_network(*train), True), "Random forest": (train_forest(*train), False)}
    for title, (model, has_gradients) in models.items():
        right = model(x).argmax(1) == labels
        own = (right & (labels > 0)).nonzero()[: arguments.count, 0]
        rows = list(compare(model, x[own], labels[own], planted[own], has_gradients))
        print_table(f"{title} (accuracy {right.float().mean():.2f}), {len(own)} series", rows)


if __name__ == "__main__":
    main()
