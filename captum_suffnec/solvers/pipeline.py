"""From a game to verified explanations: set aside, search, validate, report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from captum_suffnec import progress
from captum_suffnec.core.checks import Check, all_pass, measure_checks
from captum_suffnec.core.constraints import Constraint
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.measurement import Measurement, measure
from captum_suffnec.core.objective import Objective, make_objective
from captum_suffnec.solvers.auto import check_searchable, choose_solvers
from captum_suffnec.solvers.base import Advance, Solution, Solver, empty_solution
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.interrupting import (
    Interrupted,
    Unaffordable,
    attempt,
    solve_within,
    watched,
)
from captum_suffnec.solvers.racing import for_search
from captum_suffnec.solvers.validation import check_solution, extend, rows_to_validate, validate

_GUMBEL = Gumbel()


@dataclass(frozen=True)
class Outcome:
    """One objective's sets for the whole batch, measured on the reporting draws."""

    objective: Objective
    solution: Solution
    measured: Measurement
    checks: dict[str, Tensor]
    solver: list[str]
    status: list[str]

    @property
    def unmet(self) -> Tensor:
        return self.solution.size.new_tensor([one == "unmet" for one in self.status]).bool()

    def only(self, kept: Tensor) -> "Outcome":
        """Empty the sets of all other examples."""
        solution = Solution(self.solution.ranks, self.solution.size * kept)
        measured, checks = _measure(self.objective, solution)
        return replace(self, solution=solution, measured=measured, checks=checks)


def find_sets(
    game: Game,
    constraint: Constraint,
    alphas: Sequence[float],
    allowed: Tensor,
    solver: Solver | None,
    start: Tensor | None = None,
    checks: tuple[Check, ...] = (),
    goal: Goal | None = None,
) -> list[Outcome]:
    """Return one outcome per alpha.

    ``start`` holds ``(B, features)`` scores for the search to start from.
    """
    if solver is None:
        check_searchable(game, allowed)  # before f_empty is paid for
    objectives = [
        make_objective(game, constraint, alpha, allowed, start, checks, goal) for alpha in alphas
    ]
    trivials = [objective.goal.is_trivial(constraint) for objective in objectives]
    needs = [
        ~trivial & ~one.within(one.goal.scale)[:, 0] & (one.max_size > 0)
        for one, trivial in zip(objectives, trivials, strict=True)
    ]
    anywhere = game.everyone[torch.stack(needs).any(0)]
    on_search_draws = for_search(objectives)
    search = on_search_draws[0].game
    validated = constraint.minimises_size and not search.exact
    with rows_to_validate(objectives if validated else ()):
        solutions, solvers = run_solvers(on_search_draws, anywhere, solver)
    for objective, solution, needed in zip(objectives, solutions, needs, strict=True):
        solution.size.mul_(needed)
        if validated and needed.any():
            solution[needed] = validate(objective[needed], solution[needed])

    def verify(
        objective: Objective, solution: Solution, trivial: Tensor, needed: Tensor
    ) -> Outcome:
        used = {one: solvers[one] for one in game.everyone[needed].tolist()}
        outcome = report(objective, solution, used, trivial.tolist(), search.exact)
        # With no sampling error the report is the validation, and only a miss costs more passes.
        short = outcome.unmet & needed & (solution.size < objective.max_size)
        if search.exact and short.any() and extend(objective, solution, short):
            outcome = report(objective, solution, used, trivial.tolist(), True)
        # A set that comes near a prediction says something. One that misses a decision does not.
        if not objective.goal.is_relative and (outcome.unmet & (solution.size > 0)).any():
            return outcome.only(~outcome.unmet)
        return outcome

    return list(map(verify, objectives, solutions, trivials, needs))


def run_solvers(
    objectives: Sequence[Objective],
    examples: Tensor,
    solver: Solver | None,
    gumbel: Gumbel = _GUMBEL,
) -> tuple[list[Solution], dict[int, Solver]]:
    """Return each objective's sets, empty outside ``examples``, and each example's solver."""
    objectives, solvers = watched(objectives), dict[int, Solver]()
    solutions = [empty_solution(objective) for objective in objectives]
    if not len(examples):
        return solutions, solvers
    plan = [(solver, examples)] if solver else _plan(objectives[0], examples, gumbel)
    with progress.steps(len(examples)) as advance:
        for chosen, group in plan:
            solve = partial(_solve, chosen, advance)
            found, cut = solve_within(solve, [objective[group] for objective in objectives])
            for solution, own in zip(solutions, found, strict=True):
                solution[group] = own
            solvers |= dict.fromkeys(group.tolist(), chosen)
            solvers |= dict.fromkeys(group[cut].tolist(), Interrupted(chosen))
    return solutions, solvers


def _plan(objective: Objective, examples: Tensor, gumbel: Gumbel) -> list[tuple[Solver, Tensor]]:
    """The choice may take passes, and where the cap forbids even those, no search is begun."""
    with attempt(objective[examples]):
        return choose_solvers(objective, examples, gumbel)
    return [(Unaffordable(), examples)]


def _solve(solver: Solver, advance: Advance, parts: Sequence[Objective]) -> list[Solution]:
    found = solver.solve_many(parts, advance)
    return [check_solution(solver, *pair) for pair in zip(parts, found, strict=True)]


def report(
    objective: Objective,
    solution: Solution,
    solvers: dict[int, Solver],
    trivial: list[bool],
    exact: bool,
) -> Outcome:
    """Measure the sets on the reporting draws, and give each its status."""
    measured, checks = _measure(objective, solution)
    missed = objective.goal.misses(measured.predictions, measured.classes, objective.tolerance)
    missed |= ~all_pass(checks, objective.goal.examples) & (solution.size > 0)
    unmet = (missed & objective.minimises_size).tolist()

    def status(example: int) -> str:
        if trivial[example] or unmet[example]:
            return "trivial" if trivial[example] else "unmet"
        proved = example not in solvers or solvers[example].proves_optimum
        return "optimal" if proved and exact else "found"

    batch = range(len(trivial))
    names = [solvers[example].name if example in solvers else "none" for example in batch]
    return Outcome(
        objective, solution, measured, checks, names, [status(example) for example in batch]
    )


def _measure(objective: Objective, solution: Solution) -> tuple[Measurement, dict[str, Tensor]]:
    goal, sets = objective.goal, solution.sets
    return measure(goal.reported, sets, decide=True), measure_checks(objective.checks, goal, sets)
