"""The constants of the gradient solver, and how they change from step to step."""

from typing import NamedTuple

import torch
from torch import Tensor

Ends = tuple[float, float]  # at the first step and at the last
BySide = tuple[float, float]  # with the set kept, and with it removed


class GridSettings(NamedTuple):
    """The pyramid of grids that both relaxations learn."""

    coarsest_cells: int = 7
    base_rates: tuple[float, ...] = (0.63, 0.5, 0.44, 0.38)
    base_side: float = 3.5  # filters do not grow with an input, so a large one gets cells this fine
    fine_rate: float = 0.5
    fine_cells: int = 32  # finer grids wake only for a set of fewer cells
    noisy_level: int = 2
    unstructured_rate: float = 0.35


class RegionSettings(NamedTuple):
    """The relaxation for robust sets. Margins are in log-odds, and softness in log-odds of area."""

    steps: int = 21
    # The first guess
    levels: tuple[float, ...] = (1.0, 0.8, 0.6, 0.4)  # of the input, where slopes are taken
    smoothing: float = 0.09  # sigma, per width of the region
    falloff: float = 0.02  # the weight of a far wider blur
    falloff_smoothing: float = 1 / 8  # its sigma, per width of the input
    first_extent: float = 2.0  # the first area, per extent of the slopes
    first_share: float = 0.5  # and its bound
    prior: float = 0.3  # the field that a feature gains as its rank falls by a factor of e
    prior_cap: float = 0.04  # leading ranks, as a share of the first area, count alike
    # The mask
    softness: Ends = (1.2, 0.05)
    tail: float = 2.0
    least_width: float = 0.02
    outline: float = 0.45  # the pull toward a short outline, relative to the model's
    outline_softness: float = 1.0
    cells: int = 45  # a grid slows down once the set spans more of its cells
    cell_power: float = 1.5
    keep: float = 0.3  # what being in the set adds to a feature's density, in the final ranking
    # The loss
    check_share: float = 0.3  # of the way, that a check should leave
    # What a classifier's margin may lack on the reference, under a tolerance. It is the test that a
    # moved outline passes most easily, so area spent on it is wasted.
    allowance: BySide = (1.4, 0.0)
    zoom: float = 0.12
    shift: float = 0.04
    plain_from: float = 0.7  # from here on the reference has no view, and no leeway
    # With a size, the steps themselves must end on the reference's goal.
    far_weight: float = 3.0  # of overshooting it
    leeway: float = 8.0  # the overshoot that is free at first
    # Adam
    rate: Ends = (1.4, 0.14)
    betas: tuple[float, float] = (0.6, 0.99)
    damping: float = 0.3
    averaging: float = 0.6
    # The area
    area_step: Ends = (0.35, 0.1)  # log of the most that one step shrinks it
    regrowth: float = 0.6
    memory: float = 0.5  # a new margin's weight in its running mean
    slack: BySide = (-0.45, -0.3)  # the worst margin at which the area rests
    decision_slack: BySide = (-1.7, -0.4)  # the outline easily wins a lead over the next class
    sized_slack: float = 1.5
    full_push: float = 1.5
    most_share: float = 0.98
    rival_share: float = 0.2  # the same for a rival, which must stay in the picture
    span: float = 0.4  # the share of the steps in which it reaches a size budget


class OutlineSettings(NamedTuple):
    """Moving the outline of a robust set. The field is minus the logarithm of a feature's rank."""

    # A set that only just passes the checks fails under the next fill, so this asks for more than
    # half of the way; and a label outlasts half of its probability.
    check_limits: BySide = (0.4, 0.25)
    passes: int = 80  # a side. A set that still fails is only grown, often to the whole input
    strict_passes: int = 14  # after which those limits ease to half of the way,
    easing_passes: int = 14  # over this many
    sets_to_cut: int = 5  # of those that max_evaluations leaves, and that this may not take
    safe_margin: float = 0.5  # a test that passes by this much is left out of the next round
    sharpness: float = 2.0  # how far the worst test leads the loss
    step: float = 0.055  # of the field, for each log-odds that the worst test lacks
    least_step: float = 0.43
    most_step: float = 1.86
    momentum: float = 0.5
    band: float = 0.1  # how near the cut a feature's field must be, for it to move
    rank_cap: float = 0.04  # leading ranks, as a share of the set, count alike
    smoothing: float = 0.03  # sigma of a step, per width of the set
    rounding: float = 0.013  # and of the field after it, which takes away specks
    # Faster growth adds features that no gradient asked for, and undoes the steps.
    growth: float = 0.012  # a round


