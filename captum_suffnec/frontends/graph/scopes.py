"""The part of a graph that one output depends on, and passes over masked copies of that part."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.frontends.graph.task import Task

_HOPS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)
_ROUNDING = 1e-4  # as a share of the largest output


@dataclass(frozen=True, eq=False)
class Scope:
    """Some nodes and edges of a task. A pass calls the model on the whole graph, as the user does.

    Attributes:
        index: The output.
        nodes: Their numbers in the task, ascending.
        edges: Their columns in its ``edge_index``, ascending.
        hops: Each node's distance from the explained one, or 0 if there is none.
    """

    task: Task
    index: int
    nodes: Tensor
    edges: Tensor
    hops: Tensor

    @cached_property
    def edge_index(self) -> Tensor:
        """The edges, between places in ``nodes``."""
        return torch.searchsorted(self.nodes, self.task.edge_index[:, self.edges].long())

    @cached_property
    def x(self) -> Tensor:
        return self.task.x[self.nodes]

    def predict(self, x: Tensor, keep: Tensor) -> Tensor:
        """``(R, K)`` outputs for ``(R, nodes, ...)`` features and ``(R, edges)`` kept edges."""
        return torch.stack([self._plainly(*row) for row in zip(x, keep, strict=True)])

    def _plainly(self, x: Tensor, keep: Tensor) -> Tensor:
        task = self.task
        kept = keep.new_ones(task.edge_index.shape[1]).index_put((self.edges,), keep)
        return task.run_on(task.x.index_put((self.nodes,), x), kept)[self.index]


class Copies(Scope):
    """One graph of a batch. A pass joins its masked copies into a batch of their own."""

    def predict(self, x: Tensor, keep: Tensor) -> Tensor:
        n_copies, n_nodes = x.shape[:2]
        copy, edge = keep.nonzero().unbind(1)
        edge_index = self.edge_index[:, edge] + copy * n_nodes
        places = torch.arange(n_copies * n_nodes, device=x.device)
        extras = self._extras(places, edge, n_copies)
        return self.task.run(x.flatten(0, 1).clone(), edge_index, extras)

    def _extras(self, places: Tensor, edge: Tensor, n_copies: int) -> dict[str, Any]:
        """``places`` numbers the nodes through all copies."""
        task, n_nodes = self.task, len(self.nodes)
        extras = task.extras_of(
            node=self.nodes[places % n_nodes],
            edge=self.edges[edge],
            graph=places.new_full((n_copies,), self.index),
        )
        if task.batch_name:
            extras[task.batch_name] = places // n_nodes
        if extras.get("batch_size") is not None:
            extras["batch_size"] = n_copies
        return extras


class Field(Copies):
    """A node's receptive field. Its copies also lose the nodes that have lost all their edges."""

    def predict(self, x: Tensor, keep: Tensor) -> Tensor:
        n_copies, n_nodes = x.shape[:2]
        copy, edge = keep.nonzero().unbind(1)
        ends = self.edge_index[:, edge] + copy * n_nodes
        explained = (self.hops == 0).repeat(n_copies)
        present = explained.index_fill(0, ends.flatten(), True)
        places = present.nonzero()[:, 0]
        extras = self._extras(places, edge, n_copies)
        x = x[places // n_nodes, places % n_nodes]
        return self.task.run(x, (present.cumsum(0) - 1)[ends], extras)[explained[places]]


def whole(task: Task, index: int) -> Scope:
    """The scope that suits any model: all of the graph that the output belongs to."""
    nodes = torch.ones(len(task.x), dtype=torch.bool, device=task.x.device)
    if task.level == "graph" and task.extras.get(task.batch_name or "") is not None:
        nodes = task.extras[task.batch_name or ""] == index
    own = nodes.nonzero()[:, 0]
    return Scope(task, index, own, nodes[task.edge_index[0]].nonzero()[:, 0], torch.zeros_like(own))


def scopes(task: Task, index: int) -> Iterator[Scope]:
    """Yield the scopes that give the model's own output, from the cheapest to the most general."""
    if task.level == "node":
        yield from filter(_is_faithful, _fields(task, index))
    everything = whole(task, index)
    if task.level == "graph":
        copies = Copies(task, index, everything.nodes, everything.edges, everything.hops)
        yield from filter(_is_faithful, [copies])
    yield everything


def agree(got: Tensor, wanted: Tensor) -> bool:
    """Whether two outputs differ by rounding alone."""
    share = max(_ROUNDING, 4 * torch.finfo(wanted.dtype).eps)
    return bool((got - wanted).abs().max() <= share * wanted.abs().max())


def _fields(task: Task, index: int) -> Iterator[Field]:
    """Ever more hops. Layers do not tell how many: a degree, for one, reaches a hop further."""
    source, target = task.edge_index
    for both_ways in (False,) if task.is_undirected else (False, True):
        hops = torch.full((len(task.x),), _HOPS[-1], device=task.x.device)
        hops[index], n_edges = 0, -1
        for hop in range(1, _HOPS[-1] + 1):
            inside = hops < hop
            edges = inside[target]
            if both_ways or task.is_undirected:
                edges = edges | inside[source]
            edges = edges.nonzero()[:, 0]
            reached = inside.index_fill(0, task.edge_index[:, edges].flatten().long(), True)
            hops[reached & ~inside] = hop
            if hop in _HOPS:
                if len(edges) == n_edges:
                    break
                nodes, n_edges = reached.nonzero()[:, 0], len(edges)
                yield Field(task, index, nodes, edges, hops[nodes])


def _is_faithful(scope: Scope) -> bool:
    """Whether an intact copy gives the model's own output, beside a copy that has no edges."""
    keep = torch.tensor([[False], [True]], device=scope.edges.device).expand(2, len(scope.edges))
    try:
        got = scope.predict(scope.x.expand(2, *scope.x.shape), keep)
    except torch.OutOfMemoryError:
        raise
    except Exception:  # a model may refuse another graph in any way
        return False
    wanted = scope.task.outputs[scope.index]
    return got.shape == (2, len(wanted)) and agree(got[1], wanted)
