"""The relaxation of Bharti et al.: Bernoulli masks under L1 and total-variation penalties."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.features import Grid
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.cutting import settle
from captum_suffnec.solvers.gradient.descent import Adam, LogisticNoise, Relaxation
from captum_suffnec.solvers.gradient.relaxed import normal_quantiles, normal_scores
from captum_suffnec.validation import check_count, check_weight


@dataclass(frozen=True, kw_only=True)
class Penalties:
    """The paper's L1 and total-variation form, on Bernoulli masks.

    Args:
        draws: K, the Bernoulli masks that one step averages.
        l1: The weight of the mean keep probability.
        tv: The weight of the mean total variation along ``smooth_dims``.
        temperature: Of the straight-through Gumbel-Softmax.

    Raises:
        ValueError: A weight is negative, or ``draws`` or ``temperature`` is not positive.
    """

    draws: int = 10
    l1: float = 3.0
    tv: float = 20.0
    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_count(self.draws, "draws")
        check_weight(self.l1, "l1")
        check_weight(self.tv, "tv")
        check_weight(self.temperature, "temperature", may_be_zero=False)


def bernoulli_sets(logits: Tensor, noise: Tensor, allowed: Tensor, form: Penalties) -> Tensor:
    """``(E, draws, features)`` hard sets that have the gradient of their Gumbel-Softmax."""
    noisy = logits.unsqueeze(1) + noise
    soft = (noisy / form.temperature).sigmoid()
    return (soft + ((noisy > 0).to(soft) - soft).detach()) * allowed.unsqueeze(1)


def penalty(probabilities: Tensor, grids: list[Grid], allowed: Tensor, form: Penalties) -> Tensor:
    """``(E,)`` penalties of keep probabilities, as means over the allowed features."""
    variation = sum(
        grid.view(probabilities).diff(dim=axis + 1).abs().flatten(1).sum(1)
        for grid in grids
        for axis in grid.smooth_axes
    )
    return (form.l1 * probabilities.sum(1) + form.tv * variation) / allowed.sum(1)


class PenalizedMask(Relaxation):
    """One keep probability per feature."""

    def __init__(
        self,
        objective: Objective,
        steps: int,
        learning_rate: float,
        form: Penalties,
        start: Solution | None,
    ) -> None:
        super().__init__(objective, steps)
        self._learning_rate, self._form = learning_rate, form
        count = self.game.features.count
        # By inverse transform, whose draws do not change with the number of features.
        uniform = torch.rand(count, generator=self.game.generator("ties"), dtype=torch.float32)
        normal = normal_quantiles(uniform).to(self.allowed.device)
        normal = normal if start is None else normal_scores(start.ranks, self.allowed)
        self.parameters = (0.5 + normal / 6).clamp(0, 1) * self.allowed
        self._adam = Adam(self.parameters, (0.9, 0.99), epsilon=1e-8)
        shape = (steps, form.draws, count)
        self._noise = LogisticNoise(shape, self.game.generator("solver"), self.parameters)

    def sample(self, parameters: Tensor) -> Tensor:
        # Squeezing, unlike clamping, leaves a gradient at probabilities 0 and 1.
        logits = (parameters * (1 - 2e-4) + 1e-4).logit()
        return bernoulli_sets(logits, self._noise.at(self.clock), self.allowed, self._form)

    def loss(self, parameters: Tensor, predictions: Tensor) -> Tensor:
        grids = self.game.features.grids
        gaps = self.goal.gaps(self.goal.mean(predictions))[:, 0]
        return gaps + penalty(parameters, grids, self.allowed, self._form)

    def update(self, gradient: Tensor, predictions: Tensor) -> None:
        self._adam.step(gradient, self._learning_rate, self.clock)
        self.parameters.clamp_(0, 1).mul_(self.allowed)

    def finish(self, path: FastPath) -> Solution:
        size = self.parameters.sum(1).round().long()
        return settle(self.objective, [Solution(self.objective.rank(self.parameters), size)])
