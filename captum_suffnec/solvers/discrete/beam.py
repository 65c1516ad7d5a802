"""The solver that needs no gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import ladder, prefixes, scan
from captum_suffnec.solvers.base import Advance, Solution, Solver, empty_solution
from captum_suffnec.solvers.discrete.beam_race import race
from captum_suffnec.solvers.discrete.beam_search import Search
from captum_suffnec.solvers.discrete.cache import Caches, from_rows, to_rows
from captum_suffnec.solvers.racing import races_for_a_decision
from captum_suffnec.validation import check_count

# Examples search together in groups of about this many features, which bounds their caches.
_FEATURES_TOGETHER = 4096
_SEED_GROWTH = 0.1


@dataclass(frozen=True, kw_only=True)
class Beam(Solver):
    """Beam search with pruning, swaps and a cache; it only calls the model forward.

    For the smallest set that settles a decision under a sampled reference, it grows and prunes,
    and gives more draws only to the sets that lead or may pass.

    Args:
        width: The sets kept at each size.
        guided: Choose swaps by a surrogate fitted to the sets seen so far, within a budget
            of about ``3.5 * features * min(size, 6)`` sets. This spares passes of a slow model;
            without it, swaps go on until none helps.
        max_features: More features than this are refused.

    Raises:
        ValueError: ``width`` or ``max_features`` is not a positive integer.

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
        """Solve problems that differ only in alpha, with one cache of the model's passes.

        Args:
            objectives: The problems.
            advance: Moves the progress bar.

        Returns:
            A solution for each objective.

        Raises:
            ValueError: An example has more than ``max_features`` features.
        """
        first = objectives[0]
        n_features = int(first.allowed.sum(1).max())
        if n_features > self.max_features:
            raise ValueError(
                f"A search without gradients takes up to {self.max_features:,} features, and "
                f"there are {n_features:,}. Group them with feature_mask (superpixels, words), "
                "give a series its layout, such as 'BTC', or raise solvers.Beam(max_features=...)."
            )
        solutions = list(map(empty_solution, objectives))
        step = max(1, _FEATURES_TOGETHER // n_features)
        for start in range(0, len(first), step):
            group = slice(start, start + step)
            parts = [objective[group] for objective in objectives]
            found = self._search(parts, lambda n: advance(n / len(objectives)))
            for solution, own in zip(solutions, found, strict=True):
                solution[group] = own
        return solutions

    def _search(self, parts: list[Objective], advance: Advance) -> Iterator[Solution]:
        if races := [one for one in parts if races_for_a_decision(one)]:
            yield from (race(one, _seeds(one), self.width, advance) for one in races)
            return
        caches = Caches(*parts)
        for part, own in zip(parts, caches.of, strict=True):
            searches = [Search(cache, self.width, self.guided) for cache in own]
            steps = dict(enumerate(map(Search.run, searches, _seeds(part))))
            chosen = caches.run(steps, advance)
            yield _ranked(part, searches, [chosen[place] for place in steps])


def _seeds(objective: Objective) -> list[list[int]]:
    """Each example's sets along its start."""
    ranks, most = objective.start, objective.max_size
    if ranks is None:
        return [[]] * len(objective)
    if objective.minimises_size:
        sizes = scan(objective, ranks, torch.zeros_like(most), most).unsqueeze(1)
    else:
        sizes = ladder(int(most.max()), _SEED_GROWTH).to(most).minimum(most.unsqueeze(1))
    return list(map(from_rows, prefixes(ranks, sizes)))


def _ranked(objective: Objective, searches: list[Search], chosen: list[int]) -> Solution:
    """Order each set, and the rest, by the gaps of single features."""
    alone = [-search.gaps[feature] for search in searches for feature in search.features]
    scores = objective.tolerance.new_zeros(objective.allowed.shape)
    scores[objective.allowed] = scores.new_tensor(alone)
    return Solution.from_sets(objective, to_rows(chosen, scores), scores)
