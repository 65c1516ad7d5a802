"""The solver that needs no gradients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective, side_goals, weighted_sides
from captum_suffnec.core.ranking import rank_features
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.discrete.beam_search import Search
from captum_suffnec.solvers.discrete.cache import (
    Ledger,
    Steps,
    from_rows,
    is_signed,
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

    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        allowed = objectives[0].allowed[examples]
        n_features = int(allowed.sum(1).max())
        if n_features > self.max_features:
            raise ValueError(
                f"A search without gradients takes up to {self.max_features:,} features, and "
                f"there are {n_features:,}. Group them with feature_mask (superpixels, words, "
                "windows), or raise solvers.Beam(max_features=...)."
            )
        sides = weighted_sides(*(objective.alpha for objective in objectives))
        sets = torch.zeros(len(objectives), *allowed.shape, dtype=torch.bool)
        scores = torch.zeros(sets.shape, dtype=torch.float64)
        rounding = game.rounding().tolist()

        def steps(place: int, example: int, ledger: Ledger) -> Steps[None]:
            for turn, objective in enumerate(objectives):
                search = self._start(game, objective, example, ledger, sides, rounding[example])
                if objective.start is not None:
                    order = objective.start[example].argsort()[: objective.size[example]]
                    yield from search.try_prefixes(order.tolist())
                if objective.tolerance is None:
                    chosen = yield from search.least_gap(int(objective.size[example]))
                else:
                    chosen = yield from search.smallest(float(objective.tolerance[example]))
                sets[turn, place] = to_rows([chosen], allowed.shape[1])[0]
                singles = [-search.gap.get(feature, 0.0) for feature in search.features]
                scores[turn, place, allowed[place].cpu()] = scores.new_tensor(singles)

        queue = list(enumerate(examples.tolist()))
        step = max(1, _FEATURES_TOGETHER // n_features)
        for start in range(0, len(queue), step):
            group = [(place, example, Ledger()) for place, example in queue[start : start + step]]
            searches = [(one, ledger, steps(place, one, ledger)) for place, one, ledger in group]
            run_together(game, searches, sides, advance)
        return [
            Solution.from_sets(game, chosen.to(allowed.device), score.to(game.scale), allowed)
            for chosen, score in zip(sets, scores, strict=True)
        ]

    def among(
        self, game: Game, objective: Objective, shortlist: Tensor, start: Solution, examples: Tensor
    ) -> Solution:
        """Search ``(E, features)`` shortlists from a solution, whose ranking the rest keeps."""
        allowed, ranks = (
            objective.allowed.clone(),
            torch.zeros_like(objective.allowed, dtype=torch.long),
        )
        allowed[examples] &= shortlist
        ranks[examples] = rank_features(
            -start.ranks.float(), allowed[examples], game.generator("ties")
        )
        size = objective.size.minimum(allowed.sum(1))
        narrowed = replace(objective, allowed=allowed, size=size, start=ranks)
        (found,) = self.solve(game, [narrowed], examples, lambda _work: None)
        return Solution.from_sets(
            game, found.sets, -start.ranks.float(), objective.allowed[examples]
        )

    def _start(
        self,
        game: Game,
        objective: Objective,
        example: int,
        ledger: Ledger,
        sides: tuple[int, ...],
        rounding: float,
    ) -> Search:
        weights = [(objective.alpha, 1 - objective.alpha)[side] for side in sides]
        own = game.everyone[example : example + 1]
        goals = None
        if game.is_probability and is_signed(game):
            goals = side_goals(game, own, sides).flatten().tolist()
        guide = Guide(weights, goals) if self.guided else None
        (allowed,) = from_rows(objective.allowed[own])
        scale = float(game.scale[example])
        return Search(ledger, allowed, weights, scale, rounding, self.width, guide)
