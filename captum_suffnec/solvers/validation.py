"""What a solver's sets go through before they are reported."""

from typing import Any

from torch import Tensor

from captum_suffnec.core.measurement import measure
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import scan
from captum_suffnec.solvers.base import Solution, Solver

# Room for the noise of these draws and of the reporting ones, up to a share of the tolerance.
_STANDARD_ERRORS, _MOST_ROOM = 3, 0.7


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
    """Extend each set that misses its tolerance on fresh draws, along its ranking."""
    if not objective.minimises_size:
        return found
    fresh = objective.on(objective.game.at("validation"))

    def passes(places: Tensor, sets: Tensor) -> Tensor:
        part = fresh[places.repeat_interleave(sets.shape[1])]
        measured = measure(part.goal, sets.flatten(0, 1), part.goal.sides)
        room = (_STANDARD_ERRORS * part.goal.weigh(measured.stderr)).nan_to_num()
        gaps = part.goal.weigh(measured.gaps) + room.minimum(_MOST_ROOM * part.tolerance)
        return (gaps <= part.tolerance).view(sets.shape[:2])

    most, pending = objective.max_size.clone(), (found.size < objective.max_size).nonzero()[:, 0]
    if len(pending):
        passed = pending[passes(pending, found.sets[pending].unsqueeze(1))[:, 0]]
        most[passed] = found.size[passed]
    return Solution(found.ranks, scan(fresh, found.ranks, found.size, most, passes))
