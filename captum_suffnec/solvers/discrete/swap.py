"""The solver for long texts: hard sets only, a few features swapped at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.discrete.effects import Effects
from captum_suffnec.solvers.discrete.swap_search import LeastGap, Smallest
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.gradient.probe import probe_gradients
from captum_suffnec.solvers.gradient.relaxed import Task
from captum_suffnec.solvers.starts import better_of, cut_ranking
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

    Example:
        >>> UnifiedMask(model, layer=embedding).explain(ids, target=1, solver=Swap(rounds=100))
    """

    name = "swap"
    rounds: int = 40
    tuned: bool = True

    def __post_init__(self) -> None:
        check_count(self.rounds, "rounds")

    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        if game.features.count > MOST_FEATURES:
            raise ValueError(
                f"solver='swap' takes up to {MOST_FEATURES:,} features, and there are "
                f"{game.features.count:,}. Group them with feature_mask, or use solver='gumbel'."
            )
        gradients = probe_gradients(game.plain, examples[:1], self.tuned)
        path = gradients.path if gradients.informative else None
        solutions = [Solution.blank(len(examples), game) for _ in objectives]
        places = torch.arange(len(examples), device=examples.device)
        together = _FEATURES_ON_CPU if examples.device.type == "cpu" else _FEATURES_ON_GPU
        for objective, solution in zip(objectives, solutions, strict=True):
            for group in places.split(max(1, together // game.features.count)):
                effects = Effects(Task(game, objective, examples[group]), path)
                solution.put(group, self._run(effects, lambda n: advance(n / len(objectives))))
            if path is not None and objective.tolerance is not None:
                self._retry_large(Task(game, objective, examples), solution)
        return solutions

    def _retry_large(self, task: Task, found: Solution) -> None:
        """Where evidence is spread over most features, a few swaps a round may not reach it."""
        game, objective = task.game, task.objective
        large = 2 * found.size > objective.size[task.examples]
        if large.any():
            examples = task.examples[large]
            (soft,) = Gumbel(tuned=self.tuned).solve(game, [objective], examples, lambda _: None)
            found.put(large, better_of(game, objective, found.at(large), soft, examples))

    def _run(self, effects: Effects, advance: Advance) -> Solution:
        game, objective, examples = effects.task.game, effects.task.objective, effects.task.examples
        sized = objective.tolerance is None
        rounds = self.rounds if sized else self.rounds * 3 // 2
        search = (LeastGap if sized else Smallest)(effects, rounds)
        for turn in range(rounds):
            if search.going.any():
                search.play(turn)
            advance(len(examples) / rounds)
        found = search.result()
        if objective.start is None:
            return found
        start = cut_ranking(game, objective, objective.start[examples], examples)
        return better_of(game, objective, found, start, examples)
