"""Do the chosen edges recover a planted motif? FANS beside IntegratedGradients."""

import itertools

import torch
from captum.attr import IntegratedGradients
from common import print_table
from torch import nn

from captum_suffnec import FANSAttribution

NODES, KINDS = 26, 5
MOTIFS = {
    "ring": [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)],
    "house": [(0, 1), (1, 2), (2, 3), (3, 0), (0, 4), (1, 4)],
}


def graph(motif, copies):
    """A random tree of randomly typed nodes, with motifs of one node of each type hung on it."""
    root = KINDS * copies
    starts = range(0, root, KINDS)
    edges = [(start + a, start + b) for start in starts for a, b in motif]
    edges += [(start + int(torch.randint(KINDS, ())), root) for start in starts]
    edges += [(node, int(torch.randint(root, node, ()))) for node in range(root + 1, NODES)]
    kinds = torch.cat([torch.arange(root) % KINDS, torch.randint(KINDS, (NODES - root,))])
    order = torch.randperm(len(edges))
    return torch.tensor(edges).T[:, order], kinds, order < copies * len(motif)


def graphs(motif, n, copies=1):
    """Edge lists, node types, and which edges are a motif's."""
    return map(torch.stack, zip(*(graph(motif, copies) for _ in range(n)), strict=True))


class GraphNetwork(nn.Module):
    """Three rounds of weighted message passing."""

    def __init__(self, width=32):
        super().__init__()
        self.embedding, self.head = nn.Embedding(KINDS, width), nn.Linear(width, 2)
        self.rounds = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(3))

    def forward(self, weights, edges, kinds):
        flat = weights.new_zeros(len(weights), NODES * NODES)
        places = edges[:, 0] * NODES + edges[:, 1]
        adjacency = flat.scatter_add(1, places, weights).view(-1, NODES, NODES)
        adjacency, hidden = adjacency + adjacency.mT, self.embedding(kinds)
        for layer in self.rounds:
            hidden = layer(torch.cat([hidden, adjacency @ hidden], 2)).relu()
        return self.head(hidden.amax(1))


def train(motif):
    """Edges drop out at random, and the label says whether the motif is whole."""
    model, (edges, kinds, planted) = GraphNetwork(), graphs(motif, 2000)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.randint(len(edges), (600, 64)):
        kept = torch.rand(planted[batch].shape) < torch.rand(64, 1).sqrt()
        kept |= planted[batch] & (torch.rand(64, 1) < 0.3)
        whole = (kept | ~planted[batch]).all(1).long()
        optimiser.zero_grad()
        logits = model(kept.float(), edges[batch], kinds[batch])
        nn.functional.cross_entropy(logits, whole).backward()
        optimiser.step()
    return model.eval()


def recovery(model, motif, copies):
    """The share of planted edges that each method finds, choosing at most as many."""
    edges, kinds, planted = graphs(motif, 30, copies)
    x, size = torch.ones(planted.shape), copies * len(motif)
    options = {"target": 1, "additional_forward_args": (edges, kinds)}
    ours = FANSAttribution(model, activation="softmax").explain(x, size=size, **options).mask
    scores = IntegratedGradients(lambda *args: model(*args).softmax(1)).attribute(x, **options)
    peer = torch.zeros_like(planted).scatter_(1, scores.topk(size).indices, True)
    return {
        f"{name}, {copies} planted": ((mask & planted).sum() / planted.sum()).item()
        for name, mask in (("FANS", ours), ("IG", peer))
    }


def main():
    rows = []
    for (name, motif), seed in itertools.product(MOTIFS.items(), range(3)):
        torch.manual_seed(seed)
        model = train(motif)
        rows.append({"motif": name, **recovery(model, motif, 1), **recovery(model, motif, 2)})
    means = {key: sum(row[key] for row in rows) / len(rows) for key in list(rows[0])[1:]}
    print_table("Share of planted edges found, 30 graphs each", [*rows, {"motif": "mean"} | means])


if __name__ == "__main__":
    main()
