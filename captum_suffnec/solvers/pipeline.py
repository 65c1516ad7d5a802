"""From a game to verified explanations: set aside, search, validate, report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from tqdm.auto import tqdm

from captum_suffnec.core.game import Game
from captum_suffnec.core.measurement import Measurement, measure, scale_stderr
from captum_suffnec.core.objective import Constraint, Objective, weigh
from captum_suffnec.solvers.auto import check_searchable, choose_solvers
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.prefixes import grow_until_met

_TRIVIAL_PROBABILITY = 0.01
_GUMBEL = Gumbel()
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


@dataclass(frozen=True)
class Outcome:
    """One objective's sets for the whole batch, measured on the reporting draws."""

    objective: Objective
    solution: Solution
    measured: Measurement
    solver: list[str]
    status: list[str]

    def only(self, kept: Tensor, game: Game) -> "Outcome":
        """Empty the sets of all other examples."""
        solution = Solution(self.solution.ranks, self.solution.size * kept)
        return replace(
            self, solution=solution, measured=measure(game, solution.sets, game.everyone)
        )


def find_sets(
    game: Game,
    constraint: Constraint,
    alphas: Sequence[float],
    allowed: Tensor,
    solver: Solver | None,
    progress: str | None,
    start: Tensor | None = None,
) -> list[Outcome]:
    """Return one outcome per alpha. ``progress`` is the label of a bar, if one is wanted.

    ``start`` holds ``(B, features)`` scores for the search to start from.
    """
    if solver is None:
        check_searchable(game, allowed)  # before f_empty is paid for
    objectives = [constraint.objective(game, alpha, allowed, start) for alpha in alphas]
    trivial = is_trivial(game, constraint.atol)
    tolerance = objectives[0].tolerance
    searched = ~trivial & (objectives[0].size > 0)
    if tolerance is not None:
        searched &= game.scale > tolerance  # else the empty set will do
    search = game.at("search")
    solutions, solvers = run_solvers(search, objectives, game.everyone[searched], solver, progress)
    if tolerance is not None:
        validation = game.at("validation")
        for objective, solution in zip(objectives, solutions, strict=True):
            grow_until_met(validation, objective, solution, game.everyone[searched])
    return [
        report(game, objective, solution, solvers, trivial.tolist(), search.exact)
        for objective, solution in zip(objectives, solutions, strict=True)
    ]


def run_solvers(
    game: Game,
    objectives: Sequence[Objective],
    examples: Tensor,
    solver: Solver | None,
    progress: str | None,
    gumbel: Gumbel = _GUMBEL,
) -> tuple[list[Solution], dict[int, Solver]]:
    """Return each objective's sets, empty outside ``examples``, and each example's solver."""
    plan = {solver: examples} if solver else choose_solvers(game, objectives[0], examples, gumbel)
    plan = {chosen: group for chosen, group in plan.items() if len(group)}
    solutions = [Solution.blank(len(game.everyone), game) for _ in objectives]
    with _progress(progress, len(examples)) as advance:
        for chosen, group in plan.items():
            parts = chosen.solve(game, objectives, group, advance)
            for solution, part in zip(solutions, parts, strict=True):
                solution.put(group, part)
    return solutions, {one: chosen for chosen, group in plan.items() for one in group.tolist()}


def is_trivial(game: Game, atol: float | None) -> Tensor:
    """``(B,)``: where there is nothing to explain."""
    noise = game.rounding_at(game.model.epsilon).fmax(2 * scale_stderr(game))
    trivial = game.scale <= noise.clamp_min(atol or 0.0)
    return trivial | (game.scale < _TRIVIAL_PROBABILITY) if game.is_probability else trivial


def report(
    game: Game,
    objective: Objective,
    solution: Solution,
    solvers: dict[int, Solver],
    trivial: list[bool],
    exact: bool,
) -> Outcome:
    """Measure the sets on the reporting draws, and give each its status."""
    measured = measure(game, solution.sets, game.everyone)
    limit = torch.inf if objective.tolerance is None else objective.tolerance
    unmet = (weigh(measured.gaps, objective.alpha) > limit).tolist()

    def status(example: int) -> str:
        if trivial[example] or unmet[example]:
            return "trivial" if trivial[example] else "unmet"
        proved = example not in solvers or solvers[example].proves_optimum
        return "optimal" if proved and exact else "found"

    batch = range(len(trivial))
    names = [solvers[example].name if example in solvers else "none" for example in batch]
    return Outcome(objective, solution, measured, names, [status(example) for example in batch])


@contextmanager
def _progress(label: str | None, total: int) -> Iterator[Advance]:
    if label is None:
        yield lambda _work: None
        return
    with tqdm(total=total, desc=label, bar_format=_BAR) as bar:
        yield lambda work: bar.update(min(work, total - bar.n))
        bar.update(total - bar.n)
