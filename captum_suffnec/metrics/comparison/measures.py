"""The quantities and curves of one method's attributions for one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from captum_suffnec.core.checks import HALF_WAY, Check, make_checks, mean_with_checks
from captum_suffnec.core.constraints import Tolerance
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.goals.question import Question
from captum_suffnec.core.objective import Objective, make_objective
from captum_suffnec.core.prefixes import prefix_predictions, prefixes
from captum_suffnec.core.scores import toward_prediction
from captum_suffnec.core.selection import given_scores, ranked
from captum_suffnec.core.sides import KEPT, REMOVED
from captum_suffnec.metrics.comparison.methods import Found
from captum_suffnec.metrics.curves import gap_curves, size_counts, threshold_counts


@dataclass(frozen=True)
class Cuts:
    """How scores are ranked, and where the ranking is cut."""

    size: int | float
    sizes: tuple[float, ...]
    thresholds: tuple[float, ...]
    absolute: bool


class Measured(NamedTuple):
    """``(B,)`` values by quantity, curves by kind, and the ``(B, features)`` scores and sets."""

    values: dict[str, Tensor]
    curves: dict[str, Tensor]
    scores: Tensor
    sets: Tensor


def measure_attributions(
    game: Game, found: Found, cuts: Cuts, checks: tuple[Check, ...], sides: Sequence[Objective]
) -> Measured:
    """Give what each single metric gives, in shared passes.

    ``sides`` are from :func:`goal_sides`.
    """
    goal, given = Goal(game, game.everyone), given_scores(game, found.attributions, cuts.absolute)
    scores = toward_prediction(game, given)
    ranks, top = ranked(game, scores), size_counts(game, [cuts.size])
    if found.floor is not None:  # a set is cut to the budget, and never filled up to it
        top = top.minimum((game.features.mean(found.attributions) > found.floor).sum(1, True))
    groups = [top, size_counts(game, cuts.sizes), threshold_counts(scores, cuts.thresholds)]
    predictions = prefix_predictions(goal, ranks, torch.cat(groups, 1))
    parts = predictions.split([counts.shape[1] for counts in groups], 1)
    at_top, by_size, by_threshold = map(gap_curves, [game] * 3, groups, parts)
    tolerance = Tolerance().tolerance(game)

    def smallest(gaps: Tensor) -> Tensor:
        return by_size.fraction.where(gaps <= tolerance.unsqueeze(1), 1).amin(1)

    values = {
        "sufficiency_gap": at_top.sufficiency[:, 0],
        "necessity_gap": at_top.necessity[:, 0],
        "unified_gap": (at_top.sufficiency + at_top.necessity)[:, 0] / 2,
        "sufficiency_area": by_size.sufficiency_area,
        "necessity_area": by_size.necessity_area,
        "smallest_sufficient": smallest(by_size.sufficiency),
        "smallest_necessary": smallest(by_size.necessity),
    }
    if checks:
        values |= _under_checks(goal, ranks < top, checks, values)
    if sides:
        values |= _under_goal(sides, ranks, top, groups[1], by_size.fraction)
    if not game.distance.shape:
        outputs, negated = parts[1].clone(), (scores != given).any(1)
        if negated.any():  # these areas follow the output itself, and so the scores' own signs
            own = ranked(game, given)[negated]
            outputs[negated] = prefix_predictions(goal[negated], own, groups[1][negated])
        for name, side in (("insertion_area", KEPT), ("deletion_area", REMOVED)):
            values[name] = torch.trapezoid(outputs[:, :, side, 0], by_size.fraction)
    curves = {
        "size": torch.stack([by_size.sufficiency, by_size.necessity], 1),
        "threshold": torch.stack(by_threshold.negative_logs(), 1),
    }
    return Measured(values, curves, scores, ranks < top)


def goal_sides(game: Game, question: Question, robust: bool) -> list[Objective]:
    """What a sufficient and a necessary set must pass, where the goal is not to match."""
    if not question.keywords:
        return []
    game = question.with_decision(game)
    goal, everything = question.goal_on(game), game.features.available
    checks = make_checks(goal) if robust else ()
    return [
        make_objective(game, Tolerance(), alpha, everything, None, checks, goal)
        for alpha in (1.0, 0.0)
    ]


def _under_goal(
    sides: Sequence[Objective], ranks: Tensor, top: Tensor, counts: Tensor, fractions: Tensor
) -> dict[str, Tensor]:
    """Whether the top set meets the goal, and the first cut of the ranking that does."""
    met, sizes = [], []
    for objective in sides:
        met.append(objective.passes(prefixes(ranks, top))[:, 0].to(fractions))
        size = torch.ones_like(met[-1])
        for count, fraction in zip(counts.T[:-1], fractions.T[:-1], strict=True):
            if (open_ := size == 1).any():
                passed = objective[open_].passes(prefixes(ranks[open_], count[open_, None]))
                size[open_] = fraction[open_].where(passed[:, 0], 1)
        sizes.append(size)
    return {
        "kept_meets_goal": met[KEPT],
        "removed_meets_goal": met[REMOVED],
        "sufficient_size": sizes[KEPT],
        "necessary_size": sizes[REMOVED],
        "mean_size": (sizes[KEPT] + sizes[REMOVED]) / 2,
    }


def _under_checks(
    goal: Goal, sets: Tensor, checks: tuple[Check, ...], plain: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Each gap's mean over the reference and the fair checks, as a search with a size has it."""
    shares = torch.stack([check.side_shares(goal, sets.unsqueeze(1))[:, 0] for check in checks])
    worse = shares.amax(2)
    by_gap = {
        "sufficiency_gap": shares[..., KEPT],
        "necessity_gap": shares[..., REMOVED],
        "unified_gap": worse,
    }
    means = {
        f"robust_{name}": mean_with_checks(plain[name], own, goal.scale[:, 0])
        for name, own in by_gap.items()
    }
    return means | {"robust": (~(worse > HALF_WAY).any(0)).to(worse.dtype)}
