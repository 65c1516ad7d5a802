"""From a network's scores to sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from captum_suffnec.amortized.layout import Condition, Layout
from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import DEFAULT_SIZE, Objective
from captum_suffnec.core.ranking import rank_features
from captum_suffnec.core.selection import feature_scores
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.starts import better_of, cut_ranking

_VALUES_PER_PASS = 2**18


def network_scores(
    network: nn.Module, game: Game, examples: Tensor, condition: Condition
) -> Tensor:
    """``(E, features)`` scores, differentiable in the network."""
    inputs = tuple(x[examples] for x in game.inputs)
    output = network(inputs if len(inputs) > 1 else inputs[0], condition)
    return feature_scores(game, output, False, "network's output", examples)


@dataclass(frozen=True, eq=False)
class Proposal(Solver):
    """One pass of a fitted network, which another solver may then refine."""

    name = "amortized"
    network: nn.Module
    layout: Layout
    then: Solver | None = None

    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        return [self._solve(game, objective, examples, advance) for objective in objectives]

    def _solve(
        self, game: Game, objective: Objective, examples: Tensor, advance: Advance
    ) -> Solution:
        propose, most = partial(self._propose, game, objective, examples), objective.size[examples]
        if objective.tolerance is None:
            found = propose(most)
        else:  # the first answer tells which size to ask for
            first = propose((most * DEFAULT_SIZE).ceil())
            found = better_of(game, objective, first, propose(first.size), examples)
        if self.then is None:
            return found
        start = Solution.blank(len(game.everyone), game)
        start.put(examples, found)
        return self.then.solve(game, [replace(objective, start=start.ranks)], examples, advance)[0]

    def _propose(
        self, game: Game, objective: Objective, examples: Tensor, size: Tensor
    ) -> Solution:
        def score(places: Tensor) -> Tensor:
            condition = self.layout.condition(game, examples[places], size[places])
            return network_scores(self.network, game, examples[places], condition).float()

        fitting = max(1, _VALUES_PER_PASS // sum(x[0].numel() for x in game.inputs))
        step = game.rows_per_pass if examples.is_cuda else min(fitting, game.rows_per_pass)
        scores = torch.cat([score(part) for part in game.everyone[: len(examples)].split(step)])
        ranks = rank_features(scores, objective.allowed[examples], game.generator("ties"))
        return cut_ranking(game, objective, ranks, examples)
