"""The default search: take the features of highest gain, and search on only where they fail."""

from dataclasses import replace

import torch
from torch import Tensor

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import prefixes
from captum_suffnec.fans.gains import estimate_gains
from captum_suffnec.fans.grading import grade
from captum_suffnec.fans.score_game import scores_of
from captum_suffnec.fans.shortlist import shortlist
from captum_suffnec.solvers import Beam, Exhaustive, Gumbel
from captum_suffnec.solvers.auto import choose_solvers
from captum_suffnec.solvers.base import Advance, Solution, Solver, empty_solution, silently
from captum_suffnec.solvers.gradient.probe import group_places
from captum_suffnec.solvers.interrupting import attempt
from captum_suffnec.solvers.pipeline import run_solvers

# The stand-in has no exact value to land on, so it needs fewer steps than a mask.
GUMBEL = Gumbel(steps=50)
# Gaps, which are shortfalls from a PNS of 1.
_NEGLIGIBLE = 3e-4  # no more than the margin's part in them, which only breaks ties
_POOR_FOR_BEAM = 0.2
_POOR_FOR_DESCENT = 0.5  # a last resort, since its set jumps when the input changes a little
_IDLE = 1e-5  # of the largest gain
_LADDER = (1.0, 0.8, 0.62, 0.46, 0.32, 0.2, 0.12)  # the smaller sizes to try, relative
# Shares of the two sides' changes: one that needs no improving, and a gain that counts in full.
_AMPLE, _CLEAR_GAIN = 0.75, 0.12
_FEATURES_TOGETHER = 2**17


def find_graded_sets(
    objective: Objective, examples: Tensor, solver: Solver | None
) -> tuple[Solution, dict[int, Solver], Tensor]:
    """Search these examples, and return the sets, their solvers and ``(B, F)`` attributions."""
    automatic = ByGains(objective)
    (solution,), solvers = run_solvers([objective], examples, solver or automatic)
    solvers, gains = solvers | automatic.handed_on, automatic.gains
    missing = examples[~gains[examples].any(1) & (solution.size[examples] > 0)]
    kinds = (isinstance(solvers[one], Beam | Exhaustive) for one in missing.tolist())
    for forward_only, places in group_places(kinds, missing).items():
        with attempt(part := objective[missing[places]]):
            gains[missing[places]] = estimate_gains(part, not forward_only)
    values = grade(gains, solution, objective.game.features.smooth)
    return Solution.from_sets(objective, solution.sets, values), solvers, values


class ByGains(Solver):
    """Runs ``solver="auto"``, for parts of the batch whose objective it is given.

    Attributes:
        gains: ``(B, F)``; 0 for the examples that needed none.
        handed_on: The solver of each example whose set does not come from the gains.
    """

    name = "gains"

    def __init__(self, whole: Objective) -> None:
        self._whole = whole
        self.gains = torch.zeros_like(whole.allowed, dtype=torch.float32)
        self.handed_on: dict[int, Solver] = {}

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        examples, solution = objective.goal.examples, empty_solution(objective)
        whole = replace(self._whole, leaders=objective.leaders)
        for solver, group in choose_solvers(whole, examples, GUMBEL):
            places = torch.searchsorted(examples, group)
            if _goes_first(solver, objective[places]):
                solution[places] = solver.solve(objective[places], advance)
                self.handed_on |= dict.fromkeys(group.tolist(), solver)
                continue
            for some in places.split(max(1, _FEATURES_TOGETHER // objective.allowed.shape[1])):
                solution[some] = self._from_gains(objective[some], solver)
                advance(len(some))
        return solution

    def _from_gains(self, objective: Objective, solver: Solver) -> Solution:
        examples = objective.goal.examples
        self.gains[examples] = gains = estimate_gains(objective, use_gradients=True)
        best, gaps = _cut(objective, gains)

        def offer(at: Tensor, found: Solution, finder: Solver) -> None:
            """Take these sets where their PNS is higher."""
            own = objective[at].gaps(found.sets.unsqueeze(1))[:, 0]
            better = own < gaps[at] - _NEGLIGIBLE
            best[at[better]], gaps[at[better]] = found[better], own[better]
            self.handed_on |= dict.fromkeys(examples[at[better]].tolist(), finder)

        poor = gaps > _POOR_FOR_DESCENT
        if not isinstance(solver, Gumbel) and len(at := (gaps > _NEGLIGIBLE).nonzero()[:, 0]):
            finalists, blind = shortlist(objective[at], best.sets[at])
            for sets in finalists.unbind(1):
                if (going := (gaps[at] > _NEGLIGIBLE) & sets.any(1)).any():
                    offer(at[going], Solution.from_sets(objective[at[going]], sets[going]), Beam())
            poor = gaps > _POOR_FOR_BEAM
            if scores_of(objective).frugal:  # the whole pool is then only for a flat model
                poor[at] &= blind
        if poor.any():
            offer(poor.nonzero()[:, 0], solver.solve(objective[poor], silently), solver)
        return best


def _goes_first(solver: Solver, objective: Objective) -> bool:
    """Whether the gains have nothing to spare this solver."""
    if isinstance(solver, Beam):  # it refuses so many features
        return int(objective.allowed.sum(1).max()) > solver.max_features
    if isinstance(solver, Exhaustive):  # it finds the very best set, and its rows are cheap
        return not scores_of(objective).frugal
    return not isinstance(solver, Gumbel)


def _cut(objective: Objective, gains: Tensor) -> tuple[Solution, Tensor]:
    """The features of highest gain, and the ``(E,)`` gaps of those sets."""
    ranks, scores = objective.rank(gains), scores_of(objective)
    objective.offer(ranks)
    useful = (gains > _IDLE * gains.amax(1, keepdim=True).relu()) & objective.allowed
    draft = Solution(ranks, objective.max_size.minimum(useful.sum(1)))
    share = scores.shares(scores.few, draft.sets.unsqueeze(1), objective.goal.examples)[:, 0]
    if (doubted := (share < _AMPLE) & (draft.size > 1)).any():
        shrunk = _shrunk(objective[doubted], draft[doubted], share[doubted])
        draft.size[doubted], share[doubted] = shrunk
    # A set that moves the output less than the rest does is spared the pool.
    gaps, hopeful = torch.full_like(share, torch.inf), (share > 0.5) & (draft.size > 0)
    if hopeful.any():
        gaps[hopeful] = objective[hopeful].gaps(draft.sets[hopeful].unsqueeze(1))[:, 0]
    return draft, gaps


def _shrunk(objective: Objective, draft: Solution, share: Tensor) -> tuple[Tensor, Tensor]:
    """New sizes for sets that may overshoot, and the best share of the change at any size.

    A set shrinks by degrees as smaller ones do better, so that its size is steady too.
    """
    scores = scores_of(objective)
    sizes = (draft.size.unsqueeze(1) * share.new_tensor(_LADDER)).ceil().long()
    others = scores.shares(scores.few, prefixes(draft.ranks, sizes[:, 1:]), objective.goal.examples)
    shares = torch.cat([share.unsqueeze(1), others], 1).clamp_max(_AMPLE)
    of_larger, of_smaller = shares.cummax(1).values, shares.flip(1).cummax(1).values.flip(1)
    taken = ((of_smaller[:, 1:] - of_larger[:, :-1]) / _CLEAR_GAIN).clamp(0, 1)
    return (draft.size + (taken * sizes.diff()).sum(1)).round().long(), of_smaller[:, 0]
