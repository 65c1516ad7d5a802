"""The relaxation for robust sets: a few compact regions, fitted to every fill at once."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from captum_suffnec.core.checks import HALF_WAY
from captum_suffnec.core.constraints import DEFAULT_RTOL
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import KEPT
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.cutting import settle
from captum_suffnec.solvers.gradient.checked import CheckedPasses
from captum_suffnec.solvers.gradient.descent import Adam, Relaxation
from captum_suffnec.solvers.gradient.outline import fit_outline
from captum_suffnec.solvers.gradient.pyramid import Pyramid
from captum_suffnec.solvers.gradient.ramp import Ramp, outline
from captum_suffnec.solvers.gradient.relaxed import BARRED
from captum_suffnec.solvers.gradient.settings import REGION, RegionSchedule, plan_region_steps
from captum_suffnec.solvers.gradient.smoothing import density, extents_of

_TIE_BREAK = 1e-6


class _Aim(NamedTuple):
    """What a descent asks of its margins. ``RegionSettings`` describes each."""

    share: Tensor  # (E, 1): of the way, that the reference may leave
    check_share: Tensor
    allowance: Tensor | float
    slack: Tensor | float
    far_weight: float
    most_share: float


def _aim(objective: Objective) -> _Aim:
    goal = objective.goal
    share, sides = goal.as_shares(objective.tolerance.unsqueeze(1)), list(goal.sides)
    narrow = goal.is_narrow and KEPT not in goal.sides
    check_share = share.new_full((1, 1), HALF_WAY if narrow else REGION.check_share)
    if not objective.minimises_size:  # area to spare would only go into drawing with the mask
        share = torch.full_like(share, DEFAULT_RTOL)
        return _Aim(share, check_share, 0, REGION.sized_slack, REGION.far_weight, REGION.most_share)
    # An output that does not saturate needs all of its evidence, which no outline can fetch.
    saturates = goal.in_log_odds or not goal.is_relative
    allowance = share.new_tensor(REGION.allowance)[sides] * saturates
    slack = share.new_tensor(REGION.slack if goal.is_relative else REGION.decision_slack)[sides]
    most_share = REGION.rival_share if narrow else REGION.most_share
    return _Aim(share, check_share, allowance, slack.float(), 0, most_share)


class RegionMask(Relaxation):
    """A ranking plus a smooth correction, cut at an area that follows the worst margin.

    Args:
        begin: Where in the schedule, from 0 to 1, the steps begin.
    """

    def __init__(
        self,
        objective: Objective,
        steps: int,
        learning_rate: float,
        start: Solution,
        begin: float,
    ) -> None:
        super().__init__(objective, steps)
        time, device = torch.linspace(begin, 1, steps), self.examples.device
        self._schedule = torch.stack(plan_region_steps(time, learning_rate), 1).to(device)
        self._passes = CheckedPasses(self.goal, objective.checks, time)
        self._pyramid = Pyramid(self.game.features.grids, 0, device)
        self.parameters = self._schedule.new_zeros(len(objective), self._pyramid.count)
        self._average = self.parameters.clone()
        self._adam = Adam(self.parameters, REGION.betas, 1e-14, self._damped)
        self._most = self.allowed.sum(1, keepdim=True).float()
        self._aim = _aim(objective)
        self._area = start.size.unsqueeze(1).float().clamp_min(1)
        self._prior = -REGION.prior * (start.ranks / self._area + REGION.prior_cap).log()
        self._bound = objective.max_size.unsqueeze(1).float()
        self._first_bound = self._area.maximum(self._bound)
        self._wide = torch.full_like(self._area, REGION.outline_softness)
        if not objective.minimises_size:
            self._area = self._first_bound.clone()
        self._margins = self.parameters.new_zeros(*self._passes.fair.shape, len(self.goal.sides))

    def _now(self) -> RegionSchedule:
        return RegionSchedule(*self._schedule[self.clock].unbind(1))

    def _field(self, parameters: Tensor) -> Tensor:
        return (self._pyramid.logits(parameters) + self._prior).where(self.allowed, BARRED)

    def sample(self, parameters: Tensor) -> Tensor:
        return self._ramp(parameters, self._now().softness).unsqueeze(1)

    def _ramp(self, parameters: Tensor, softness: Tensor) -> Tensor:
        odds = (self._area / self._most).logit(1e-7)
        areas = torch.cat([odds + softness, odds, odds - softness], 1).sigmoid() * self._most
        return Ramp.apply(self._field(parameters), areas, self._most)

    def predict(self, sets: Tensor, draws: Tensor, path: FastPath) -> Tensor:
        return self._passes.outputs(sets, draws, path, self.clock)

    def _measure(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """``(E, goals, sides)`` margins on the near side, and the reference's on the far side."""
        (goal, own), *others = zip(
            self._passes.goals, self._passes.by_goal(predictions), strict=True
        )
        near, far = goal.margins(own, self._aim.share)
        checks = [check.margins(outputs, self._aim.check_share)[0] for check, outputs in others]
        fair = self._passes.fair.unsqueeze(2)
        return torch.cat([near + self._aim.allowance, *checks], 1).where(fair, -BARRED), far

    def loss(self, parameters: Tensor, predictions: Tensor) -> Tensor:
        # A softplus lets whichever margin is worst lead.
        near, far = self._measure(predictions)
        overshoot = softplus(-far - self._now().leeway)[:, 0]
        return self.goal.weigh(softplus(-near).sum(1) + self._aim.far_weight * overshoot)

    def update(self, gradient: Tensor, predictions: Tensor) -> None:
        now, (near, _) = self._now(), self._measure(predictions)
        self._move(gradient, now.rate)
        self._average.lerp_(self.parameters, now.averaging)
        self._margins.lerp_(near.to(self._margins), now.memory)
        flat = ~gradient.any(1, keepdim=True)
        self._resize(flat, now)

    def _move(self, gradient: Tensor, rate: Tensor) -> None:
        rates = self._pyramid.rates_by_cells(self._area)
        pull = _unit(gradient, rates) + REGION.outline * _unit(self._outline_gradient(), rates)
        self._adam.step(pull, rates * rate, self.clock)

    def _damped(self, square: Tensor) -> Tensor:
        """Cells far from the outline have faint, noisy gradients, which Adam would amplify."""
        return square + REGION.damping * self._pyramid.level_means(square)

    def _outline_gradient(self) -> Tensor:
        with torch.enable_grad():
            parameters = self.parameters.detach().requires_grad_()
            mask = self._ramp(parameters, self._wide)
            length = torch.stack([outline(grid, mask) for grid in self.game.features.grids])
            return torch.autograd.grad(length.sum(), parameters)[0]

    def _resize(self, flat: Tensor, now: RegionSchedule) -> None:
        margin, spare = (
            one.flatten(1).amin(1, keepdim=True)
            for one in (self._margins, self._margins - self._aim.slack)
        )
        push = (spare / REGION.full_push).clamp(-1, 1)
        area = self._area * (-now.area_step * push.where(push > 0, push * now.regrowth)).exp()
        area = area.minimum(self._first_bound * (self._bound / self._first_bound) ** now.shrinkage)
        # A model with a threshold may give no gradient until nearly all its evidence is there.
        lost = flat & (margin < 0) & (now.shrinkage < 1)
        area = torch.where(lost, 2 * self._area, area)
        self._area.copy_(area.minimum(self._aim.most_share * self._most).clamp_min(1))

    def finish(self, path: FastPath) -> Solution:
        draft = self._draft()
        if self.objective.minimises_size:
            return fit_outline(self.objective, draft, path)
        return settle(self.objective, [draft])

    def _draft(self) -> Solution:
        """Rank by the density of the set, so that it grows and shrinks by its outline.

        Far from the outline the field is noise, and a cut there would be speckled. The set itself
        counts too, so that smoothing takes only specks from it, and closes only pinholes.
        """
        field, size = self._field(self._average), self._area.squeeze(1).round().long()
        inside = self.objective.rank(field) < size.unsqueeze(1)
        mask = (self._ramp(self._average, self._wide) + inside) / 2
        scores = density(mask, self.game, extents_of(inside, self.game)) + REGION.keep * inside
        return Solution(self.objective.rank(scores + _TIE_BREAK * field), size)


def _unit(gradient: Tensor, rates: Tensor) -> Tensor:
    """Scale each example's gradient to length 1, counting each parameter by how far it moves."""
    gradient = gradient / gradient.abs().amax(1, keepdim=True).clamp_min(1e-30)
    return gradient / (gradient * rates).norm(dim=1, keepdim=True).clamp_min(1e-6)
