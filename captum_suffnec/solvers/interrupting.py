"""Running any solver under ``max_evaluations``, and making the most of a search that it cuts."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.leaders import Leaders
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import bisect
from captum_suffnec.solvers.base import Advance, Solution, Solver, empty_solution

# A solver leaves this share of its rows, up to so many sets per doubling of the features.
_LAST_SHARE, _LAST_SETS = 0.25, 6
_LOOSE = 0.5  # of rho(f(x), f_empty): what pruning may lose on its way down to a size
Solve = Callable[[Sequence[Objective]], list[Solution]]


def watched(objectives: Sequence[Objective]) -> list[Objective]:
    """Have a whole batch's objectives remember their best sets, and share the rows left."""
    budget = objectives[0].game.model.budget
    if budget is None:
        return list(objectives)
    found = []
    for one in objectives:
        leaders = Leaders(budget, one.goal, one.allowed, one.max_size, one.tolerance)
        found.append(replace(one, leaders=leaders))
        if one.start is not None:
            found[-1].offer(one.start)
    rows = max(0, int(budget.left.min()))
    last = int(min(_last_rows(objectives), _LAST_SHARE * rows))
    for one in found:
        _leaders(one).most_rows, _leaders(one).last_rows = (rows - last) // len(found), last
    return found


def attempt(objective: Objective) -> AbstractContextManager[None]:
    """The context for passes that the cap may forbid, which then end it early."""
    budget = objective.game.model.budget
    return nullcontext() if budget is None else budget.attempt(objective.goal.examples)


def solve_within(solve: Solve, objectives: Sequence[Objective]) -> tuple[list[Solution], Tensor]:
    """Return each objective's sets, and the ``(E,)`` examples whose search was cut short."""
    first = objectives[0]
    if first.leaders is None:
        return solve(objectives), torch.zeros_like(first.max_size, dtype=torch.bool)
    budget, solutions = first.leaders.budget, list(map(empty_solution, objectives))
    with budget.holding(first.leaders.last_rows):
        cut = _run(solve, objectives, solutions)
    for turn, (objective, solution) in enumerate(zip(objectives, solutions, strict=True)):
        if cut.any():
            rows, later = int(budget.left[first.goal.examples[cut]].min()), len(objectives) - turn
            with budget.holding(rows - rows // later):
                solution[cut] = _salvage(objective[cut])
    return solutions, cut


@dataclass(frozen=True)
class Interrupted(Solver):
    """Stands in the report for a solver that was cut short, and so has proved nothing."""

    solver: Solver

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.solver.name

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        return self.solver.solve(objective, advance)


class Unaffordable(Solver):
    """The search for which no rows are left. It is cut short at once."""

    name = "none"

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        _leaders(objective).budget.spent[objective.goal.examples] = True
        return empty_solution(objective)


def _last_rows(objectives: Sequence[Objective]) -> float:
    """What ``_salvage`` would like. A smooth set is cut from a ranking anyway."""
    features = objectives[0].game.features
    sets = 0 if features.smooth else _LAST_SETS * math.log2(features.count + 1)
    return sets * sum(one.rows_per_set for one in objectives)


def _run(solve: Solve, objectives: Sequence[Objective], solutions: list[Solution]) -> Tensor:
    """Fill in the solutions of the searches that end by themselves, and return the others."""
    first = objectives[0]
    budget, examples = _leaders(first).budget, first.goal.examples
    cut = torch.ones_like(examples, dtype=torch.bool)
    pending, rows = cut.clone(), budget.left[examples]
    while pending.any():
        with budget.attempt(examples[pending]):
            found = solve([one[pending] for one in objectives])
            for solution, own in zip(solutions, found, strict=True):
                solution[pending] = own
            return torch.where(pending, budget.spent[examples], cut)
        # One example may have ended the search of others that had hardly begun.
        spent = pending & budget.spent[examples]
        pending = pending & ~spent & (2 * budget.left[examples] > rows) & spent.any()
    return cut


def _salvage(objective: Objective) -> Solution:
    """Spend the last rows on cutting and pruning, which can stop at any time."""
    leaders, examples = _leaders(objective), objective.goal.examples
    if objective.minimises_size:
        with attempt(objective):
            _shrink(objective, _smallest_known(objective))
        return _smallest_known(objective)
    unfilled = leaders.sets[examples].sum(1) < objective.max_size
    if unfilled.any() and not objective.game.features.smooth:
        part = objective[unfilled]
        loose = replace(part, tolerance=_LOOSE * part.goal.scale[:, 0], minimises_size=True)
        with leaders.budget.holding(part.rows_per_set), attempt(part):
            _prune(loose, _ranked(part, part.allowed), part.max_size)
    with attempt(objective):
        top = Solution(objective.rank(leaders.scores(examples)), objective.max_size)
        objective.gaps(top.sets.unsqueeze(1))
    return _ranked(objective, leaders.sets[examples])


def _smallest_known(objective: Objective) -> Solution:
    """The smallest set that passed. Failing that, all features keep the prediction unseen."""
    leaders, examples = _leaders(objective), objective.goal.examples
    passed = objective.within(leaders.gaps[examples].unsqueeze(1))
    return _ranked(objective, leaders.sets[examples].where(passed, objective.allowed))


def _shrink(objective: Objective, found: Solution) -> None:
    if objective.game.features.smooth:  # which pruning would fray
        bisect(objective, found.ranks, found.size // 2, found.size)
    else:
        _prune(objective, found, torch.ones_like(found.size))


def _prune(objective: Objective, found: Solution, enough: Tensor) -> None:
    """Try sets without ever shorter runs of their features, weakest first, down to a size."""
    kept = found.sets.gather(1, found.ranks.argsort(1))  # in the order of the ranking
    run, end = (found.size + 1) // 2, found.size
    while (open_ := (run > 0) & (kept.sum(1) > enough)).any():
        place = kept.cumsum(1)
        fewer = (kept & ((place <= (end - run).unsqueeze(1)) | (place > end.unsqueeze(1))))[open_]
        passes = objective[open_].passes(fewer.gather(1, found.ranks[open_]).unsqueeze(1))
        kept[open_] = fewer.where(passes, kept[open_])
        through = end <= run
        end, run = kept.sum(1).where(through, end - run), run.where(~through, _halved(run))


def _halved(run: Tensor) -> Tensor:
    return (run + 1) // 2 * (run > 1)


def _ranked(objective: Objective, sets: Tensor) -> Solution:
    return Solution.from_sets(objective, sets, _leaders(objective).scores(objective.goal.examples))


def _leaders(objective: Objective) -> Leaders:
    assert objective.leaders is not None
    return objective.leaders
