"""From a network's scores to sets."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from captum_suffnec.amortized.layout import Condition, Layout
from captum_suffnec.core.constraints import DEFAULT_SIZE
from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.selection import mean_scores
from captum_suffnec.solvers.base import Advance, Solution, Solver, best_of
from captum_suffnec.solvers.cutting import cut_ranking

_VALUES_PER_PASS = 2**18


def network_scores(
    network: nn.Module, game: Game, examples: Tensor, condition: Condition
) -> Tensor:
    """``(E, features)`` scores, differentiable in the network."""
    inputs = tuple(x[examples] for x in game.inputs)
    output = network(inputs if len(inputs) > 1 else inputs[0], condition)
    return mean_scores(game, output, "network's output", examples)


@dataclass(frozen=True, eq=False)
class Proposal(Solver):
    """One pass of a fitted network, which another solver may then refine."""

    name = "amortized"
    network: nn.Module
    layout: Layout
    then: Solver | None = None

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        if objective.minimises_size:  # the first answer tells which size to ask for
            first = self._propose(objective, (objective.max_size * DEFAULT_SIZE).ceil())
            found = best_of(objective, first, self._propose(objective, first.size))
        else:
            found = self._propose(objective, objective.max_size)
        if self.then is None:
            return found
        return self.then.solve(replace(objective, start=found.ranks), advance)

    def _propose(self, objective: Objective, size: Tensor) -> Solution:
        game, examples = objective.game, objective.goal.examples

        def score(places: Tensor) -> Tensor:
            condition = self.layout.condition(game, examples[places], size[places])
            return network_scores(self.network, game, examples[places], condition).float()

        fitting = max(1, _VALUES_PER_PASS // sum(x[0].numel() for x in game.inputs))
        step = game.rows_per_pass if examples.is_cuda else min(fitting, game.rows_per_pass)
        scores = torch.cat([score(part) for part in game.everyone[: len(examples)].split(step)])
        return cut_ranking(objective, objective.rank(scores))
