"""Soft sets and their loss, shared by the per-example solvers and the amortized explainer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import (
    Objective,
    side_distances,
    side_goals,
    side_masks,
    side_starts,
    weigh,
)

BARRED = -1e4  # the logit of a feature that may not be chosen
_HUBER = 0.5


@dataclass(frozen=True)
class Task:
    """An objective on the examples that descend together."""

    game: Game
    objective: Objective
    examples: Tensor
    stream: str = "solver"  # of its random draws


class SoftGaps:
    """A task's predictions for soft sets, and how far they are from their goals.

    Attributes:
        log_odds: Whether predictions are log-odds, which keep their gradient where a
            probability has saturated.
    """

    def __init__(self, task: Task, log_odds: bool = True) -> None:
        game, examples, sides = task.game, task.examples, task.objective.sides
        self._game, self._examples, self._sides = game, examples, sides
        self._alpha = task.objective.alpha
        self.log_odds = log_odds and game.is_probability and game.distance.function is None
        self._goals = side_goals(game, examples, sides)
        self._scale = game.scale[examples].unsqueeze(1)
        self._outward = (self._goals - side_starts(game, examples, sides)) / self._scale[..., None]

    def predict(
        self, sets: Tensor, draws: Tensor, path: FastPath, game: Game | None = None
    ) -> Tensor:
        """Turn ``(E, mask draws, features)`` sets into ``(E, all draws, sides, K)``.

        ``game`` may remove features in another way than the task's own.
        """
        keep = side_masks(sets, self._sides)
        values = (game or self._game).relaxed(keep, self._examples, draws, path, self.log_odds)
        return values.unflatten(1, (-1, len(self._sides))).transpose(2, 3).flatten(1, 2)

    def means(self, predictions: Tensor) -> Tensor:
        """``(E, sides, K)`` restricted predictions, on the scale that gaps are measured on."""
        return (predictions.sigmoid() if self.log_odds else predictions).mean(1)

    def gap(self, predictions: Tensor) -> Tensor:
        """``(E,)`` unified gaps."""
        return weigh(self._side_gaps(predictions), self._alpha)

    def loss(self, predictions: Tensor, overshoot: Tensor | float = 0.0) -> Tensor:
        """``(E,)`` smooth stand-ins for the gap. ``overshoot`` moves a goal's log-odds outward."""
        if self.log_odds:
            log_p, log_q = (_log_mean_sigmoid(sign * predictions) for sign in (1, -1))
            aim = (self._goals.logit(1e-7) + overshoot * self._outward).sigmoid()
            return weigh(-(aim * log_p + (1 - aim) * log_q).sum(-1), self._alpha)
        relative = self._side_gaps(predictions) / self._scale
        losses = torch.nn.functional.huber_loss(relative, 0 * relative.detach(), "none", _HUBER)
        return weigh(losses, self._alpha)

    def _side_gaps(self, predictions: Tensor) -> Tensor:
        return side_distances(self._game, self.means(predictions), self._goals, self._sides)


class CutAtArea(torch.autograd.Function):
    """sigmoid(logits - cut), where the cut has ``area`` logits above it; rounded if ``hard``."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, area: Tensor, hard: Tensor | float) -> Tensor:
        # numpy's vectorised sort is many times faster than torch's on a CPU.
        on_cpu = logits.device.type == "cpu"
        ordered = torch.from_numpy(np.sort(logits.detach().numpy())) if on_cpu else logits.sort()[0]
        below = logits.shape[1] - area.round().long()
        sides = torch.cat([below - 1, below], 1).clamp(0, logits.shape[1] - 1)
        soft = (logits - ordered.gather(1, sides).mean(1, keepdim=True)).sigmoid_()
        ctx.save_for_backward(soft)
        rounded = soft.round()
        return torch.lerp(soft, rounded, hard, out=rounded)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # The cut moves to hold the area, so features compete: only above-average ones rise.
        (soft,) = ctx.saved_tensors
        slope = (1 - soft).mul_(soft)
        pull = gradient * slope
        mean = pull.sum(1, keepdim=True) / slope.sum(1, keepdim=True).clamp_min(1e-30)
        return torch.sub(gradient, mean, out=pull).mul_(slope), None, None


def _log_mean_sigmoid(log_odds: Tensor) -> Tensor:
    """Average probabilities over the draws of dimension 1, in log space."""
    logs = torch.nn.functional.logsigmoid(log_odds)
    return logs[:, 0] if logs.shape[1] == 1 else logs.logsumexp(1) - math.log(logs.shape[1])
