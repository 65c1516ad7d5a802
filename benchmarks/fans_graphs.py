"""Do the chosen edges recover a planted motif? FANS beside IntegratedGradients."""

import itertools

import torch
from captum.attr import IntegratedGradients
from common import print_table, timed
from torch import nn

from captum_suffnec import FANSAttribution

NODES, EDGES = 24, 30
HOUSE = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 4), (1, 4)]
RING = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)]


def graph(motif):
    """A random tree with the motif hung on it; the motif's edges come first."""
    edges = [*motif, (0, 5)]
    edges += [(node, int(torch.randint(5, node, ()))) for node in range(6, NODES + 2)]
    return torch.tensor([*edges, *[(0, 0)] * (EDGES - len(edges))]).T, len(edges)


def dataset(n):
    """Edge weights (0 on padding), edge lists, labels and motif masks, with edges shuffled."""
    labels = torch.arange(n) % 2
    rows = []
    for label in labels:
        motif = (RING, HOUSE)[label]
        edges, count = graph(motif)
        order = torch.randperm(EDGES)
        rows.append(((order < count).float(), edges[:, order], order < len(motif)))
    weights, edges, planted = map(torch.stack, zip(*rows, strict=True))
    return weights, edges, labels, planted


class GraphNetwork(nn.Module):
    """Three rounds of weighted message passing on featureless nodes."""

    def __init__(self, width=32):
        super().__init__()
        sizes = itertools.pairwise([1, width, width, width])
        self.rounds = nn.ModuleList(nn.Linear(2 * a, b) for a, b in sizes)
        self.head = nn.Linear(width, 2)

    def forward(self, weights, edges):
        n = NODES + 2
        flat = weights.new_zeros(len(weights), n * n)
        adjacency = flat.scatter_add(1, edges[:, 0] * n + edges[:, 1], weights).view(-1, n, n)
        adjacency, hidden = adjacency + adjacency.mT, weights.new_ones(len(weights), n, 1)
        for layer in self.rounds:
            hidden = layer(torch.cat([hidden, adjacency @ hidden], 2)).relu()
        return self.head(hidden.amax(1))


def train():
    model, (weights, edges, labels, _) = GraphNetwork(), dataset(2000)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.randint(len(labels), (1500, 64)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(weights[batch], edges[batch]), labels[batch]).backward()
        optimiser.step()
    return model.eval()


def main():
    rows = []
    for seed in range(3):
        torch.manual_seed(seed)
        model, (weights, edges, labels, planted) = train(), dataset(100)
        accuracy = (model(weights, edges).argmax(1) == labels).float().mean().item()
        fans = FANSAttribution(model, activation="softmax")
        ig = IntegratedGradients(lambda *args, model=model: model(*args).softmax(1))
        for label, motif in enumerate((RING, HOUSE)):
            own = labels == label
            x, size = weights[own], len(motif)
            options = {"target": label, "additional_forward_args": edges[own]}
            result, seconds = timed(fans.explain, x, size=size, fixed=x == 0, **options)
            scores = ig.attribute(x, **options).masked_fill(x == 0, -torch.inf)
            peer = torch.zeros_like(x).scatter_(1, scores.topk(size).indices, 1).bool()

            def recall(mask, own=own, size=size, planted=planted):
                return (mask & planted[own]).sum().item() / size / len(mask)

            rows.append(
                {
                    "network": f"{seed} ({accuracy:.0%} right)",
                    "motif": ("ring", "house")[label],
                    "FANS": recall(result.mask),
                    "IG": recall(peer),
                    "trivial": result.status.count("trivial"),
                    "s": seconds,
                }
            )
    print_table("Share of the motif's edges among as many chosen ones, 50 graphs each", rows)


if __name__ == "__main__":
    main()
