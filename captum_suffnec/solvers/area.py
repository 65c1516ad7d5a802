"""The default relaxation: a mask with a hard area budget and no penalty weight."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.objective import side_distances, side_goals, weigh
from captum_suffnec.solvers.descent import Adam, LogisticNoise, Relaxation, Task
from captum_suffnec.solvers.prefixes import shortfall
from captum_suffnec.solvers.pyramid import Pyramid

# Pairs go from the first step to the last.
_SHARPNESS = (4.0, 13.0)
_NOISE = (0.3, 0.1)
_RATE = (1.0, 0.3)
_OVERSHOOT = (1.0, 0.0)  # log-odds beyond the goal, so that progress does not stall near it
_FIRST_SHARE = 0.5
_SHRINK_SPAN, _SHRINK_POWER = 0.4, 0.6
_AREA_STEP = (0.3, 0.03)  # log of the factor by which a set that meets its tolerance shrinks
_REGROW = 0.3
_SLACK = 1.0
_HUBER = 0.2
_AVERAGING = 0.25
_BETAS = (0.7, 0.99)
_BARRED = -1e4


class AreaMask(Relaxation):
    """Logits cut where they keep a set area, which shrinks as the mask sharpens."""

    def __init__(self, task: Task, steps: int, learning_rate: float) -> None:
        super().__init__(task, steps)
        game, examples = self.game, self.examples
        self.log_odds = game.readout.is_probability and game.distance.function is None
        self._pyramid = Pyramid(game.features.grids, examples.device)
        self.parameters = self._pyramid.noisy.new_zeros(len(examples), self._pyramid.count)
        self._average = self.parameters.clone()
        self._adam = Adam(self.parameters, _BETAS, epsilon=1e-14)
        generator = game.generator("solver")
        self._schedule = _schedule(steps, learning_rate, generator).to(self.parameters)
        self._noise = LogisticNoise((steps, 1, self._pyramid.count), generator, self.parameters)
        self._most = self.allowed.sum(1, keepdim=True).float()
        self._last = self.objective.size[examples].unsqueeze(1).float()
        self._first = self._most * _FIRST_SHARE
        if self.objective.tolerance is None:
            self._first = self._first.maximum(self._last)
        self._area = self._first.clamp_min(1)
        self._scale = game.scale[examples].unsqueeze(1)
        opposite = side_goals(game, examples, tuple(1 - side for side in self.objective.sides))
        self._outward = (self.goals - opposite) / self._scale.unsqueeze(1)

    def sample(self, parameters: Tensor) -> Tensor:
        now = self._schedule[self.clock][0]
        noise = self._noise.at(self.clock) * (self._pyramid.noisy * now[1])
        logits = self._pyramid.logits(parameters + noise).where(self.allowed, _BARRED)
        soft = _CutAtArea.apply(logits * now[0], self._area)
        return self._pyramid.shift(soft, self._area, now[6:]).unsqueeze(1)

    def loss(self, parameters: Tensor, predictions: Tensor) -> Tensor:
        if self.log_odds:
            log_p, log_q = (_log_mean_sigmoid(sign * predictions) for sign in (1, -1))
            beyond = self._schedule[self.clock, 3] * self._outward
            aim = (self.goals.logit(1e-7) + beyond).sigmoid()
            return weigh(-(aim * log_p + (1 - aim) * log_q).sum(-1), self.objective.alpha)
        gaps = side_distances(self.game, predictions.mean(1), self.goals, self.objective.sides)
        relative = gaps / self._scale
        losses = torch.nn.functional.huber_loss(relative, 0 * relative.detach(), "none", _HUBER)
        return weigh(losses, self.objective.alpha)

    def update(self, gradient: Tensor, predictions: Tensor) -> None:
        now = self._schedule[self.clock][0]
        # Gradients swing over many orders of magnitude as a prediction saturates.
        gradient = gradient / gradient.abs().amax(1, keepdim=True).clamp_min(1e-30)
        gradient = torch.nn.functional.normalize(gradient, dim=1)
        self._adam.step(gradient, self._pyramid.rates(self._area) * now[2], self.clock)
        self._average.lerp_(self.parameters, _AVERAGING)
        if self.objective.tolerance is None:
            self._area.copy_(self._first * (self._last / self._first) ** now[4])
            return
        values = (predictions.sigmoid() if self.log_odds else predictions).mean(1)
        missing = shortfall(self.game, self.objective, values, self.examples)
        met = (missing <= _SLACK * self.objective.tolerance[self.examples]).unsqueeze(1)
        self._area.mul_((torch.where(met, -1.0, _REGROW) * now[5]).exp())
        self._area.copy_(self._area.minimum(self._most).clamp_min(1))

    def result(self) -> tuple[Tensor, Tensor]:
        return self._pyramid.logits(self._average), self._area.squeeze(1).round().long()


class _CutAtArea(torch.autograd.Function):
    """sigmoid(logits - cut), where the cut has ``area`` logits above it."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, area: Tensor) -> Tensor:
        # numpy's vectorised sort is many times faster than torch's on a CPU.
        on_cpu = logits.device.type == "cpu"
        ordered = torch.from_numpy(np.sort(logits.detach().numpy())) if on_cpu else logits.sort()[0]
        below = logits.shape[1] - area.round().long()
        sides = torch.cat([below - 1, below], 1).clamp(0, logits.shape[1] - 1)
        soft = (logits - ordered.gather(1, sides).mean(1, keepdim=True)).sigmoid()
        ctx.save_for_backward(soft)
        return soft

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # The cut moves to hold the area, so features compete: only above-average ones rise.
        (soft,) = ctx.saved_tensors
        slope = soft * (1 - soft)
        mean = (gradient * slope).sum(1, keepdim=True) / slope.sum(1, keepdim=True).clamp_min(1e-30)
        return (gradient - mean) * slope, None


def _log_mean_sigmoid(log_odds: Tensor) -> Tensor:
    """Average probabilities over the draws of dimension 1, in log space."""
    logs = torch.nn.functional.logsigmoid(log_odds)
    return logs[:, 0] if logs.shape[1] == 1 else logs.logsumexp(1) - math.log(logs.shape[1])


def _schedule(steps: int, learning_rate: float, generator: torch.Generator) -> Tensor:
    """One row per step: sharpness, noise, rate, overshoot, shrinkage, area step, 3 shifts."""
    time = torch.linspace(0, 1, steps, dtype=torch.float32)

    def geometric(ends: tuple[float, float]) -> Tensor:
        return ends[0] * (ends[1] / ends[0]) ** time

    def linear(ends: tuple[float, float]) -> Tensor:
        return ends[0] + (ends[1] - ends[0]) * time

    columns = [
        geometric(_SHARPNESS),
        geometric(_NOISE),
        linear(_RATE) * learning_rate,
        linear(_OVERSHOOT),
        ((time + 1 / steps) / _SHRINK_SPAN).clamp_max(1) ** _SHRINK_POWER,
        geometric(_AREA_STEP),
    ]
    shifts = torch.rand(steps, 3, generator=generator, dtype=torch.float32) * 2 - 1
    return torch.cat([torch.stack(columns, 1), shifts], 1)
