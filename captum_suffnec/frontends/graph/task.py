"""A model and the graph that it is called on."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class Task:
    """``model(x, edge_index, **extras)``, which has one output for each node, edge or graph."""

    model: nn.Module
    x: Tensor
    edge_index: Tensor
    extras: dict[str, Any]
    level: str

    def __post_init__(self) -> None:
        if isinstance(self.x, dict) or isinstance(self.edge_index, dict):
            raise TypeError(
                "x and edge_index must be tensors: heterogeneous graphs are not supported. Use "
                "data.to_homogeneous(), with a model that takes the edge types as an argument."
            )
        if not (isinstance(self.x, Tensor) and self.x.dim()):
            raise TypeError(
                f"x must be a tensor with one row per node, got {type(self.x).__name__}. If the "
                "nodes have no features, pass torch.ones(num_nodes, 1)."
            )
        edges = self.edge_index
        listed = isinstance(edges, Tensor) and edges.layout == torch.strided
        if not (listed and edges.dim() == 2 and len(edges) == 2 and not edges.is_floating_point()):
            raise TypeError(
                "edge_index must be a (2, num_edges) tensor of node numbers. Convert a sparse "
                "adjacency matrix with torch_geometric.utils.to_edge_index."
            )

    @cached_property
    def outputs(self) -> Tensor:
        """``(outputs, K)``, on the graph as it was given."""
        return self.run(self.x, self.edge_index, self.extras)

    def run(self, x: Tensor, edge_index: Tensor, extras: dict[str, Any]) -> Tensor:
        """Call the model, which may overwrite ``x``, and give its output two dimensions."""
        output = self.model(x.clone() if x is self.x else x, edge_index, **extras)
        if not isinstance(output, Tensor):
            raise TypeError(
                f"model must return a tensor, got {type(output).__name__}. Wrap it in a module "
                "that returns the output to explain."
            )
        output = torch.atleast_1d(output)
        return output.reshape(len(output), -1)

    def run_on(self, x: Tensor, kept: Tensor) -> Tensor:
        """Call the model with these features, and only the edges that are ``kept``."""
        return self.run(x, self.edge_index[:, kept], self.extras_of(edge=kept))

    @cached_property
    def kinds(self) -> dict[str, str]:
        """Whether an extra argument has a row for each ``"node"``, ``"edge"`` or ``"graph"``."""
        lengths = {"node": len(self.x), "edge": self.edge_index.shape[1]}
        lengths |= {"graph": len(self.outputs)} if self.level == "graph" else {}
        kinds = {}
        for name, value in self.extras.items():
            rows = len(value) if isinstance(value, Tensor) and value.dim() else None
            if fits := [kind for kind, length in lengths.items() if length == rows]:
                # As in PyG, the name settles it where there are as many edges as nodes.
                kinds[name] = "edge" if "edge" in name and "edge" in fits else fits[0]
        return kinds

    @cached_property
    def batch_name(self) -> str | None:
        """The argument that gives each node's graph, which a lone graph may have left out."""
        if self.level != "graph":
            return "batch" if self.kinds.get("batch") == "node" else None
        for name in sorted(self.kinds, key=lambda name: name != "batch"):
            value = self.extras[name]
            numbers = value.shape == (len(self.x),) and value.dtype == torch.long
            if numbers and int(value.max()) + 1 == len(self.outputs):
                return name
        takes_it = "batch" in inspect.signature(self.model.forward).parameters
        return "batch" if takes_it and len(self.outputs) == 1 else None

    @cached_property
    def is_undirected(self) -> bool:
        """Whether every edge is also listed the other way round."""
        source, target = self.edge_index.long()
        forth, back = source * len(self.x) + target, target * len(self.x) + source
        return torch.equal(forth.unique(), back.unique())

    def extras_of(self, **rows: Tensor) -> dict[str, Any]:
        """The extra arguments for these rows of each kind."""
        kinds = self.kinds.items()
        own = {name: self.extras[name][rows[kind]] for name, kind in kinds if kind in rows}
        return self.extras | own
