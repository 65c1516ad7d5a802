"""Do the chosen edges recover a planted motif? FANS beside IntegratedGradients."""

import itertools

import torch
from captum.attr import IntegratedGradients
from common import print_table, timed
from torch import nn

from captum_suffnec import FANSAttribution

NODES, KINDS = 26, 5
MOTIFS = {
    "ring": [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)],
    "house": [(0, 1), (1, 2), (2, 3), (3, 0), (0, 4), (1, 4)],
}


def graph(motif):
    """A random tree of randomly typed nodes, hung on a motif of one node of each type."""
    edges = [*motif, (int(torch.randint(KINDS, ())), KINDS)]
    edges += [(node, int(torch.randint(KINDS, node, ()))) for node in range(KINDS + 1, NODES)]
    kinds = torch.cat([torch.arange(KINDS), torch.randint(KINDS, (NODES - KINDS,))])
    order = torch.randperm(len(edges))
    return torch.tensor(edges).T[:, order], kinds, order < len(motif)


def graphs(motif, n):
    """Edge lists, node types, and which edges are the motif's."""
    return map(torch.stack, zip(*(graph(motif) for _ in range(n)), strict=True))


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


def recovery(name, seed):
    torch.manual_seed(seed)
    motif = MOTIFS[name]
    model, (edges, kinds, planted) = train(motif), graphs(motif, 30)
    x, options = planted.new_ones(planted.shape).float(), {"target": 1}
    options["additional_forward_args"] = (edges, kinds)
    fans = FANSAttribution(model, activation="softmax")
    result, seconds = timed(fans.explain, x, size=len(motif), **options)
    scores = IntegratedGradients(lambda *args: model(*args).softmax(1)).attribute(x, **options)
    peer = scores >= scores.topk(len(motif)).values[:, -1:]
    return {
        "motif": name,
        "network": seed,
        "FANS": ((result.mask & planted).sum() / planted.sum()).item(),
        "IG": ((peer & planted).sum() / planted.sum()).item(),
        "FANS, s per graph": seconds / len(x),
    }


def main():
    rows = list(itertools.starmap(recovery, itertools.product(MOTIFS, range(3))))
    print_table("Share of the motif's edges among at most as many chosen, 30 graphs each", rows)


if __name__ == "__main__":
    main()
