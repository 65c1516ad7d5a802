"""From a ranking to a set, by hard passes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from captum_suffnec.core.constraints import DEFAULT_SIZE
from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import bisect, climb
from captum_suffnec.solvers.base import Solution, best_of, pick, silently
from captum_suffnec.solvers.discrete.beam import Beam

_LADDER = (1.0, 0.92, 0.8)
# The first draft is an average over steps, and steadier than a spare, which may be a lucky one.
# So another set must win clearly: by a share of rho(f(x), f_empty), or by a factor in size.
_LADDER_GAIN, _SPARE_GAIN, _CLEAR_FACTOR = 0.02, 0.15, 1.25
_POOR = 0.05  # a gap above this share of rho(f(x), f_empty) is worth a search for the right size
_SHORTLIST, _DEAR_SHORTLIST = 48, 8  # a beam's passes grow with the square of these


def cut_ranking(objective: Objective, ranks: Tensor) -> Solution:
    """Cut ``(E, features)`` ranks at the size, or where they first meet the tolerance."""
    if not objective.minimises_size:
        return Solution(ranks, objective.max_size.clone())
    return settle(objective, [Solution(ranks, (objective.max_size * DEFAULT_SIZE).ceil().long())])


def settle(objective: Objective, drafts: Sequence[Solution]) -> Solution:
    """Choose among rankings with guessed sizes, and find the true size. The first is preferred."""
    objective.offer(drafts[0].ranks)
    return (_smallest if objective.minimises_size else _least_gap)(objective, drafts)


def _least_gap(objective: Objective, drafts: Sequence[Solution]) -> Solution:
    """Fill the size budget, or less where the full budget overshoots."""
    most = objective.max_size
    if not objective.game.can_overshoot:
        return Solution(drafts[0].ranks, most)
    options = [Solution(drafts[0].ranks, (most * share).round().long()) for share in _LADDER]
    options += [Solution(spare.ranks, most) for spare in drafts[1:]]
    gaps, shortfalls = objective.evaluate(torch.stack([option.sets for option in options], 1))
    overshot = objective.within(shortfalls)[:, 0] & (gaps > _POOR * objective.goal.scale).all(1)
    gaps[:, 1 : len(_LADDER)] += _LADDER_GAIN * objective.goal.scale
    gaps[:, len(_LADDER) :] += _SPARE_GAIN * objective.goal.scale
    gaps = torch.cat([gaps, objective.goal.scale], 1)  # the empty set's costs no pass
    options.append(Solution(drafts[0].ranks, torch.zeros_like(most)))
    found = without_idle(objective, pick(options, gaps.argmin(1)), gaps[:, 0])
    if overshot.any() and not (objective.game.features.smooth and objective.game.has_dear_rows):
        part, ranks = objective[overshot], drafts[0].ranks[overshot]
        reached = bisect(part, ranks, part.max_size // 2, part.max_size).reached
        around = (Solution(ranks, reached), Solution(ranks, reached - 1))
        found[overshot] = best_of(part, found[overshot], *around)
    return found


def without_idle(objective: Objective, found: Solution, gaps: Tensor) -> Solution:
    """Where the gap is nil, drop the last features, which only fill the budget."""
    solved = gaps <= objective.tolerance
    if solved.any():
        part = found[solved]
        found.size[solved] = bisect(objective[solved], part.ranks, part.size, part.size).passed
    return found


def without(objective: Objective, found: Solution, suspects: Tensor) -> Solution:
    """Drop the ``(E, features)`` suspects from each set that does as well without them."""
    padded = (found.sets & suspects).any(1)
    if padded.any():
        part, old = objective[padded], found[padded]
        lean = Solution.from_sets(part, old.sets & ~suspects[padded], -old.ranks.float())
        found[padded] = best_of(part, old, lean)
    return found


def _smallest(objective: Objective, drafts: Sequence[Solution]) -> Solution:
    """Cut the better draft where it first meets the tolerance."""
    draft, most = drafts[0], objective.max_size
    bound = most
    for spare in drafts[1:]:
        roomy = (spare.size * _CLEAR_FACTOR).long().minimum(most)
        found = objective.evaluate(Solution(draft.ranks, roomy).sets.unsqueeze(1))
        met, reached = (objective.within(gaps)[:, 0] for gaps in found)
        start = draft.size.minimum(spare.size).where(met, roomy)
        draft = pick([spare, Solution(draft.ranks, start)], reached)
        # A ranking may fail again at larger sizes, so never search past one that passed.
        bound = roomy.where(met, most)
    reached, passed = bisect(objective, draft.ranks, draft.size, bound)
    best = Solution(draft.ranks, climb(objective, draft.ranks, reached, passed))
    jumped = (reached < passed) & (reached <= shortlist(objective.game))
    if jumped.any():
        part = objective[jumped]
        searched = _search_leaders(part, Solution(draft.ranks, reached)[jumped])
        better = part.passes(searched.sets.unsqueeze(1))[:, 0] & (searched.size < best.size[jumped])
        best[jumped] = pick([best[jumped], searched], better)
    return best


def shortlist(game: Game) -> int:
    """The most features in a set, and the most beyond it, to try one by one."""
    return _DEAR_SHORTLIST if game.has_dear_rows else _SHORTLIST


def _search_leaders(objective: Objective, draft: Solution) -> Solution:
    """Search among the features of a set that steps right over its tolerance, and the next ones."""
    leading = draft.ranks < draft.size.unsqueeze(1) + shortlist(objective.game)
    allowed, scores = objective.allowed & leading, -draft.ranks.float()
    narrowed = replace(
        objective, allowed=allowed, max_size=objective.max_size.minimum(allowed.sum(1))
    )
    found = Beam(guided=False).solve(replace(narrowed, start=narrowed.rank(scores)), silently)
    return Solution.from_sets(objective, found.sets, scores)
