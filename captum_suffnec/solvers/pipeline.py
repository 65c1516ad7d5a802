"""From a game to verified explanations: set aside, search, validate, report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from torch import Tensor
from tqdm.auto import tqdm

from captum_suffnec.core.checks import Check, all_pass, measure_checks
from captum_suffnec.core.constraints import Constraint
from captum_suffnec.core.game import Game
from captum_suffnec.core.measurement import Measurement, measure, scale_stderr
from captum_suffnec.core.objective import Objective, make_objective
from captum_suffnec.solvers.auto import check_searchable, choose_solvers
from captum_suffnec.solvers.base import Advance, Solution, Solver, empty_solution, silently
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.racing import for_search
from captum_suffnec.solvers.validation import check_solution, extend, validate

# Probabilities are alike if they are this close in log-odds, or both this close to 0 or to 1.
_TRIVIAL_LOG_ODDS, _NEGLIGIBLE = 0.04, 1e-3
_GUMBEL = Gumbel()
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


@dataclass(frozen=True)
class Outcome:
    """One objective's sets for the whole batch, measured on the reporting draws."""

    objective: Objective
    solution: Solution
    measured: Measurement
    checks: dict[str, Tensor]
    solver: list[str]
    status: list[str]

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
    progress: str | None,
    start: Tensor | None = None,
    checks: tuple[Check, ...] = (),
) -> list[Outcome]:
    """Return one outcome per alpha. ``progress`` is the label of a bar, if one is wanted.

    ``start`` holds ``(B, features)`` scores for the search to start from.
    """
    if solver is None:
        check_searchable(game, allowed)  # before f_empty is paid for
    objectives = [
        make_objective(game, constraint, alpha, allowed, start, checks) for alpha in alphas
    ]
    trivial = is_trivial(game, constraint.absolute_tolerance)
    empty_will_do = game.scale <= objectives[0].tolerance
    searched = game.everyone[~trivial & ~empty_will_do & (objectives[0].max_size > 0)]
    on_search_draws = for_search(objectives)
    search = on_search_draws[0].game
    solutions, solvers = run_solvers(on_search_draws, searched, solver, progress)

    def verify(objective: Objective, solution: Solution) -> Outcome:
        if len(searched) and objective.minimises_size and not search.exact:
            solution[searched] = validate(objective[searched], solution[searched])
        outcome = report(objective, solution, solvers, trivial.tolist(), search.exact)
        # With no sampling error the report is the validation, and only a miss costs more passes.
        unmet = searched[[outcome.status[one] == "unmet" for one in searched.tolist()]]
        short = unmet[solution.size[unmet] < objective.max_size[unmet]]
        if not (search.exact and len(short)):
            return outcome
        solution[short] = extend(objective[short], solution[short])
        return report(objective, solution, solvers, trivial.tolist(), True)

    return list(map(verify, objectives, solutions))


def run_solvers(
    objectives: Sequence[Objective],
    examples: Tensor,
    solver: Solver | None,
    progress: str | None,
    gumbel: Gumbel = _GUMBEL,
) -> tuple[list[Solution], dict[int, Solver]]:
    """Return each objective's sets, empty outside ``examples``, and each example's solver."""
    plan = [(solver, examples)] if solver else choose_solvers(objectives[0], examples, gumbel)
    solutions = [empty_solution(objective) for objective in objectives]
    with _progress(progress, len(examples)) as advance:
        for chosen, group in plan if len(examples) else ():
            parts = [objective[group] for objective in objectives]
            found = chosen.solve_many(parts, advance)
            for solution, part, own in zip(solutions, parts, found, strict=True):
                solution[group] = check_solution(chosen, part, own)
    return solutions, {one: chosen for chosen, group in plan for one in group.tolist()}


def is_trivial(game: Game, atol: float = 0.0) -> Tensor:
    """``(B,)``: where there is nothing to explain."""
    noise = game.rounding_at(game.model.epsilon).fmax(2 * scale_stderr(game))
    trivial = game.scale <= noise.clamp_min(atol)
    if atol or not game.is_probability:  # the user has said what difference counts
        return trivial
    moved = game.prediction.logit(_NEGLIGIBLE) - game.empty.logit(_NEGLIGIBLE)
    return trivial | (moved.abs().amax(1) < _TRIVIAL_LOG_ODDS)


def report(
    objective: Objective,
    solution: Solution,
    solvers: dict[int, Solver],
    trivial: list[bool],
    exact: bool,
) -> Outcome:
    """Measure the sets on the reporting draws, and give each its status."""
    measured, checks = _measure(objective, solution)
    missed = objective.goal.weigh(measured.gaps) > objective.tolerance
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
    return measure(goal, sets, decide=True), measure_checks(objective.checks, goal, sets)


@contextmanager
def _progress(label: str | None, total: int) -> Iterator[Advance]:
    if label is None:
        yield silently
        return
    with tqdm(total=total, desc=label, bar_format=_BAR) as bar:
        yield lambda work: bar.update(min(work, total - bar.n))
        bar.update(total - bar.n)
