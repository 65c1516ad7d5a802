"""Standard errors of predictions under a sampled reference."""

import math

import torch
from torch import Tensor

from captum_suffnec.core.game import Game


def scale_stderr(game: Game) -> Tensor:
    """The standard error of rho(f(x), f_empty)."""
    if game.exact:
        return torch.zeros_like(game.scale)
    error = error_away_from(game.prediction, game.empty, game.empty_samples, game)
    return (game.distance(game.prediction, game.empty + error) - game.scale).abs()


def unseen_share(game: Game) -> float:
    """The share of all fills that the draws leave out."""
    return 1 - game.n_draws / game.population if game.population else 1.0


def error_away_from(goals: Tensor, means: Tensor, samples: Tensor, game: Game) -> Tensor:
    """One standard error of the mean of ``(..., draws, K)``, signed to widen the gap."""
    n = game.n_draws
    if any(reference.antithetic for reference in game.references) and n >= 4:
        n //= 2
        samples = samples[..., : 2 * n, :].unflatten(-2, (n, 2)).mean(-2)
    if n == 1:
        return torch.full_like(means, math.nan)
    return (samples.std(-2) * math.sqrt(unseen_share(game) / n)).copysign(means - goals)
