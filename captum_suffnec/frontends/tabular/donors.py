"""The background rows that fill removed columns."""

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.references import Marginal

_GOLDEN = (5**0.5 - 1) / 2


class Donors(Marginal):
    """Rows in the order of :func:`stratified`. Every stage draws from the front."""

    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor:
        return self.rows[:n_samples]


def stratified(scores: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Choose up to ``count`` rows, in an order whose every prefix spans the model's outputs evenly.

    A few donors then hold each class in its true share, which a random few seldom do.
    """
    scores, count = scores.reshape(len(scores), -1), min(count, len(scores))
    ranked = np.lexsort([random.random(len(scores)), scores.max(1), scores.argmax(1)])
    steps = np.arange(count)
    chosen = ranked[((steps + random.random()) * (len(ranked) / count)).astype(int)]
    return chosen[np.argsort((steps * _GOLDEN + random.random()) % 1)]