class AreaSettings(NamedTuple):
    """The relaxation for the reference alone."""

    steps: int = 70
    full_schedule: int = 40  # a start with fewer steps skips the early schedule
    start_spread: float = 0.5  # of a start's logits
    noise: Ends = (0.3, 0.1)
    polishing_noise: float = 0.1  # relative, in a run that skips the early schedule
    rate: Ends = (1.0, 0.2)
    betas: tuple[float, float] = (0.7, 0.99)
    averaging: float = 0.15
    usual_norm_rate: float = 0.3
    norm_power: float = 0.5
    overshoot: Ends = (3.0, 0.0)  # log-odds beyond the goal, so that progress does not stall
    area_step: Ends = (0.25, 0.06)  # log of the factor by which a set that passes shrinks
    hard_every: int = 8  # such steps show the model the hard set
    all_hard_from: float = 0.85
    proved_by: float = 0.6
    spare_margin: float = 0.7  # a spare must still pass at the model's own precision
    overshot_cost: float = 2.0  # a prefix of a set that overshoots may pass, or may not
    large_share: float = 0.12  # a search fell short if its set is above this share,
    let_down: float = 1.5  # and this many times its soft mask's area


GRIDS, REGION, AREA = GridSettings(), RegionSettings(), AreaSettings()
OUTLINE = OutlineSettings()
RIVAL_OUTLINE = OUTLINE._replace(check_limits=(0.4, 0.45))  # no set gives a rival a wide lead
# Removing more nearly always helps, and a ragged hole fools only the fills that it was fitted to.
NECESSARY_OUTLINE = OUTLINE._replace(
    strict_passes=OUTLINE.passes, step=0.04, smoothing=0.07, rounding=0.045, growth=0.05
)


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


def plan_steps(begin: float, steps: int, learning_rate: float, pace: Pace) -> Schedule:
    """Spread the steps from ``begin`` to the schedule's end, which is 1."""
    time = torch.linspace(begin, 1, steps, dtype=torch.float32)
    turn = torch.arange(1, steps + 1)
    sampled = turn % AREA.hard_every == 0
    return Schedule(
        sharpness=_geometric(time, pace.sharpness),
        noise=_geometric(time, AREA.noise) * (AREA.polishing_noise if begin else 1),
        rate=_linear(time, AREA.rate) * learning_rate,
        overshoot=_linear(time, AREA.overshoot),
        shrinkage=((time + 1 / steps) / pace.span).clamp_max(1) ** pace.power,
        area_step=_geometric(time, AREA.area_step),
        hard=(sampled | (time >= AREA.all_hard_from)).float(),
    )


class RegionSchedule(NamedTuple):
    """The settings of all steps of a robust search, or of one."""

    softness: Tensor
    rate: Tensor
    leeway: Tensor
    averaging: Tensor
    memory: Tensor
    shrinkage: Tensor
    area_step: Tensor
    regrowth: Tensor


def plan_region_steps(time: Tensor, learning_rate: float) -> RegionSchedule:
    """The settings at each ``time``, from 0 to 1."""
    first = torch.arange(len(time)) == 0
    return RegionSchedule(
        softness=_geometric(time, REGION.softness),
        rate=_linear(time, REGION.rate) * learning_rate,
        leeway=REGION.leeway * (1 - time / REGION.plain_from).relu(),
        averaging=torch.full_like(time, REGION.averaging),
        memory=torch.where(first, 1.0, REGION.memory),
        shrinkage=((time + 1 / len(time)) / REGION.span).clamp_max(1) ** 0.6,
        area_step=_geometric(time, REGION.area_step),
        regrowth=REGION.regrowth * (2 * time).clamp_max(1),
    )


def _geometric(time: Tensor, ends: Ends) -> Tensor:
    return ends[0] * (ends[1] / ends[0]) ** time


def _linear(time: Tensor, ends: Ends) -> Tensor:
    return ends[0] + (ends[1] - ends[0]) * time
