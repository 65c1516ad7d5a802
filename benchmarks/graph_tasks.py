"""BA-Shapes and BA-2Motifs, built from PyG's generators, and small models trained on them."""

import random

import numpy as np
import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.datasets import ExplainerDataset
from torch_geometric.datasets.graph_generator import BAGraph
from torch_geometric.datasets.motif_generator import CycleMotif
from torch_geometric.nn import GCN, GIN, global_max_pool, global_mean_pool

NETWORKS = {"GCN": GCN, "GIN": GIN}


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def ba_shapes():
    """80 houses on a graph of 300 nodes. A node's label is its place in a house, or 0."""
    (data,) = ExplainerDataset(BAGraph(300, 5), "house", num_motifs=80)
    data.x = torch.ones(len(data.y), 1)
    return data


def ba_2motifs(count):
    """Graphs of 20 nodes, labelled by whether a ring of five or a house hangs on them."""
    graphs = []
    for number in range(count):
        (data,) = ExplainerDataset(BAGraph(20, 1), "house" if number % 2 else CycleMotif(5), 1)
        data.x, data.y = torch.ones(25, 1), torch.tensor([number % 2])
        graphs.append(data)
    return graphs


class NodeClassifier(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = NETWORKS[kind](1, 20, 3, 4, norm="batch_norm", jk="cat")

    def forward(self, x, edge_index):
        return self.layers(x, edge_index)


class GraphClassifier(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers, self.head = NETWORKS[kind](1, 20, 3, norm="batch_norm"), nn.Linear(40, 2)

    def forward(self, x, edge_index, batch=None):
        hidden = self.layers(x, edge_index).relu()
        return self.head(
            torch.cat([global_max_pool(hidden, batch), global_mean_pool(hidden, batch)], 1)
        )


def fit(model, losses, steps):
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=0.001)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(steps):
        optimiser.zero_grad()
        losses(step).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def node_task(kind):
    """Return a model, its accuracy on a new graph, and the house nodes that it gets right there."""
    model, train, test = NodeClassifier(kind), ba_shapes(), ba_shapes()
    fit(
        model, lambda _: nn.functional.cross_entropy(model(train.x, train.edge_index), train.y), 400
    )
    right = model(test.x, test.edge_index).argmax(1) == test.y
    nodes = [node for node in torch.randperm(700).tolist() if node >= 300 and right[node]]
    houses = (test.edge_index - 300).div(5, rounding_mode="floor")
    cases = [(test, node, (houses == (node - 300) // 5).all(0)) for node in nodes]
    return model, float(right.float().mean()), cases


def graph_task(kind):
    """Return a model, its accuracy on new graphs, and those that it gets right."""
    model, train, test = GraphClassifier(kind), ba_2motifs(640), ba_2motifs(100)
    batches = [Batch.from_data_list(train[start : start + 64]) for start in range(0, 640, 64)]

    def loss(step):
        one = batches[step % len(batches)]
        return nn.functional.cross_entropy(model(one.x, one.edge_index, one.batch), one.y)

    fit(model, loss, 400)
    right = [one for one in test if model(one.x, one.edge_index).argmax() == one.y]
    return model, len(right) / len(test), [(one, 0, one.edge_mask > 0) for one in right]
