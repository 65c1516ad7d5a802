"""The set of one output: searched in the cheapest scope that speaks for the whole graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.attr import UnifiedMask
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.frontends.graph.masking import Masking
from captum_suffnec.frontends.graph.scopes import Field, Scope, agree, scopes
from captum_suffnec.frontends.graph.task import Task
from captum_suffnec.solvers import Exhaustive
from captum_suffnec.solvers.discrete.elimination import Elimination

_FEW_FEATURES = 8  # all of whose sets take no longer than a search
# A pass holds this many nodes and edges, where so many entries of x count as one more node.
_ELEMENTS, _ENTRIES_PER_NODE = 2**17, 64
_MOST_REMOVALS = 64  # more features than this are scored in runs
_OUTSIDE_THE_SET = 0.499  # the highest attribution there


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
        for scope in scopes(self.task, index):
            masking = self.mask(scope)
            result = self._explain(masking, target)
            if not isinstance(scope, Field) or _holds_in_whole_graph(masking, result):
                break
        return masking, result

    def _explain(self, masking: Masking, target: int | None) -> Explanation:
        scope, names = masking.scope, masking.names or ["nothing"]  # as for a node with no edges
        elements = len(scope.nodes) + len(scope.edges) + scope.x.numel() // _ENTRIES_PER_NODE
        options = {"internal_batch_size": max(1, _ELEMENTS // elements), **self.options}
        options |= {"target": target, "feature_names": names}
        if options["solver"] == "auto":
            options["solver"] = Exhaustive() if len(names) <= _FEW_FEATURES else Elimination()

        def forward(gates: Tensor) -> Tensor:
            return self.read(masking.predict(gates > 0.5))

        def odds(gates: Tensor) -> Tensor:
            outputs = torch.cat(list(map(forward, gates.split(options["internal_batch_size"]))))
            return _log_odds(outputs.float(), target)

        method = UnifiedMask(forward, alpha=self.alpha, activation=self.activation)
        gates = torch.ones(1, len(names), device=scope.x.device)
        if self.activation and options["goal"] == "reach":
            full, empty = odds(torch.cat([gates, 0 * gates]))
            if empty >= full:  # a search would look for evidence against the class
                options |= {"size": None, "atol": 1.0}
                result = method.explain(gates, **options)
                return _ranked_by_removal(result, odds, options.get("max_evaluations"))
        return method.explain(gates, **options)


def _log_odds(logits: Tensor, target: int | None) -> Tensor:
    """Of the target, or for one logit, of the first row's decision."""
    if target is None:
        return logits[:, 0] * logits[0, 0].sign()
    others = torch.arange(logits.shape[1], device=logits.device) != target % logits.shape[1]
    return logits[:, target] - logits[:, others].logsumexp(1)


def _ranked_by_removal(
    trivial: Explanation, odds: Callable[[Tensor], Tensor], most_rows: int | None
) -> Explanation:
    """Where no set is needed, score each feature by what the class loses without it."""
    assert isinstance(trivial.mask, Tensor)
    spare = _MOST_REMOVALS if most_rows is None else most_rows - int(trivial.n_evaluations) - 1
    count = trivial.mask.shape[1]
    n_runs = min(count, _MOST_REMOVALS, spare)
    if n_runs < 1:
        return replace(trivial, tolerance=None)
    runs = torch.arange(count, device=trivial.mask.device) * n_runs // count
    values = odds((runs != torch.arange(-1, n_runs, device=runs.device).unsqueeze(1)).float())
    losses = (values[0] - values[1:]).relu()[runs].unsqueeze(0)
    return replace(
        trivial,
        attributions=(_OUTSIDE_THE_SET * losses / losses.max()).nan_to_num(),
        tolerance=None,
        n_evaluations=trivial.n_evaluations + len(values),
    )


def _holds_in_whole_graph(masking: Masking, result: Explanation) -> bool:
    """Whether plain calls give the reported outputs. Deletions may bring far edges into play."""
    assert isinstance(result.mask, Tensor)
    (chosen,) = result.mask
    edges, nodes = masking.in_whole_graph(chosen)
    wanted = [(edges, nodes), (~edges, ~nodes), (edges & False, nodes & False)]
    got = masking.predict(torch.stack([chosen, ~chosen, chosen & False]))
    return all(map(agree, got, (masking.predict_whole(*masks) for masks in wanted)))
