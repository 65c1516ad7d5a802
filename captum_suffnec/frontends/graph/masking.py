"""The features of a scope, and the model as a function of which ones are kept."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from captum_suffnec.frontends.graph.scopes import Scope


@dataclass(frozen=True, eq=False)
class Masking:
    """Features are numbered from the explained node outwards, the edges first.

    Attributes:
        on_edges: Whether edges are features.
        node_type: PyG's type of node mask, if there is one.
        fill: What a removed entry of ``x`` becomes: one value, or one for each column.
        undirected: Whether all edges between two nodes are one feature.
    """

    scope: Scope
    on_edges: bool
    node_type: str | None
    fill: Tensor
    undirected: bool

    @cached_property
    def edge_ids(self) -> Tensor:
        """``(edges,)``: each edge's feature, or -1 if it has none."""
        if not self.on_edges:
            return torch.full_like(self.scope.edges, -1)
        # Edges that meet at their nearer end are neighbours in the order.
        near, far = self._node_places[self.scope.edge_index].aminmax(dim=0)
        pairs = near * len(self.scope.nodes) + far
        return pairs.unique(return_inverse=True)[1] if self.undirected else _places(pairs)

    @cached_property
    def node_ids(self) -> Tensor:
        """The same, shaped like PyG's node mask. What already equals its fill is no feature."""
        if self.node_type is None:
            return self.scope.nodes.new_full((1, 1), -1)
        changes, places = self._columns != self.fill, self._node_places
        if self.node_type == "object":
            changes = changes.any(1, keepdim=True)
        elif self.node_type == "common_attributes":
            changes, places = changes.any(0, keepdim=True), places.new_zeros(1)
        numbers = changes[places.argsort()].flatten().cumsum(0).view_as(changes)[places]
        return (numbers - 1 + len(self._edge_names)).where(changes, -1)

    @cached_property
    def names(self) -> list[str]:
        nodes = self.scope.nodes.tolist()
        pattern = {"object": "node {0}", "common_attributes": "column {1}"}
        name = pattern.get(self.node_type or "", "node {0} column {1}").format
        cells = (self.node_ids >= 0).nonzero()[self.node_ids[self.node_ids >= 0].argsort()]
        return self._edge_names + [name(nodes[row], column) for row, column in cells.tolist()]

    def predict(self, keep: Tensor) -> Tensor:
        """The model's ``(R, K)`` outputs for ``(R, features)`` bool rows."""
        x = self.scope.x.expand(len(keep), *self.scope.x.shape)
        edges, nodes = self.spread(keep, True)
        if self.node_type is not None:
            x = self._columns.where(nodes, self.fill).view_as(x)
        return self.scope.predict(x, edges)

    def spread(self, values: Tensor, other: float) -> tuple[Tensor, Tensor]:
        """Give ``(R, features)`` values to the edges and nodes, and ``other`` to the rest."""
        values = torch.cat([values, values.new_full((len(values), 1), other)], 1)
        return values[:, self.edge_ids], values[:, self.node_ids]

    def in_whole_graph(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """``(features,)`` values as PyG's edge mask and node mask, with zeros outside the scope."""
        scope = self.scope
        (edges,), (nodes,) = self.spread(values.unsqueeze(0), 0)
        edges = edges.new_zeros(scope.task.edge_index.shape[1]).index_put((scope.edges,), edges)
        if self.node_type in (None, "common_attributes"):
            return edges, nodes
        rows = nodes.new_zeros(len(scope.task.x), nodes.shape[1])
        return edges, rows.index_put((scope.nodes,), nodes)

    def predict_whole(self, edges: Tensor, nodes: Tensor) -> Tensor:
        """The output of one plain call, with what PyG's masks of the whole graph keep."""
        task = self.scope.task
        x = task.x
        if self.node_type is not None:
            x = x.reshape(len(x), -1).where(nodes, self.fill).view_as(x)
        return task.run_on(x, edges | (not self.on_edges))[self.scope.index]

    @cached_property
    def _columns(self) -> Tensor:
        return self.scope.x.reshape(len(self.scope.nodes), -1)

    @cached_property
    def _node_places(self) -> Tensor:
        return _places(self.scope.hops)

    @cached_property
    def _edge_names(self) -> list[str]:
        if not self.on_edges:
            return []
        ends = self.scope.nodes[self.scope.edge_index]
        ends, link = (ends.sort(0).values, "-") if self.undirected else (ends, "->")
        pairs = dict(zip(self.edge_ids.tolist(), ends.T.tolist(), strict=True))
        return [f"{source}{link}{target}" for _, (source, target) in sorted(pairs.items())]


def _places(keys: Tensor) -> Tensor:
    return keys.argsort(stable=True).argsort()
