"""How the gaps and predictions change as more of a ranking is kept or removed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.checks import make_checks, read_robust
from captum_suffnec.core.constraints import Size, Tolerance
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.goals.question import Question, check_rivals
from captum_suffnec.core.objective import make_objective
from captum_suffnec.core.prefixes import prefix_predictions, scan
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.selection import feature_scores, given_scores, normalized, ranked
from captum_suffnec.core.sides import KEPT, REMOVED, check_alpha
from captum_suffnec.interface.keywords import ProblemKeywords, RankingKeywords
from captum_suffnec.interface.signatures import public

SIZES = tuple(step / 20 for step in range(21))
THRESHOLDS = tuple(step / 10 for step in range(1, 10))
_FLOOR = 1e-6  # keeps the logarithm of a perfect gap finite


@dataclass(frozen=True, eq=False)
class GapCurves:
    """Both gaps at ``S`` cuts of a ranking. Every field is ``(B, S)``.

    Attributes:
        x: The axis of the cuts: the fraction of features, or the threshold.
        fraction: The share of features in each set.
        sufficiency: The sufficiency gap.
        necessity: The necessity gap.
    """

    x: Tensor
    fraction: Tensor
    sufficiency: Tensor
    necessity: Tensor

    @property
    def sufficiency_area(self) -> Tensor:
        """``(B,)``: the area under the sufficiency gap along ``x``. Lower is better."""
        return torch.trapezoid(self.sufficiency, self.x)

    @property
    def necessity_area(self) -> Tensor:
        """``(B,)``: the area under the necessity gap along ``x``. Lower is better."""
        return torch.trapezoid(self.necessity, self.x)

    def negative_logs(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the curves as the paper plots them. Higher is better.

        Returns:
            -log of the sufficiency gap, of the necessity gap and of the fraction, each
            floored at 1e-6 first.
        """
        suff, nec, size = (self.sufficiency, self.necessity, self.fraction)
        return (
            -suff.clamp_min(_FLOOR).log(),
            -nec.clamp_min(_FLOOR).log(),
            -size.clamp_min(_FLOOR).log(),
        )


class PredictionCurve(NamedTuple):
    """The prediction at ``S`` cuts of a ranking.

    Attributes:
        fraction: ``(B, S)``; the share of features inserted or deleted.
        prediction: ``(B, S)``; the prediction then.
        area: ``(B,)``; the area under the curve.
    """

    fraction: Tensor
    prediction: Tensor
    area: Tensor


@public()
def size_curves(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    sizes: Sequence[int | float] = SIZES,
    absolute: bool = False,
    **problem: Unpack[ProblemKeywords],
) -> GapCurves:
    """Return both gaps as more of the top features join the set. All sizes share batches.

    Returns:
        The gaps at each size, and the areas under them.
    """
    with open_game(forward_func, inputs, **dict[str, Any](problem)) as game:
        ranks = ranked(game, feature_scores(game, attributions, absolute))
        counts = size_counts(game, sizes)
        return gap_curves(
            game, counts, prefix_predictions(Goal(game, game.everyone), ranks, counts)
        )


@public()
def threshold_curves(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    thresholds: Sequence[float] = THRESHOLDS,
    absolute: bool = False,
    **problem: Unpack[ProblemKeywords],
) -> GapCurves:
    """Return both gaps above each threshold, on the scale where the top 1% of scores are 1.

    This is section 7.3 of Bharti et al.

    Args:
        thresholds: Rising, within [0, 1]. Default: 0.1, ..., 0.9.

    Returns:
        The gaps at each threshold, and the share of features above it.
    """
    with open_game(forward_func, inputs, **dict[str, Any](problem)) as game:
        scores = feature_scores(game, attributions, absolute)
        counts = threshold_counts(scores, thresholds)
        values = prefix_predictions(Goal(game, game.everyone), ranked(game, scores), counts)
        return gap_curves(game, counts, values, thresholds)


@public()
def insertion_curve(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    sizes: Sequence[int | float] = SIZES,
    **options: Unpack[RankingKeywords],
) -> PredictionCurve:
    """Return the prediction as top features join the baseline. A higher area is better.

    Returns:
        The prediction at each size, and the area under it.

    Raises:
        ValueError: The output is a vector, and there is no ``target``.
    """
    return _prediction_curve(forward_func, inputs, attributions, KEPT, sizes, **options)


