"""The set of one output: searched in the cheapest scope that speaks for the whole graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.attr import UnifiedMask
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.frontends.graph.influence import Influence
from captum_suffnec.frontends.graph.masking import Masking
from captum_suffnec.frontends.graph.scopes import Field, Scope, agree, scopes
from captum_suffnec.frontends.graph.task import Task
from captum_suffnec.solvers import Exhaustive
from captum_suffnec.solvers.discrete.elimination import Elimination

_FEW_FEATURES = 8  # all of whose sets take no longer than a search
# A pass holds this many nodes and edges, where so many entries of x count as one more node.
_ELEMENTS, _ENTRIES_PER_NODE = 2**17, 64


@dataclass(frozen=True)
class Search:
    """The question that is asked of each output of a task.

    Attributes:
        mask: Makes a scope's features.
        activation: For ``UnifiedMask``; it takes what ``read`` makes of the model's outputs.
        options: The keywords of its ``explain``.
    """

    task: Task
    mask: Callable[[Scope], Masking]
    read: Callable[[Tensor], Tensor]
    activation: str | None
    alpha: float
    options: dict[str, Any]

    def __call__(self, index: int, target: int | None) -> tuple[Masking, Explanation]:
        if target is not None and not 0 <= target < self.task.outputs.shape[1]:
            raise ValueError(
                f"target is {target} for index {index}, and the model has no such class."
            )
        for scope in scopes(self.task, index):
            masking = self.mask(scope)
            result = self._explain(masking, target)
            if not isinstance(scope, Field) or _holds_in_whole_graph(masking, result):
                break
        return masking, result

    def _explain(self, masking: Masking, target: int | None) -> Explanation:
        scope, names = masking.scope, masking.names or ["nothing"]  # as for a node with no edges
        options = self._options_for(scope, names)

        def forward(gates: Tensor) -> Tensor:
            return self.read(masking.predict(gates > 0.5))

        def strength(gates: Tensor) -> Tensor:
            outputs = torch.cat(list(map(forward, gates.split(options["internal_batch_size"]))))
            return _log_odds(outputs.float(), target)

        places, cap = (
            torch.arange(len(names), device=scope.x.device),
            options.get("max_evaluations"),
        )
        influence = Influence.measure(
            strength, places, isinstance(scope, Field), cap and cap // 8 + 1
        )
        options |= {"max_evaluations": max(1, cap - influence.n_rows)} if cap else {}
        if needs_none := self._needs_no_feature(influence, target):
            options |= {"size": None, "atol": 1.0}  # within which any probability is trivial
        method = UnifiedMask(forward, alpha=self.alpha, activation=self.activation)
        result = method.explain(torch.ones_like(places).float()[None], target=target, **options)
        return influence.ranking(replace(result, tolerance=None) if needs_none else result)

    def _options_for(self, scope: Scope, names: list[str]) -> dict[str, Any]:
        elements = len(scope.nodes) + len(scope.edges) + scope.x.numel() // _ENTRIES_PER_NODE
        options = {"internal_batch_size": max(1, _ELEMENTS // elements), **self.options}
        if options["solver"] == "auto":
            options["solver"] = Exhaustive() if len(names) <= _FEW_FEATURES else Elimination()
        return options | {"feature_names": names}

    def _needs_no_feature(self, influence: Influence, target: int | None) -> bool:
        """Whether a class is as likely with none, so that a set would be evidence against it."""
        if self.activation is None or self.options["goal"] != "reach":
            return False
        side = influence.full.sign() if target is None else 1  # one logit decides by its sign
        return bool(side * (influence.empty - influence.full) >= 0)


def _log_odds(outputs: Tensor, target: int | None) -> Tensor:
    """Of the target among several logits. Other outputs stay as they are."""
    if target is None:
        return outputs
    own = torch.arange(outputs.shape[1], device=outputs.device) == target
    return outputs[:, own] - outputs[:, ~own].logsumexp(1, keepdim=True)


def _holds_in_whole_graph(masking: Masking, result: Explanation) -> bool:
    """Whether plain calls give the reported outputs. Deletions may bring far edges into play."""
    assert isinstance(result.mask, Tensor)
    (chosen,) = result.mask
    edges, nodes = masking.in_whole_graph(chosen)
    wanted = [(edges, nodes), (~edges, ~nodes), (edges & False, nodes & False)]
    got = masking.predict(torch.stack([chosen, ~chosen, chosen & False]))
    return all(map(agree, got, (masking.predict_whole(*masks) for masks in wanted)))
