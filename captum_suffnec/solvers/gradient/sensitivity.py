"""Where a robust search begins: the places that the model is sensitive to."""

from dataclasses import replace

import torch
from torch import Tensor

from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.gradient.relaxed import soft_outputs
from captum_suffnec.solvers.gradient.settings import REGION
from captum_suffnec.solvers.gradient.smoothing import density


def first_guess(objective: Objective, path: FastPath) -> Solution:
    """Rank by the size of the mask's gradient, smoothed on the scale of what it picks out.

    A deep network's gradient changes sign from pixel to pixel, but its size marks the object.
    """
    energy = _energy(objective, path) * objective.allowed
    parts = [grid.view(energy).flatten(1) for grid in objective.game.features.grids]
    # As many features as would hold this energy if it were even: a few, for tiny evidence.
    extents = torch.stack([own.sum(1) ** 2 / own.square().sum(1).clamp_min(1e-30) for own in parts])
    most, size = objective.allowed.sum(1), REGION.first_extent * extents.sum(0)
    size = size.where(size > 0, most).minimum(REGION.first_share * most).ceil().long()
    return Solution(objective.rank(density(energy, objective.game, extents)), size)


def _energy(objective: Objective, path: FastPath) -> Tensor:
    """``(E, F)``: slopes on the way from each input to its blur, or else to its reference."""
    goal = replace(objective.goal, alpha=1.0)
    blur = next((one for one in objective.checks if one.name == "blur"), None)
    blurred = goal.examples < 0 if blur is None else blur.fair[goal.examples]
    energy = torch.zeros_like(objective.allowed, dtype=torch.float32)
    for where, game in ((blurred, blur and blur.game), (~blurred, goal.game)):
        if game and where.any():
            own = replace(goal[where], game=game)
            levels = energy.new_tensor(REGION.levels).view(1, -1, 1)
            keep = levels.repeat(len(own.examples), 1, energy.shape[1]).requires_grad_()
            with path.searching():
                outputs = soft_outputs(own, keep, game.everyone[:1], path)
                outputs = outputs if own.is_relative else own.values(outputs)  # a margin
                (slopes,) = torch.autograd.grad(outputs.sum(), keep)
            slopes = slopes.nan_to_num(0, 0, 0).abs()
            energy[where] = (slopes / slopes.mean(2, keepdim=True).clamp_min(1e-30)).mean(1)
    return energy