@public()
def deletion_curve(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    sizes: Sequence[int | float] = SIZES,
    **options: Unpack[RankingKeywords],
) -> PredictionCurve:
    """Return the prediction as top features leave the input. A lower area is better.

    Returns:
        The prediction at each size, and the area under it.

    Raises:
        ValueError: The output is a vector, and there is no ``target``.
    """
    return _prediction_curve(forward_func, inputs, attributions, REMOVED, sizes, **options)


def _prediction_curve(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    side: int,
    sizes: Sequence[int | float],
    *,
    absolute: bool = False,
    **problem: Any,
) -> PredictionCurve:
    with open_game(forward_func, inputs, **problem) as game:
        if game.distance.shape:
            raise ValueError("This curve follows one output per example: pass target.")
        ranks = ranked(game, given_scores(game, attributions, absolute))
        counts = size_counts(game, sizes)
        values = prefix_predictions(Goal(game, game.everyone, float(side == KEPT)), ranks, counts)[
            :, :, 0, 0
        ]
    fraction = _fractions(game, counts)
    return PredictionCurve(fraction, values, torch.trapezoid(values, fraction))


@public()
def smallest_size(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    alpha: float = 0.5,
    atol: float | None = None,
    rtol: float | None = None,
    goal: str = "match",
    boundary: float | None = None,
    rival: Any = None,
    precision: float | None = None,
    robust: bool = False,
    absolute: bool = False,
    **problem: Unpack[ProblemKeywords],
) -> Tensor:
    """Return the fewest top features that meet the goal.

    Every size up to 32 is tried. Beyond, sizes rise by 10% until one passes, and that last
    step is searched in full or to a 32nd.

    Args:
        robust: Also ask for the checks that ``explain`` puts to images, volumes and series.

    Returns:
        ``(B,)`` numbers of features. Where no cut meets a decision, all of them.
    """
    alpha, constraint = check_alpha(alpha), Tolerance(atol, rtol)
    question = Question(goal, boundary, rival, precision)
    question.check(constraint)
    with open_game(forward_func, inputs, **dict[str, Any](problem)) as game:
        game = question.with_decision(game)
        asked = check_rivals(question.goal_on(game))
        checks = make_checks(asked) if read_robust(game, robust) else ()
        everything = game.features.available
        objective = make_objective(game, constraint, alpha, everything, None, checks, asked)
        ranks = ranked(game, feature_scores(game, attributions, absolute))
        most = objective.max_size * ~objective.within(objective.goal.scale)[:, 0]
        return scan(objective, ranks, 0 * most, most)


def size_counts(game: Game, sizes: Sequence[int | float]) -> Tensor:
    """``(B, S)`` numbers of features."""
    total = game.features.available.sum(1)
    sizes = sizes.tolist() if hasattr(sizes, "tolist") else sizes
    columns = [0 * total if size == 0 else Size(size).max_size(total) for size in sizes]
    if not columns or (torch.stack(columns, 1).diff() < 0).any():
        raise ValueError(f"sizes must rise, got {sizes}. The int 1 is one feature; 1.0 is all.")
    return torch.stack(columns, 1)


def threshold_counts(scores: Tensor, thresholds: Sequence[float]) -> Tensor:
    """``(B, S)`` numbers of features above each threshold."""
    cuts = list(map(float, thresholds))
    if not cuts or cuts != sorted(cuts) or not 0 <= cuts[0] <= cuts[-1] <= 1:
        raise ValueError(f"thresholds must rise within [0, 1], got {thresholds}.")
    scaled = normalized(scores)
    return torch.stack([(scaled > cut).sum(1) for cut in cuts], 1)


def gap_curves(
    game: Game, counts: Tensor, values: Tensor, thresholds: Sequence[float] | None = None
) -> GapCurves:
    fraction = _fractions(game, counts)
    x = fraction if thresholds is None else fraction.new_tensor(thresholds).expand_as(fraction)
    return GapCurves(x, fraction, *Goal(game, game.everyone).side_gaps(values).unbind(2))


def _fractions(game: Game, counts: Tensor) -> Tensor:
    return counts.to(game.prediction) / game.features.available.sum(1, keepdim=True).clamp_min(1)
