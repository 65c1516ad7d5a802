"""What a solver's sets go through before they are reported."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from torch import Tensor

from captum_suffnec.core.capping import report_rows
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import Test, scan
from captum_suffnec.solvers.base import Solution, Solver
from captum_suffnec.solvers.cutting import shortlist
from captum_suffnec.solvers.interrupting import attempt
from captum_suffnec.solvers.racing import Estimate, estimate

_DRAWS_TO_PRUNE = 256  # on fewer, a pruned set would only fit their noise
# What a search under max_evaluations leaves: so many sets, up to this share of its rows.
_SETS_TO_VALIDATE, _SHARE_TO_VALIDATE = 4, 1 / 3


def check_solution(solver: Solver, objective: Objective, found: Any) -> Solution:
    """Refuse what is no solution, or breaks a constraint that needs no model to check."""
    shape = objective.allowed.shape
    if not (
        isinstance(found, Solution) and (found.ranks.shape, found.size.shape) == (shape, shape[:1])
    ):
        raise TypeError(
            f"solver {solver.name} must return a Solution for {shape[0]} examples of {shape[1]} "
            "features. Build it with Solution.from_sets(objective, sets)."
        )
    sets = found.sets
    size = sets.sum(1)
    faults = {
        "more features than objective.max_size": size > objective.max_size,
        "features outside objective.allowed": (sets & ~objective.allowed).any(1),
        "ranks that do not number its features from 0": size != found.size,
    }
    for fault, where in faults.items():
        if where.any():
            example = int(objective.goal.examples[where][0])
            raise ValueError(f"solver {solver.name} gave example {example} a set with {fault}.")
    return found


def rows_to_validate(objectives: Sequence[Objective]) -> AbstractContextManager[None]:
    """The context of a search under ``max_evaluations``, whose sets will be validated."""
    budget = objectives[0].game.model.budget if objectives else None
    rows = sum(one.game.n_draws + _SETS_TO_VALIDATE * one.rows_per_set for one in objectives)
    return nullcontext() if budget is None else budget.holding_share(rows, _SHARE_TO_VALIDATE)


def validate(objective: Objective, found: Solution) -> Solution:
    """Extend each set that misses its tolerance on the validation draws, and prune it again."""
    fresh = objective.on(objective.game.at("validation"))
    with attempt(objective):
        found = _grow(fresh, found) if fresh.game.rationed else _scan(fresh, found)
    return found


def _grow(fresh: Objective, found: Solution) -> Solution:
    """Try one size at a time, and grow in place, since the rows may end at any time."""
    room = Estimate(0 * fresh.tolerance, fresh.goal.stderr()).with_room(fresh.tolerance)
    fresh, size = replace(fresh, tolerance=fresh.tolerance - room / 2), found.size
    open_ = size < fresh.max_size
    while open_.any():
        open_ = open_.masked_scatter(open_, ~fresh[open_].passes(found[open_].sets.unsqueeze(1)))
        size.add_(open_ * (size // 4).clamp_min(1)).clamp_(max=fresh.max_size)
        open_ &= size < fresh.max_size
    return found


def _scan(fresh: Objective, found: Solution) -> Solution:
    def passes(places: Tensor, sets: Tensor) -> Tensor:
        places = places.repeat_interleave(sets.shape[1])
        gaps = estimate(fresh, places, sets.flatten(0, 1)).with_room(fresh.tolerance[places])
        return fresh[places].within(gaps.unsqueeze(1)).view(sets.shape[:2])

    most, pending = fresh.max_size.clone(), (found.size < fresh.max_size).nonzero()[:, 0]
    if len(pending):
        passed = pending[passes(pending, found.sets[pending].unsqueeze(1))[:, 0]]
        most[passed] = found.size[passed]
    grown = Solution(found.ranks, scan(fresh, found.ranks, found.size, most, passes))
    game = fresh.game
    if game.features.smooth or game.expensive or game.n_draws < _DRAWS_TO_PRUNE:
        return grown
    few = grown.size <= shortlist(game)
    return _prune(fresh, grown, few & (grown.size > found.size), passes)


def _prune(objective: Objective, found: Solution, where: Tensor, passes: Test) -> Solution:
    """Drop features, the last first, from sets that pass without them."""
    if not where.any():
        return found
    sets = found.sets
    for rank in reversed(range(int(found.size[where].max()))):
        at = (where & (found.size > rank)).nonzero()[:, 0]
        smaller = sets[at] & (found.ranks[at] != rank)
        sets[at] = smaller.where(passes(at, smaller.unsqueeze(1)), sets[at])
    return Solution.from_sets(objective, sets, -found.ranks.float())


def extend(objective: Objective, found: Solution, where: Tensor) -> bool:
    """Grow some sets along their rankings until they pass, if another report can be paid for."""
    budget, part, failed = objective.game.model.budget, objective[where], found[where]
    rows = report_rows(objective.game, bool(objective.checks))
    if budget and budget.left.min() < rows:
        return False
    with budget.holding(rows) if budget else nullcontext(), attempt(part):
        found.size[where] = scan(part, failed.ranks, failed.size, part.max_size)
        return True
    return False
