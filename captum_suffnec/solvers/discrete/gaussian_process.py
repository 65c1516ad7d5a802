"""A Gaussian process that guesses which untried sets deserve a model pass."""

from dataclasses import dataclass

import torch
from torch import Tensor

_DECAY, _NUGGET = 0.15, 0.01  # correlation lost per differing feature; unexplained variance
_OUTCOMES = 16


@dataclass(frozen=True)
class Guide:
    """Models each side's prediction, not its gap: the best set may lie between two misses.

    Attributes:
        weights: Of the sides, in the unified gap.
        goals: The sides' goal probabilities, to model log-odds; None for other outputs.
    """

    weights: list[float]
    goals: list[float] | None

    def promise(self, known: Tensor, residuals: Tensor, untried: Tensor, best: float) -> Tensor:
        """The expected gain over gap ``best`` for each bool row of ``untried``."""
        weights = residuals.new_tensor(self.weights)
        goals = None if self.goals is None else residuals.new_tensor(self.goals)
        values = residuals if goals is None else (residuals + goals).logit(1e-6)
        mean, spread = _posterior(known.to(values), values, untried.to(values))
        outcomes = mean.unsqueeze(1) + spread.unsqueeze(1) * _quantiles(len(weights)).to(mean)
        gaps = (outcomes if goals is None else outcomes.sigmoid() - goals).abs() @ weights
        softness = max(0.1 * best, 0.02 * float((residuals.abs() @ weights).mean()))
        return torch.nn.functional.softplus((best - gaps) / softness).mean(1)


def _posterior(known: Tensor, values: Tensor, untried: Tensor) -> tuple[Tensor, Tensor]:
    """``(untried, sides)`` means and standard deviations."""
    covariance = _kernel(known, known)
    covariance.diagonal().add_(_NUGGET)
    factor = torch.linalg.cholesky(covariance)
    centre = values.mean(0)
    whitened = torch.linalg.solve_triangular(factor, values - centre, upper=False)
    cross = torch.linalg.solve_triangular(factor, _kernel(known, untried), upper=False)
    unexplained = (1 - cross.square().sum(0)).clamp_min(0)
    return centre + cross.T @ whitened, unexplained.outer(whitened.square().mean(0)).sqrt()


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    differing = torch.addmm(a.sum(1, keepdim=True) + b.sum(1), a, b.T, alpha=-2)
    return differing.mul_(-_DECAY).exp_()


def _quantiles(n_sides: int) -> Tensor:
    """Normal quantiles, paired as a lattice so that the sides vary independently."""
    order = torch.arange(_OUTCOMES).outer(torch.tensor([1, 7][:n_sides])) % _OUTCOMES
    return torch.special.ndtri((order + 0.5) / _OUTCOMES)
