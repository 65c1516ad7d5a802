"""Settling a set's size by hard passes along a ranking."""

from dataclasses import replace

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.objective import (
    Objective,
    side_distances,
    side_goals,
    side_predictions,
    side_starts,
    weigh,
)
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.discrete.beam import Beam

_LADDER = (1.0, 0.92, 0.8)
# The first draft is an average over steps, and steadier than a spare, which may be a lucky one.
# So another set must win clearly: by a share of rho(f(x), f_empty), or by a factor in size.
_LADDER_GAIN, _SPARE_GAIN, _CLEAR_FACTOR = 0.02, 0.15, 1.25
_SIZE_RESOLUTION = 0.01
_SHORTLIST, _DEAR_SHORTLIST = 48, 8  # a beam's passes grow with the square of these


def gap_and_shortfall(
    game: Game, objective: Objective, values: Tensor, examples: Tensor
) -> tuple[Tensor, Tensor]:
    """The gap of ``(E, sides, K)`` predictions, and that gap without sides that overshoot.

    Overshooting calls for fewer features, not more.
    """
    sides = objective.sides
    goals = side_goals(game, examples, sides)
    gaps = short = side_distances(game, values, goals, sides)
    if not game.distance.shape:
        opposite = side_starts(game, examples, sides)
        short = gaps * ((values - goals).sign() != (goals - opposite).sign()).squeeze(-1)
    return weigh(gaps, objective.alpha), weigh(short, objective.alpha)


def best_prefix(
    game: Game, objective: Objective, drafts: list[Solution], examples: Tensor
) -> Solution:
    """Fill the size budget, or a little less where the full budget overshoots."""
    most = objective.size[examples]
    if not game.can_overshoot:
        return Solution(drafts[0].ranks, most)
    options = [Solution(drafts[0].ranks, (most * share).round().long()) for share in _LADDER]
    options += [Solution(spare.ranks, most) for spare in drafts[1:]]
    gaps = objective.gaps(game, torch.stack([option.sets for option in options], 1), examples)
    scale = game.scale[examples].unsqueeze(1)
    gaps[:, 1 : len(_LADDER)] += _LADDER_GAIN * scale
    gaps[:, len(_LADDER) :] += _SPARE_GAIN * scale
    winner, best = gaps.argmin(1), options[0]
    for index, option in enumerate(options):
        best = option.where(winner == index, best)
    return without_idle(game, objective, best, gaps[:, 0], examples)


def without_idle(
    game: Game, objective: Objective, found: Solution, gaps: Tensor, examples: Tensor
) -> Solution:
    """Where the gap is nil, drop the last features, which only fill the budget."""
    solved = gaps <= game.rounding()[examples]
    if solved.any():
        exact, part = replace(objective, tolerance=game.rounding()), found.at(solved)
        found.size[solved] = _bisect(game, exact, part, part.size, examples[solved])[1]
    return found


def smallest_prefix(
    game: Game, objective: Objective, drafts: list[Solution], examples: Tensor
) -> Solution:
    """Cut the better draft where it first meets the tolerance."""
    draft, most = drafts[0], objective.size[examples]
    bound = most
    for spare in drafts[1:]:
        roomy = (spare.size * _CLEAR_FACTOR).long().minimum(most)
        met, reached = _test(game, objective, Solution(draft.ranks, roomy).sets, examples)
        start = draft.size.minimum(spare.size).where(met, roomy)
        draft = Solution(draft.ranks, start).where(reached, spare)
        # A ranking may fail again at larger sizes, so never search past one that passed.
        bound = roomy.where(met, most)
    reached, verified = _bisect(game, objective, draft, bound, examples)
    best = Solution(draft.ranks, verified.where(verified < most, reached))
    jumped = (reached < verified) & (reached <= _shortlist(game))
    if jumped.any():
        ranks, known = draft.ranks[jumped], verified[jumped]
        landed = _land(game, objective, Solution(ranks, reached[jumped]), examples[jumped])
        met, _ = _test(game, objective, landed.sets, examples[jumped])
        best.put(jumped, landed.where(met & (landed.size < known), best.at(jumped)))
    return best


def _shortlist(game: Game) -> int:
    return _DEAR_SHORTLIST if game.has_dear_rows else _SHORTLIST


def _land(game: Game, objective: Objective, overshot: Solution, examples: Tensor) -> Solution:
    """Search among the leading features, where one more steps right over the tolerance."""
    shortlist = overshot.ranks < overshot.size.unsqueeze(1) + _shortlist(game)
    return Beam(guided=False).among(game, objective, shortlist, overshot, examples)


def _test(
    game: Game, objective: Objective, sets: Tensor, examples: Tensor
) -> tuple[Tensor, Tensor]:
    """Whether each set meets the tolerance, and whether it does so or overshoots."""
    assert objective.tolerance is not None
    values = side_predictions(game, sets.unsqueeze(1), examples, objective.sides).squeeze(1)
    gap, missing = gap_and_shortfall(game, objective, values, examples)
    return gap <= objective.tolerance[examples], missing <= objective.tolerance[examples]


def _bisect(
    game: Game, objective: Objective, draft: Solution, most: Tensor, examples: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the smallest size that meets or overshoots, and the smallest seen to meet.

    It gallops from the draft's size until the former is bracketed, then bisects. ``most``
    is a size that is known to meet.
    """
    low, high, verified, probe = torch.zeros_like(most), most, most, draft.size
    factor = 1.1
    while (open_ := high - low > (_SIZE_RESOLUTION * high).clamp_min(1)).any():
        probe = probe.minimum(high - 1).maximum(low + 1)
        verdicts = _test(game, objective, Solution(draft.ranks, probe).sets[open_], examples[open_])
        met, reached = (open_.masked_scatter(open_, verdict) for verdict in verdicts)
        low, high = probe.where(open_ & ~reached, low), probe.where(reached, high)
        verified = probe.where(met, verified)
        down, up = (high / factor).long(), (low * factor).ceil().long()
        probe = torch.where(low == 0, down, torch.where(high == most, up, (low + high) // 2))
        factor = min(factor**2, 2.0)
    return high, verified


def grow_until_met(game: Game, objective: Objective, solution: Solution, examples: Tensor) -> None:
    """Extend these examples' sets, within the whole batch's solution, until they pass."""
    assert objective.tolerance is not None
    most, size = objective.size, solution.size
    pending = examples[(size < most)[examples]]
    growth = 0.01
    while len(pending):
        measured = measure(game, solution.sets[pending], pending, objective.sides)
        tolerance = objective.tolerance[pending]
        # Leave room for the noise of these draws and of the reporting ones.
        margin = (3 * weigh(measured.stderr, objective.alpha)).nan_to_num().minimum(tolerance * 0.7)
        pending = pending[weigh(measured.gaps, objective.alpha) + margin > tolerance]
        size[pending] += (size[pending] * growth).long().clamp_min(1)
        size.clamp_(max=most)
        pending = pending[size[pending] < most[pending]]
        growth = min(1.5 * growth, 0.1)
