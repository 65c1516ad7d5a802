"""The algorithm for PyG's ``Explainer``."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.explain import ExplainerAlgorithm
from torch_geometric.explain import Explanation as GraphExplanation

from captum_suffnec import progress
from captum_suffnec.core.arguments import cast_like
from captum_suffnec.core.constraints import read_constraint
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.goals.question import Question
from captum_suffnec.core.model.calling import borrowed
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.model.probabilities import ProbabilitiesError
from captum_suffnec.core.sides import check_alpha
from captum_suffnec.frontends.graph.masking import Masking
from captum_suffnec.frontends.graph.search import Search
from captum_suffnec.frontends.graph.task import Task
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Solver
from captum_suffnec.solvers.auto import read_solver
from captum_suffnec.validation import check_count

_ACTIVATIONS = {"multiclass_classification": "softmax", "binary_classification": "sigmoid"}
_CACHES = ("_cached_edge_index", "_cached_adj_t", "_cached_x", "_cached_h")
_FIELDS = ("edge_mask", "node_mask", "edge_attributions", "node_attributions")
_WARNINGS = {
    "trivial": "the set is empty: the prediction is as strong with every feature removed. Try the "
    "other kind of mask, or goal='decision' with alpha=0 for the features that it depends on.",
    "unmet": "no set was found that meets the goal.",
}
_FRAMES_TO_THE_USER = 7


@public()
class SuffNecExplainer(ExplainerAlgorithm):
    """Finds the fewest edges or nodes that a prediction rests on, for PyG's ``Explainer``.

    A removed edge is deleted from the graph, and a removed node loses its row of ``x``. The
    ``Explainer`` returns PyG's own ``Explanation``: ``edge_mask`` and ``node_mask`` are 1 on the
    set and 0 elsewhere, ``edge_attributions`` and ``node_attributions`` rank the features, and
    ``results[index]`` is an :class:`~captum_suffnec.Explanation` with the measured numbers. Each
    ``index`` gets its own set, and the masks hold their union.

    Args:
        goal: As for ``UnifiedMask.explain``. Default: ``"reach"``, or ``"match"`` for a regression
            with several columns.
        size: Find the best set of at most this many features (int), or of this fraction of the
            graph or the receptive field (float). Default: find the smallest that meets the goal.
        baselines: What replaces a removed entry of ``x``: a number, or one for each column.
        undirected: Whether the edges between two nodes are one feature. Default: yes, if every
            edge is listed in both directions.
        solver: ``"auto"``, or any solver that needs no gradients.
        class_names: One name per class, or a dict from index to name.
        internal_batch_size: The most copies of the graph in one pass. The default bounds memory.

    Raises:
        ValueError: An argument is out of range, or both ``size`` and a tolerance are given.

    Example:
        >>> explainer = Explainer(model, SuffNecExplainer(), "model", config, None, "object")
        >>> explainer(data.x, data.edge_index, index=10).visualize_graph("set.png")
    """

    def __init__(
        self,
        *,
        alpha: float = 0.5,
        goal: str | None = None,
        size: int | float | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        boundary: float | None = None,
        rival: Any = None,
        baselines: float | Tensor = 0,
        undirected: bool | None = None,
        solver: str | Solver = "auto",
        max_evaluations: int | None = None,
        class_names: ClassNames | None = None,
        internal_batch_size: int | None = None,
        seed: int = 0,
        show_progress: bool | None = None,
    ) -> None:
        super().__init__()
        Question(goal or "reach", boundary, rival).check(read_constraint(size, atol, rtol))
        read_solver(solver)
        counts = {"max_evaluations": max_evaluations, "internal_batch_size": internal_batch_size}
        for name, count in counts.items():
            if count is not None:
                check_count(count, name)
        self.alpha, self.baselines = check_alpha(alpha), baselines
        self.undirected, self.show_progress = undirected, show_progress
        options: dict[str, Any] = {"goal": goal, "boundary": boundary, "rival": rival}
        options |= {"size": size, "atol": atol, "rtol": rtol}
        options |= {"solver": solver, "class_names": class_names, "seed": seed, **counts}
        self.options = {name: one for name, one in options.items() if one is not None}

    def supports(self) -> bool:
        """Check the settings of the ``Explainer``.

        Returns:
            True.

        Raises:
            ValueError: A regression is to be explained as a ``"phenomenon"``.
        """
        of_labels = self.explainer_config.explanation_type.value == "phenomenon"
        if of_labels and self._activation is None:
            raise ValueError(
                "SuffNecExplainer explains a regression's own output, not its error: pass "
                "explanation_type='model'."
            )
        return True

    def forward(
        self,
        model: nn.Module,
        x: Tensor,
        edge_index: Tensor,
        *,
        target: Tensor,
        index: int | Tensor | None = None,
        **kwargs: Any,
    ) -> GraphExplanation:
        """Explain some outputs of the model. The ``Explainer`` calls this.

        Args:
            model: It is called as ``model(x, edge_index, **kwargs)``.
            x: The nodes' features.
            edge_index: ``(2, edges)``.
            target: The class to explain, for each output of a multi-class model.
            index: The nodes, links or graphs to explain. Default: all.
            kwargs: One with a row for each node, edge or graph follows those.

        Returns:
            The masks, the attributions and each index's result.

        Raises:
            TypeError: The graph is heterogeneous, or a sparse matrix.
            ValueError: ``index``, ``target``, ``baselines`` or the ``model_config`` does not fit.
        """
        task = Task(model, x, edge_index, kwargs, self.model_config.task_level.value)
        with (
            progress.following(type(self).__name__, self.show_progress),
            torch.no_grad(),
            borrowed(model, x.device),
            _uncached(model),
        ):
            try:
                return self._explain(task, _read_index(index, len(task.outputs)), target)
            except ProbabilitiesError as error:
                raise ValueError(
                    "The model returns probabilities: pass return_type='probs' in model_config."
                ) from error

    @property
    def _activation(self) -> str | None:
        return _ACTIVATIONS.get(self.model_config.mode.value)

    def _explain(self, task: Task, indices: list[int], target: Tensor) -> GraphExplanation:
        search, classes = self._search(task), self._classes(task, target)
        results: dict[int, Explanation] = {}
        fields: list[Tensor] = []
        for index in progress.through(indices):
            with numbered([index]):
                masking, results[index] = search(index, classes[index] if classes else None)
            own = _fields(masking, results[index])
            fields = list(map(torch.maximum, fields, own)) if fields else own
        _warn_about(results)
        wanted = {"edge": masking.on_edges, "node": masking.node_type is not None}
        named = zip(_FIELDS, fields, strict=True)
        return GraphExplanation(
            **{name: one for name, one in named if wanted[name[:4]]}, results=results
        )

    def _search(self, task: Task) -> Search:
        config, width = self.explainer_config, task.outputs.shape[1]
        if self._activation is not None and (width == 1) != (self._activation == "sigmoid"):
            raise ValueError(
                f"The model returns {width} values per {task.level}, and model_config has mode="
                f"{self.model_config.mode.value!r}. Use 'binary_classification' for one value, "
                "and 'multiclass_classification' for one per class."
            )
        mask = partial(
            Masking,
            on_edges=config.edge_mask_type is not None,
            node_type=config.node_mask_type and config.node_mask_type.value,
            fill=_read_baselines(self.baselines, task.x),
            undirected=task.is_undirected if self.undirected is None else self.undirected,
        )
        goal = "match" if self._activation is None and width > 1 else "reach"
        options = {"goal": goal} | self.options
        return Search(task, mask, self._as_logits(), self._activation, self.alpha, options)

    def _as_logits(self) -> Callable[[Tensor], Tensor]:
        """Log-probabilities serve as logits, so only probabilities need a step back."""
        if self.model_config.return_type.value != "probs":
            return lambda outputs: outputs
        undo = torch.log if self._activation == "softmax" else torch.logit
        return lambda outputs: undo(outputs.float()).clamp(-100, 100)

    def _classes(self, task: Task, target: Tensor) -> list[int] | None:
        if self._activation != "softmax":
            return None
        if target.numel() != len(task.outputs):
            raise ValueError(
                f"target must hold a class for each of the model's {len(task.outputs)} outputs, "
                f"as data.y does, got shape {tuple(target.shape)}."
            )
        return target.flatten().long().tolist()


def _read_index(index: Any, n_outputs: int) -> list[int]:
    everyone = torch.arange(n_outputs)
    try:
        chosen = everyone if index is None else everyone[torch.as_tensor(index).cpu()]
    except IndexError:
        chosen = everyone[:0]
    if not chosen.numel():
        raise ValueError(
            f"index must pick one or more of the model's {n_outputs} outputs, got {index!r:.60}."
        )
    return list(dict.fromkeys(chosen.flatten().tolist()))


def _read_baselines(baselines: Any, x: Tensor) -> Tensor:
    fill = cast_like(torch.as_tensor(baselines), x, "baselines").flatten().to(x.device)
    if len(fill) not in (1, x[0].numel()):
        raise ValueError(
            f"baselines must be a number, or one for each of the {x[0].numel()} columns of x; "
            f"got {len(fill)}."
        )
    return fill


def _fields(masking: Masking, result: Explanation) -> list[Tensor]:
    assert isinstance(result.mask, Tensor) and isinstance(result.attributions, Tensor)
    values = (result.mask[0].float(), result.attributions[0])
    return [part for one in values for part in masking.in_whole_graph(one)]


@contextmanager
def _uncached(model: nn.Module) -> Iterator[None]:
    """A layer with ``cached=True`` would answer for the graph that it saw first."""
    layers = [layer for layer in model.modules() if getattr(layer, "cached", None) is True]
    states = [{name: vars(one)[name] for name in _CACHES if name in vars(one)} for one in layers]
    try:
        for layer, state in zip(layers, states, strict=True):
            vars(layer).update(dict.fromkeys(state), cached=False)
        yield
    finally:
        for layer, state in zip(layers, states, strict=True):
            vars(layer).update(state, cached=True)


def _warn_about(results: dict[int, Explanation]) -> None:
    """Say what a bare mask cannot show."""
    for status, meaning in _WARNINGS.items():
        indices = [index for index, result in results.items() if result.status == [status]]
        if indices:
            shown = ", ".join(map(str, indices[:10])) + (", ..." if indices[10:] else "")
            warnings.warn(f"For index {shown}, {meaning}", stacklevel=_FRAMES_TO_THE_USER)
