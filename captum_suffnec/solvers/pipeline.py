"""From a game to verified explanations: set aside, search, validate, report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from captum_suffnec.solvers.base import Solution, Solver, empty_solution
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.racing import for_search
from captum_suffnec.solvers.validation import check_solution, extend, validate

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
    solutions, solvers = run_solvers(on_search_draws, anywhere, solver)

    def verify(
        objective: Objective, solution: Solution, trivial: Tensor, needed: Tensor
    ) -> Outcome:
        searched, solution = game.everyone[needed], Solution(solution.ranks, solution.size * needed)
        used = {one: solvers[one] for one in searched.tolist()}
        if len(searched) and objective.minimises_size and not search.exact:
            solution[searched] = validate(objective[searched], solution[searched])
        outcome = report(objective, solution, used, trivial.tolist(), search.exact)
        # With no sampling error the report is the validation, and only a miss costs more passes.
        short = outcome.unmet & needed & (solution.size < objective.max_size)
        if search.exact and short.any():
            solution[short] = extend(objective[short], solution[short])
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
    plan = [(solver, examples)] if solver else choose_solvers(objectives[0], examples, gumbel)
    solutions = [empty_solution(objective) for objective in objectives]
    with progress.steps(len(examples)) as advance:
        for chosen, group in plan if len(examples) else ():
            parts = [objective[group] for objective in objectives]
            found = chosen.solve_many(parts, advance)
            for solution, part, own in zip(solutions, parts, found, strict=True):
                solution[group] = check_solution(chosen, part, own)
    return solutions, {one: chosen for chosen, group in plan for one in group.tolist()}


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
