"""Turning a solver's outcome into the user's ``Explanation``."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.checks import all_pass, checkable
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.decision import ClassNames, commonest, read_class_names
from captum_suffnec.core.ranking import to_attributions
from captum_suffnec.core.sides import KEPT, REMOVED
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.pipeline import Outcome

_MOST_STORED_CLASSES = 32


class Names(NamedTuple):
    """What the features and the classes are called, where known."""

    features: list[str] | None
    classes: dict[int, str] | None


def read_names(game: Game, features: Sequence[str] | None, classes: ClassNames | None) -> Names:
    class_names = read_class_names(game.decision, game.profile.modules, classes)
    return Names(_feature_names(game, features), class_names)


def _feature_names(game: Game, given: Sequence[str] | None) -> list[str] | None:
    """Return the user's feature names, or else the columns of the reference's DataFrame."""
    count = game.features.count
    if given is None:
        columns = [name for one in game.references for name in one.feature_names or ()]
        return columns if len(columns) == count and not game.features.grouped else None
    names = [str(name) for name in given]
    if isinstance(given, str) or len(names) != count:
        raise ValueError(
            f"feature_names must list {count} names, one per feature, got {len(names)}. "
            "With a feature_mask, name the groups in the order of their ids."
        )
    return names


def to_explanation(game: Game, outcome: Outcome, as_tuple: bool, names: Names) -> Explanation:
    solution, measured = outcome.solution, outcome.measured
    objective, goal, available = outcome.objective, outcome.objective.goal, game.features.available

    def like_inputs(values: Tensor) -> TensorOrTuple:
        parts = game.features.to_inputs(values)
        if values.is_floating_point():
            wide = (torch.promote_types(r.inputs.dtype, torch.float32) for r in game.removals)
            parts = tuple(map(Tensor.to, parts, wide))
        return parts if as_tuple else parts[0]

    def like_output(values: Tensor) -> Tensor:
        return values.reshape(len(values), *game.distance.shape).clone()

    emptied = tuple(r.emptied(game.everyone, game.generator("report")) for r in game.removals)
    return Explanation(
        attributions=like_inputs(to_attributions(solution.ranks, solution.size) * available),
        mask=like_inputs(solution.sets),
        baselines=emptied if as_tuple else emptied[0],
        size=solution.size,
        fraction=solution.size / available.sum(1).clamp_min(1),
        sufficiency_gap=measured.gaps[:, KEPT].contiguous(),
        necessity_gap=measured.gaps[:, REMOVED].contiguous(),
        sufficiency_stderr=measured.stderr[:, KEPT].contiguous(),
        necessity_stderr=measured.stderr[:, REMOVED].contiguous(),
        checks=outcome.checks,
        robust=all_pass(outcome.checks, game.everyone)
        & (bool(outcome.checks) == any(checkable(game))),
        prediction=like_output(game.prediction),
        baseline_prediction=like_output(game.empty),
        kept_prediction=like_output(measured.predictions[:, KEPT]),
        removed_prediction=like_output(measured.predictions[:, REMOVED]),
        tolerance=objective.tolerance if objective.minimises_size and goal.is_relative else None,
        alpha=goal.alpha,
        goal=goal.name,
        n_evaluations=game.model.counts.clone(),
        solver=outcome.solver,
        status=outcome.status,
        feature_names=names.features,
        selected_names=None if names.features is None else _selected(solution, names.features),
        **_decisions(game, measured.classes, names.classes),
    )


def _decisions(game: Game, draws: Tensor | None, names: dict[int, str] | None) -> dict[str, Any]:
    if game.decision is None or draws is None:
        return {}
    sides, stays = commonest(draws), (draws == game.decision.classes.view(-1, 1, 1)).float().mean(2)
    classes = {
        "decision": game.decision.classes.clone(),
        "kept_decision": sides[:, KEPT].contiguous(),
        "removed_decision": sides[:, REMOVED].contiguous(),
    }
    if names is not None and len(names) > _MOST_STORED_CLASSES:
        needed = set(torch.cat(list(classes.values())).tolist())
        names = {index: name for index, name in names.items() if index in needed}
    shares = {"kept_share": stays[:, KEPT].clone(), "removed_share": stays[:, REMOVED].clone()}
    return {**classes, **shares, "class_names": names}


def _selected(solution: Solution, names: list[str]) -> list[list[str]]:
    orders = zip(solution.ranks.argsort(1).tolist(), solution.size.tolist(), strict=True)
    return [[names[feature] for feature in order[:size]] for order, size in orders]
