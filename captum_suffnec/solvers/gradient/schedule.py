"""How the settings of the default relaxation change from step to step."""

from typing import NamedTuple

import torch
from torch import Tensor

# Pairs go from the first step to the last.
_NOISE = (0.3, 0.1)
_RATE = (1.0, 0.2)
_OVERSHOOT = (3.0, 0.0)  # log-odds beyond the goal, so that progress does not stall near it
_AREA_STEP = (0.25, 0.06)  # log of the factor by which a set that meets its tolerance shrinks
_HARD_EVERY, _ALL_HARD_FROM = 8, 0.85  # such steps show the model the hard set
_HAZY_SHARE, _HAZY_FROM = 0.4, 0.1
_POLISHING_NOISE = 0.1  # relative, in a run that skips the early schedule


class Pace(NamedTuple):
    """How the area moves, and the mask hardens."""

    first_share: float
    span: float  # the share of the steps in which it reaches a size budget
    power: float  # below 1, most of that way comes early
    regrowth: float  # of a set that misses its tolerance, relative to the shrinking
    sharpness: tuple[float, float]


# Half an image still shows its object, but half of a table or graph may hide what works together.
SMOOTH_PACE = Pace(first_share=0.5, span=0.4, power=0.6, regrowth=0.3, sharpness=(3, 10))
UNSTRUCTURED_PACE = Pace(first_share=0.99, span=0.7, power=1.5, regrowth=0.03, sharpness=(5, 13))


class Schedule(NamedTuple):
    """The settings of all steps, or of one."""

    sharpness: Tensor
    noise: Tensor
    rate: Tensor
    overshoot: Tensor
    shrinkage: Tensor
    area_step: Tensor
    hard: Tensor
    hazy: Tensor


def plan_steps(begin: float, steps: int, learning_rate: float, pace: Pace) -> Schedule:
    """Spread the steps from ``begin`` to the schedule's end, which is 1."""
    time = torch.linspace(begin, 1, steps, dtype=torch.float32)

    def geometric(ends: tuple[float, float]) -> Tensor:
        return ends[0] * (ends[1] / ends[0]) ** time

    def linear(ends: tuple[float, float]) -> Tensor:
        return ends[0] + (ends[1] - ends[0]) * time

    turn = torch.arange(1, steps + 1)
    sampled = turn % _HARD_EVERY == 0
    due = (turn * _HAZY_SHARE).floor() > ((turn - 1) * _HAZY_SHARE).floor()
    return Schedule(
        sharpness=geometric(pace.sharpness),
        noise=geometric(_NOISE) * (_POLISHING_NOISE if begin else 1),
        rate=linear(_RATE) * learning_rate,
        overshoot=linear(_OVERSHOOT),
        shrinkage=((time + 1 / steps) / pace.span).clamp_max(1) ** pace.power,
        area_step=geometric(_AREA_STEP),
        hard=(sampled | (time >= _ALL_HARD_FROM)).float(),
        hazy=(due & ~sampled & (time >= _HAZY_FROM)).float(),
    )
