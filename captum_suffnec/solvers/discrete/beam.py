"""The solver that needs no gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import weighted_sides
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.discrete.beam_search import Search
from captum_suffnec.solvers.discrete.cache import (
    Ledger,
    Steps,
    from_rows,
    run_together,
    to_rows,
)
from captum_suffnec.solvers.discrete.gaussian_process import Guide
from captum_suffnec.validation import check_count

# Examples search together in groups of about this many features, which bounds their caches.
_FEATURES_TOGETHER = 4096


@dataclass(frozen=True, kw_only=True)
class Beam(Solver):
    """Beam search with pruning, swaps and a cache; it only calls the model forward.

    Args:
        width: The sets kept at each size.
        guided: Choose swaps by a surrogate fitted to the sets seen so far, within a budget
            of about ``3.5 * features * min(size, 6)`` sets. This spares passes of a slow model;
            without it, swaps go on until none helps.
        max_features: More features than this are refused.

    Example:
        >>> NecessaryMask(predict).explain(x, solver=Beam(width=16, guided=False))
    """

    name = "beam"
    width: int = 1
    guided: bool = True
    max_features: int = 2048

    def __post_init__(self) -> None:
        check_count(self.width, "width")
        check_count(self.max_features, "max_features")

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        return self.solve_many([objective], advance)[0]

    def solve_many(self, objectives: Sequence[Objective], advance: Advance) -> list[Solution]:
        game, allowed, examples = (
            objectives[0].game,
            objectives[0].allowed,
            objectives[0].goal.examples,
        )
        n_features = int(allowed.sum(1).max())
        if n_features > self.max_features:
            raise ValueError(
                f"A search without gradients takes up to {self.max_features:,} features, and "
                f"there are {n_features:,}. Group them with feature_mask (superpixels, words, "
                "windows), or raise solvers.Beam(max_features=...)."
            )
        sides = weighted_sides(*(objective.goal.alpha for objective in objectives))
        sets = torch.zeros(len(objectives), *allowed.shape, dtype=torch.bool)
        scores = torch.zeros(sets.shape, dtype=torch.float64)

        def steps(place: int, ledger: Ledger) -> Steps[None]:
            for turn, objective in enumerate(objectives):
                search = self._start(objective[place : place + 1], ledger, sides)
                if objective.start is not None:
                    order = objective.start[place].argsort()[: objective.max_size[place]]
                    yield from search.try_prefixes(order.tolist())
                if not objective.minimises_size:
                    chosen = yield from search.least_gap(int(objective.max_size[place]))
                else:
                    chosen = yield from search.smallest(float(objective.tolerance[place]))
                sets[turn, place] = to_rows([chosen], allowed.shape[1])[0]
                singles = [-search.gap.get(feature, 0.0) for feature in search.features]
                scores[turn, place, allowed[place].cpu()] = scores.new_tensor(singles)

        queue = list(enumerate(examples.tolist()))
        step = max(1, _FEATURES_TOGETHER // n_features)
        for start in range(0, len(queue), step):
            group = [(place, example, Ledger()) for place, example in queue[start : start + step]]
            searches = [(one, ledger, steps(place, ledger)) for place, one, ledger in group]
            run_together(game, searches, sides, advance)
        return [
            Solution.from_sets(objective, chosen.to(allowed.device), score.to(game.scale))
            for objective, chosen, score in zip(objectives, sets, scores, strict=True)
        ]

    def _start(self, objective: Objective, ledger: Ledger, sides: tuple[int, ...]) -> Search:
        goal, goals = objective.goal, None
        weights = [(goal.alpha, 1 - goal.alpha)[side] for side in sides]
        if goal.in_log_odds and goal.is_signed:
            goals = goal.of_full_set(sides).flatten().tolist()
        guide = Guide(weights, goals) if self.guided else None
        (allowed,) = from_rows(objective.allowed)
        scale, rounding = float(goal.scale), float(objective.rounding)
        return Search(ledger, allowed, weights, scale, rounding, self.width, guide)
