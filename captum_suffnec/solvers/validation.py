"""What a solver's sets go through before they are reported."""

from typing import Any

from torch import Tensor

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import Test, scan
from captum_suffnec.solvers.base import Solution, Solver
from captum_suffnec.solvers.cutting import shortlist
from captum_suffnec.solvers.racing import estimate

_DRAWS_TO_PRUNE = 256  # on fewer, a pruned set would only fit their noise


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


def validate(objective: Objective, found: Solution) -> Solution:
    """Extend each set that misses its tolerance on the validation draws, and prune it again."""
    fresh = objective.on(objective.game.at("validation"))

    def passes(places: Tensor, sets: Tensor) -> Tensor:
        places = places.repeat_interleave(sets.shape[1])
        gaps = estimate(fresh, places, sets.flatten(0, 1)).with_room(fresh.tolerance[places])
        return fresh[places].within(gaps.unsqueeze(1)).view(sets.shape[:2])

    most, pending = objective.max_size.clone(), (found.size < objective.max_size).nonzero()[:, 0]
    if len(pending):
        passed = pending[passes(pending, found.sets[pending].unsqueeze(1))[:, 0]]
        most[passed] = found.size[passed]
    grown = Solution(found.ranks, scan(fresh, found.ranks, found.size, most, passes))
    game = fresh.game
    if game.features.smooth or game.expensive or game.n_draws < _DRAWS_TO_PRUNE:
        return grown
    few = grown.size <= shortlist(game)
    return _prune(objective, grown, few & (grown.size > found.size), passes)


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


def extend(objective: Objective, failed: Solution) -> Solution:
    """Grow sets along their rankings until they pass."""
    return Solution(failed.ranks, scan(objective, failed.ranks, failed.size, objective.max_size))
