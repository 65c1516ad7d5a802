"""The solver for long texts: hard sets only, a few features swapped at a time."""

from dataclasses import dataclass

import torch

from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Advance, Solution, Solver, best_of, empty_solution, silently
from captum_suffnec.solvers.cutting import cut_ranking
from captum_suffnec.solvers.discrete.effects import Effects
from captum_suffnec.solvers.discrete.swap_search import LeastGap, Smallest
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.gradient.probe import group_places, probe_gradients
from captum_suffnec.validation import check_count

MOST_FEATURES = 4096
# Over the examples of a group: what a CPU's cache holds, and what keeps a GPU busy.
_FEATURES_ON_CPU, _FEATURES_ON_GPU = 2**11, 2**14


@dataclass(frozen=True, kw_only=True)
class Swap(Solver):
    """Local search among hard sets, led by a linear model of each side that it learns on the way.

    Gradients, if there are any, give that model's first estimates. Otherwise each feature is
    flipped in turn, twice.

    Args:
        rounds: Each tries four sets. A search for the smallest set may take half as many again.
        tuned: Search in bfloat16 and channels last, as for :class:`Gumbel`.

    Raises:
        ValueError: ``rounds`` is not a positive integer.

    Example:
        >>> UnifiedMask(model, layer=embedding).explain(ids, target=1, solver=Swap(rounds=100))
    """

    name = "swap"
    rounds: int = 40
    tuned: bool = True

    def __post_init__(self) -> None:
        check_count(self.rounds, "rounds")

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        """Find a set for each example.

        Args:
            objective: The examples' problem.
            advance: Moves the progress bar.

        Returns:
            A set for each example.

        Raises:
            ValueError: There are too many features for this search.
        """
        game, examples = objective.game, objective.goal.examples
        if game.features.count > MOST_FEATURES:
            raise ValueError(
                f"solver='swap' takes up to {MOST_FEATURES:,} features, and there are "
                f"{game.features.count:,}. Group them with feature_mask, or use solver='gumbel'."
            )
        probed = probe_gradients(game.plain, examples, self.tuned)
        paths = (one.path if one.informative else None for one in probed)
        solution = empty_solution(objective)
        for path, places in group_places(paths, examples).items():
            solution[places] = self._on_path(objective[places], path, advance)
        return solution

    def _on_path(self, objective: Objective, path: FastPath | None, advance: Advance) -> Solution:
        game, examples, solution = (
            objective.game,
            objective.goal.examples,
            empty_solution(objective),
        )
        places = torch.arange(len(examples), device=examples.device)
        together = _FEATURES_ON_CPU if examples.device.type == "cpu" else _FEATURES_ON_GPU
        for group in places.split(max(1, together // game.features.count)):
            solution[group] = self._run(Effects(objective[group], path), advance)
        if path is not None and objective.minimises_size:
            self._retry_large(objective, solution)
        return solution

    def _retry_large(self, objective: Objective, found: Solution) -> None:
        """Where evidence is spread over most features, a few swaps a round may not reach it."""
        large = 2 * found.size > objective.max_size
        if large.any():
            soft = Gumbel(tuned=self.tuned).solve(objective[large], silently)
            found[large] = best_of(objective[large], found[large], soft)

    def _run(self, effects: Effects, advance: Advance) -> Solution:
        objective = effects.objective
        rounds = self.rounds * 3 // 2 if objective.minimises_size else self.rounds
        search = (Smallest if objective.minimises_size else LeastGap)(effects)
        for _ in range(rounds):
            if search.going.any():
                search.play(1 / rounds)
            advance(len(objective) / rounds)
        found = search.result()
        if objective.start is None:
            return found
        return best_of(objective, found, cut_ranking(objective, objective.start))
