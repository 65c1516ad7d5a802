"""The relaxation for the reference alone: a mask with a hard area budget and no penalty weight."""

import math

import torch
from torch import Tensor

from captum_suffnec.core.constraints import DEFAULT_RTOL
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.cutting import settle
from captum_suffnec.solvers.gradient.descent import Adam, LogisticNoise, Relaxation
from captum_suffnec.solvers.gradient.pyramid import Pyramid
from captum_suffnec.solvers.gradient.relaxed import BARRED, CutAtArea, normal_scores
from captum_suffnec.solvers.gradient.settings import (
    AREA,
    SMOOTH_PACE,
    UNSTRUCTURED_PACE,
    Schedule,
    plan_steps,
)


class AreaMask(Relaxation):
    """Logits cut where they keep a set area, which shrinks as the mask sharpens."""

    def __init__(
        self,
        objective: Objective,
        steps: int,
        learning_rate: float,
        start: Solution | None,
        stream: str,
    ) -> None:
        super().__init__(objective, steps)
        game, examples = self.game, self.examples
        least = int(objective.max_size.min()) if not self.objective.minimises_size else 0
        self._pyramid = Pyramid(game.features.grids, least, examples.device)
        self.parameters = self._pyramid.noisy.new_zeros(len(examples), self._pyramid.count)
        self._average = self.parameters.clone()
        self._adam = Adam(self.parameters, AREA.betas, epsilon=1e-14)
        self._pace = SMOOTH_PACE if game.features.smooth else UNSTRUCTURED_PACE
        generator = game.generator(stream)
        begin = 0.0 if start is None else max(0.0, 1 - steps / AREA.full_schedule)
        schedule = plan_steps(begin, steps, learning_rate, self._pace)
        self._schedule = torch.stack(schedule, 1).to(self.parameters)
        self._noise = LogisticNoise((steps, 1, self._pyramid.count), generator, self.parameters)
        self._most = self.allowed.sum(1, keepdim=True).float()
        self._last = objective.max_size.unsqueeze(1).float()
        self._first = self._most * self._pace.first_share
        if not self.objective.minimises_size:
            self._first = self._first.maximum(self._last)
        self._area, self._prior = self._first.clamp_min(1), None
        if start is not None:
            self._prior = AREA.start_spread * normal_scores(start.ranks, self.allowed)
            self._area = start.size.unsqueeze(1).float().clamp_min(1) if begin else self._area
        self._least_area, self._all_allowed = self._most.clone(), bool(self.allowed.all())
        self._usual_norm = torch.zeros_like(self._most)
        self._scale = self.goal.scale
        self._logits = self.parameters.new_zeros(self.allowed.shape)
        self._spare, self._spare_area = self._logits.clone(), self._most.clone()
        self._spare_cost = torch.full_like(self._most, math.inf)

    def _now(self) -> Schedule:
        now = Schedule(*self._schedule[self.clock].unbind(1))
        if not self.objective.minimises_size or not self.game.features.smooth:
            return now
        # A soft mask can pass by its grey levels alone. Where no hard one has, stop trusting it.
        unproved = self._spare_cost.isinf() & (self.clock >= AREA.proved_by * self.steps)
        return now._replace(hard=now.hard.maximum(unproved))

    def _field(self, parameters: Tensor) -> Tensor:
        logits = self._pyramid.logits(parameters)
        return logits if self._prior is None else logits + self._prior

    def sample(self, parameters: Tensor) -> Tensor:
        now = self._now()
        noise = self._noise.at(self.clock)[0] * (self._pyramid.noisy * now.noise)
        logits = self._field(parameters + noise)
        logits = logits if self._all_allowed else logits.where(self.allowed, BARRED)
        self._logits = logits.detach()
        return CutAtArea.apply(logits * now.sharpness, self._area, now.hard).unsqueeze(1)

    def loss(self, parameters: Tensor, predictions: Tensor) -> Tensor:
        return self.goal.loss(predictions, self._now().overshoot)

    def update(self, gradient: Tensor, predictions: Tensor) -> None:
        now = self._now()
        rates = self._pyramid.rates(self._area)
        gradient = gradient * rates.sign()
        steepest = gradient.abs().amax(1, keepdim=True)
        gradient = self._tempered(gradient, steepest)
        self._adam.step(gradient, rates * now.rate, self.clock)
        self._average.lerp_(self.parameters, AREA.averaging)
        means = self.goal.mean(predictions)
        missing = self.goal.shortfalls(means)
        self._keep_spare(self.goal.gaps(means), missing, now)
        self._resize(missing, steepest == 0, now)

    def _tempered(self, gradient: Tensor, steepest: Tensor) -> Tensor:
        """Bring gradients near length 1, since they swing widely as a prediction saturates.

        One that is steeper than the last few still counts for more.
        """
        direction = gradient / steepest.clamp_min(1e-30)
        length = direction.norm(dim=1, keepdim=True)
        norm, usual = length * steepest, self._usual_norm
        usual.copy_(usual.lerp(norm, AREA.usual_norm_rate).where(usual > 0, norm))
        return direction * (
            (norm / usual.clamp_min(1e-30)) ** AREA.norm_power / length.clamp_min(1)
        )

    def _resize(self, missing: Tensor, flat: Tensor, now: Schedule) -> None:
        if not self.objective.minimises_size:
            met = missing <= DEFAULT_RTOL * self._scale
            area = self._first * (self._last / self._first) ** now.shrinkage
        else:
            met = missing <= self.objective.tolerance.unsqueeze(1)
            area = self._area * (torch.where(met, -1.0, self._pace.regrowth) * now.area_step).exp()
        # A model with a threshold may give no gradient until nearly all its evidence is there.
        lost = flat & ~met & (now.shrinkage < 1)
        area = torch.where(lost, (self._area + 3 * self._most) / 4, area)
        self._area.copy_(area.minimum(self._most).clamp_min(1))
        self._least_area.copy_(self._least_area.minimum(self._area))

    def _keep_spare(self, gap: Tensor, missing: Tensor, now: Schedule) -> None:
        """Remember the best hard set so far, in case the soft mask's success does not carry."""
        if not self.objective.minimises_size:
            cost = gap.where(self._area.round() == self._last, math.inf)
        else:
            tolerance = AREA.spare_margin * self.objective.tolerance.unsqueeze(1)
            overshot = (self._area * AREA.overshot_cost).where(missing <= tolerance, math.inf)
            cost = self._area.where(gap <= tolerance, overshot)
        better = (cost < self._spare_cost) & (now.hard > 0)
        self._spare.lerp_(self._logits, better.to(self._spare))
        self._spare_area.copy_(self._area.where(better, self._spare_area))
        self._spare_cost.copy_(cost.where(better, self._spare_cost))

    def fell_short(self, size: Tensor) -> Tensor:
        if not self.objective.minimises_size or not self.game.features.smooth:
            return super().fell_short(size)
        return size > (AREA.large_share * self._most).maximum(
            AREA.let_down * self._least_area
        ).squeeze(1)

    def finish(self, path: FastPath) -> Solution:
        drafts = [(self._field(self._average), self._area), (self._spare, self._spare_area)]
        rank = self.objective.rank
        cuts = [Solution(rank(scores), area.squeeze(1).round().long()) for scores, area in drafts]
        return settle(self.objective, cuts)
