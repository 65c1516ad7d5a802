"""The default for unordered features and series: other searches go on from the first one's set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Advance, Solution, Solver, pick, silently
from captum_suffnec.solvers.discrete.beam import Beam
from captum_suffnec.solvers.discrete.beam_search import ADDED
from captum_suffnec.solvers.discrete.elimination import Pieces
from captum_suffnec.solvers.discrete.swap import MOST_FEATURES, Swap

# Shares of rho(f(x), f_empty): a gap that no other set can clearly beat, and a gain that counts.
_GOOD_ENOUGH, _GAIN = 0.03, 0.005
_TOUCH_UP, _TRIAL, _SWAP = Swap(rounds=3), Swap(rounds=10), Swap()
_BEAM = Beam(guided=False)


@dataclass(frozen=True)
class Cascade(Solver):
    """``first``, whose name it takes, and then beam and swap search from the best set so far.

    A soft mask ranks features well, but seldom lands a set on its goal: a few too many overshoot.
    A series' set only loses the pieces that it does not need, since single swaps would fray it.
    """

    first: Solver
    affordable: int  # the sets that a beam may try for one example

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.first.name

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        return self.solve_many([objective], advance)[0]

    def solve_many(self, objectives: Sequence[Objective], advance: Advance) -> list[Solution]:
        return list(map(self._go_on, objectives, self.first.solve_many(objectives, advance)))

    def _go_on(self, objective: Objective, found: Solution) -> Solution:
        if objective.game.features.is_series:
            return _without_idle_pieces(objective, found)
        gaps = objective.gaps(found.sets.unsqueeze(1))[:, 0]

        def follow(solver: Solver, suited: Tensor) -> Tensor:
            """Return where the solver lowered the gap."""
            at, before = suited & ~_is_settled(objective, found, gaps), gaps.clone()
            if at.any():
                found[at], gaps[at] = _try(solver, objective[at], found[at], gaps[at])
            return before - gaps > _GAIN * objective.goal.scale[:, 0]

        by_beam = self._affords_beam(objective, found.size) & (not isinstance(self.first, Beam))
        by_swap = torch.full_like(by_beam, objective.allowed.shape[1] <= MOST_FEATURES)
        if objective.minimises_size:  # after a beam has pruned, swaps seldom spare a feature
            follow(_BEAM, by_beam)
            follow(_SWAP, by_swap & ~by_beam)
            return found
        follow(_TOUCH_UP, by_swap)  # a few swaps often spare all the rest
        follow(_BEAM, by_beam)
        follow(_SWAP, follow(_TRIAL, by_swap))
        follow(_Smallest(self.first), ~by_swap & ~by_beam)
        return found

    def _affords_beam(self, objective: Objective, size: Tensor) -> Tensor:
        """A beam tries every feature at each doubling of its size, and a few in between."""
        n = objective.allowed.sum(1)
        size = size if objective.minimises_size else objective.max_size
        sets = n * (size.clamp_min(1).log2() + 2) + ADDED * size
        return (sets <= self.affordable) & (n <= _BEAM.max_features)


@dataclass(frozen=True)
class _Smallest(Solver):
    """Looks for the smallest good set, which a budget far too large may hide."""

    solver: Solver

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        tolerance = _GOOD_ENOUGH * objective.goal.scale[:, 0]
        smallest = replace(objective, minimises_size=True, tolerance=tolerance, start=None)
        return self.solver.solve(smallest, advance)


def _without_idle_pieces(objective: Objective, found: Solution) -> Solution:
    """A soft mask may leave pieces on other channels, at the time of the evidence."""
    if not objective.minimises_size:
        return found
    lean = Pieces().solve(replace(objective, allowed=found.sets, start=None), silently)
    return Solution.from_sets(objective, lean.sets, -found.ranks.float())


def _is_settled(objective: Objective, found: Solution, gaps: Tensor) -> Tensor:
    if objective.minimises_size:
        return (found.size <= 1) & objective.within(gaps.unsqueeze(1))[:, 0]
    return gaps <= _GOOD_ENOUGH * objective.goal.scale[:, 0]


def _try(
    solver: Solver, objective: Objective, old: Solution, gaps: Tensor
) -> tuple[Solution, Tensor]:
    """The better of the old sets and those that the solver finds from them, and their gaps."""
    new = solver.solve(replace(objective, start=old.ranks), silently)
    both = torch.cat([gaps.unsqueeze(1), objective.gaps(new.sets.unsqueeze(1))], 1)
    better = objective.best(torch.stack([old.sets, new.sets], 1), both)
    # The old ranking knows more about the features outside the set.
    new = Solution.from_sets(objective, new.sets, -old.ranks.float())
    return pick([old, new], better), both.gather(1, better.unsqueeze(1))[:, 0]
