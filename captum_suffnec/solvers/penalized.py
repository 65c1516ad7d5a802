"""The relaxation of Bharti et al.: Bernoulli masks under L1 and total-variation penalties."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from captum_suffnec.core.objective import side_distances, weigh
from captum_suffnec.solvers.descent import Adam, Draft, LogisticNoise, Relaxation, Task

if TYPE_CHECKING:
    from captum_suffnec.solvers.gumbel import PenalizedGumbel


class PenalizedMask(Relaxation):
    """One keep probability per feature."""

    def __init__(self, task: Task, settings: "PenalizedGumbel") -> None:
        super().__init__(task, settings.steps)
        self._settings = settings
        count = self.game.features.count
        # By inverse transform, whose draws do not change with the number of features.
        uniform = torch.rand(count, generator=self.game.generator("ties"), dtype=torch.float32)
        start = (0.5 + torch.special.ndtri(uniform) / 6).clamp(0, 1)
        self.parameters = start.to(self.allowed.device) * self.allowed
        self._adam = Adam(self.parameters, (0.9, 0.99), epsilon=1e-8)
        shape = (settings.steps, settings.draws, count)
        self._noise = LogisticNoise(shape, self.game.generator("solver"), self.parameters)

    def sample(self, parameters: Tensor) -> Tensor:
        # Squeezing, unlike clamping, leaves a gradient at probabilities 0 and 1.
        logits = (parameters * (1 - 2e-4) + 1e-4).logit().unsqueeze(1) + self._noise.at(self.clock)
        soft = (logits / self._settings.temperature).sigmoid()
        return (soft + ((logits > 0).to(soft) - soft).detach()) * self.allowed.unsqueeze(1)

    def loss(self, parameters: Tensor, predictions: Tensor) -> Tensor:
        gaps = side_distances(self.game, predictions.mean(1), self.goals, self.objective.sides)
        variation = sum(
            grid.view(parameters).diff(dim=axis + 1).abs().flatten(1).sum(1)
            for grid in self.game.features.grids
            for axis in grid.smooth_axes
        )
        penalty = self._settings.l1 * parameters.sum(1) + self._settings.tv * variation
        return weigh(gaps, self.objective.alpha) + penalty / self.allowed.sum(1)

    def update(self, gradient: Tensor, predictions: Tensor) -> None:
        self._adam.step(gradient, self._settings.learning_rate, self.clock)
        self.parameters.clamp_(0, 1).mul_(self.allowed)

    def result(self) -> list[Draft]:
        return [Draft(self.parameters, self.parameters.sum(1).round().long())]
