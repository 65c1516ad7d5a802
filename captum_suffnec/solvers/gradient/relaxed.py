"""Soft sets, shared by the per-example solvers and the amortized explainer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.sides import side_masks

BARRED = -1e4  # the logit of a feature that may not be chosen


def soft_outputs(goal: Goal, sets: Tensor, draws: Tensor, path: FastPath) -> Tensor:
    """Turn ``(E, mask draws, features)`` soft sets into ``(E, all draws, sides, K)`` outputs."""
    keep = side_masks(sets, goal.sides)
    values = goal.game.relaxed(keep, goal.examples, draws, path, goal.in_log_odds)
    return values.unflatten(1, (-1, len(goal.sides))).transpose(2, 3).flatten(1, 2)


def normal_scores(ranks: Tensor, allowed: Tensor) -> Tensor:
    """Scores in the order of the ranks, spread like a standard normal sample."""
    count = allowed.sum(1, keepdim=True)
    return -normal_quantiles((ranks.minimum(count - 1) + 0.5) / count).float()


def normal_quantiles(shares: Tensor) -> Tensor:
    """``torch.special.ndtri``, which Apple's MPS lacks."""
    return (2 * shares - 1).clamp(-1 + 1e-7, 1 - 1e-7).erfinv() * 2**0.5


class CutAtArea(torch.autograd.Function):
    """sigmoid(logits - cut), where the cut has ``area`` logits above it; rounded if ``hard``."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, area: Tensor, hard: Tensor | float) -> Tensor:
        ordered = ascending(logits)
        below = logits.shape[1] - area.round().long()
        sides = torch.cat([below - 1, below], 1).clamp(0, logits.shape[1] - 1)
        soft = (logits - ordered.gather(1, sides).mean(1, keepdim=True)).sigmoid_()
        ctx.save_for_backward(soft)
        rounded = soft.round()
        return torch.lerp(soft, rounded, hard, out=rounded)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (soft,) = ctx.saved_tensors
        return holding_area(gradient, (1 - soft).mul_(soft)), None, None


def ascending(values: Tensor) -> Tensor:
    """Sort the last axis. On a CPU, numpy's vectorised sort is many times faster than torch's."""
    return torch.from_numpy(np.sort(values.detach().numpy())) if values.is_cpu else values.sort()[0]


def holding_area(gradient: Tensor, slope: Tensor) -> Tensor:
    """The cut moves to hold the area, so features compete: only above-average ones rise."""
    pull = gradient * slope
    mean = pull.sum(1, keepdim=True) / slope.sum(1, keepdim=True).clamp_min(1e-30)
    return torch.sub(gradient, mean, out=pull).mul_(slope)
