"""Edges of BA-Shapes and BA-2Motifs, beside GNNExplainer and IntegratedGradients."""

import argparse
import copy
import statistics
import time
import warnings
from collections import defaultdict

import torch
from common import print_table
from graph_tasks import NETWORKS, graph_task, node_task, seed_everything
from torch_geometric.explain import CaptumExplainer, Explainer, GNNExplainer

from captum_suffnec import graph

TASKS = {"BA-Shapes": (node_task, "node"), "BA-2Motifs": (graph_task, "graph")}
METHODS = {
    "SuffNecExplainer": graph.SuffNecExplainer,
    "GNNExplainer": GNNExplainer,
    "IntegratedGradients": lambda: CaptumExplainer("IntegratedGradients"),
}
RTOL = 0.1


class Judge:
    """Plain calls on the whole graph, with edges deleted. It shares no code with the package."""

    def __init__(self, model, data, index, planted):
        self.model, self.data, self.index = model, data, index
        ends = data.edge_index.sort(0).values
        self.pairs = (ends[0] * len(data.x) + ends[1]).unique(return_inverse=True)[1]
        self.planted = self.of_pairs(planted.float()) > 0
        self.full, self.empty = (
            self.predict(self.planted | True),
            self.predict(self.planted & False),
        )

    def of_pairs(self, values):
        """Sum over the two directions of each edge."""
        return torch.zeros(int(self.pairs.max()) + 1).index_add(0, self.pairs, values.float())

    @torch.no_grad()
    def predict(self, keep):
        outputs = self.model(self.data.x, self.data.edge_index[:, keep[self.pairs]])
        return float(outputs[self.index].softmax(0)[self.data.y[self.index]])

    def passes(self, keep):
        """The default goal: on average, both sides come within a tenth of the way or go past it."""
        way = self.full - self.empty
        left = (self.full - self.predict(keep)) / way, (self.predict(~keep) - self.empty) / way
        return sum(max(0, share) for share in left) / 2 <= RTOL * 1.001

    def ranks(self, scores):
        shuffled = torch.randperm(len(self.planted))  # so that no tie goes to the planted edges
        return shuffled[
            self.of_pairs(scores)[shuffled].argsort(descending=True, stable=True)
        ].argsort()

    def smallest(self, ranks):
        """The fewest leading edges that pass: every size up to 40, then 5% more at a time."""
        size = 1
        while size < len(ranks) and not self.passes(ranks < size):
            size += max(1, size // 20)
        return min(size, len(ranks))

    def recovery(self, ranks):
        return float((ranks[self.planted] < self.planted.sum()).float().mean())


def measure(explainer, judge):
    start = time.process_time()
    found = explainer(judge.data.x, judge.data.edge_index, index=judge.index)
    seconds = time.process_time() - start
    ranks = judge.ranks(found.get("edge_attributions", found.edge_mask))
    row = {"seconds": seconds, "recovery": judge.recovery(ranks)}
    if judge.full - judge.empty < 0.05:  # with no edges, the model already gives this class
        return row
    if "results" not in found:
        return row | {"size": judge.smallest(ranks)}
    chosen = judge.of_pairs(found.edge_mask) > 0
    assert judge.passes(chosen)
    return row | {"size": int(chosen.sum())}


def summary(rows):
    sizes = [row["size"] for row in rows if "size" in row]
    return {
        "sized": len(sizes),
        "median size": statistics.median(sizes),
        "mean size": statistics.fmean(sizes),
        "recovery": statistics.fmean(row["recovery"] for row in rows),
        "of the sized": statistics.fmean(row["recovery"] for row in rows if "size" in row),
        "seconds": statistics.fmean(row["seconds"] for row in rows),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30, help="nodes or graphs for each model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message="For index")
    for title, (task, level) in TASKS.items():
        config = {"mode": "multiclass_classification", "task_level": level, "return_type": "raw"}
        for kind in NETWORKS:
            seed_everything(arguments.seed)
            model, accuracy, cases = task(kind)
            rows = defaultdict(list)
            for case in cases[: arguments.count]:
                judge = Judge(model, *case)
                for name, method in METHODS.items():
                    own = copy.deepcopy(model)  # GNNExplainer leaves a parameter in each layer
                    explainer = Explainer(own, method(), "model", config, None, "object")
                    rows[name].append(measure(explainer, judge))
            print_table(
                f"{title}, {kind} (accuracy {accuracy:.2f}), {len(rows[name])} {level}s",
                [{"method": name, **summary(own)} for name, own in rows.items()],
            )


if __name__ == "__main__":
    main()
