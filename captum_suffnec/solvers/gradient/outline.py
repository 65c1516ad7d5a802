"""The end of a robust search: moving a hard set's outline until the set passes.

Growth alone seldom does it. A network answers each new outline differently, and a set that goes
past f(x) needs other features, not more.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from captum_suffnec.core.checks import HALF_WAY
from captum_suffnec.core.goals.match import UNBOUNDED
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import KEPT
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.cutting import settle
from captum_suffnec.solvers.gradient.relaxed import soft_outputs
from captum_suffnec.solvers.gradient.settings import (
    NECESSARY_OUTLINE,
    OUTLINE,
    RIVAL_OUTLINE,
    OutlineSettings,
)
from captum_suffnec.solvers.gradient.smoothing import blurred, extents_of


def fit_outline(objective: Objective, draft: Solution, path: FastPath) -> Solution:
    """Return the smallest sets that pass, along the rankings that moving the outline leaves."""
    strict = replace(objective, check_limits=_settings(objective).check_limits)
    found, passed = _move(strict, draft, path)
    for asked, where in ((strict, passed), (objective, ~passed)):
        if where.any():
            found[where] = settle(asked[where], [found[where]])
    return found


def _settings(objective: Objective) -> OutlineSettings:
    if objective.goal.is_narrow:
        return RIVAL_OUTLINE
    return OUTLINE if KEPT in objective.goal.sides else NECESSARY_OUTLINE


def _move(objective: Objective, draft: Solution, path: FastPath) -> tuple[Solution, Tensor]:
    """Return the sets, and where they pass within the objective's ``check_limits``.

    A set is the top of a field, which each round moves along the gradient of the failing tests.
    """
    tests, found = _Tests(objective, path), Solution(draft.ranks.clone(), draft.size.clone())
    area, settings = draft.size.float().clamp_min(1), _settings(objective)
    field = -(draft.ranks / area.unsqueeze(1) + settings.rank_cap).log()
    velocity, extents = torch.zeros_like(field), extents_of(draft.sets, objective.game)
    going = torch.ones_like(area, dtype=torch.bool)
    passed = ~going
    while objective.affordable_sets() >= settings.sets_to_cut:
        strict = tests.spent <= settings.strict_passes
        margins, gradient = tests.run(found.sets, going)
        passed |= going & strict & (margins.amin(1) > 0)
        going &= (margins.amin(1) <= 0) & (tests.spent < settings.passes)
        if not going.any():
            break
        lack = (settings.least_step - margins.amin(1, keepdim=True)).clamp(0, settings.most_step)
        direction = _direction(objective, gradient, field, found.sets, extents)
        velocity.lerp_(direction, 1 - settings.momentum)
        moved = field - settings.step * lack * velocity
        field = blurred(moved, objective.game, extents, settings.rounding)
        area = (area * (1 + settings.growth * tests.falls_short)).minimum(objective.max_size)
        found[going] = Solution(objective.rank(field), area.ceil().long())[going]
    return found, passed


def _direction(
    objective: Objective, gradient: Tensor, field: Tensor, sets: Tensor, extents: Tensor
) -> Tensor:
    """The gradient along the outline, smoothed, of unit size there, and with no net growth."""
    settings = _settings(objective)
    level = field.where(sets, torch.inf).amin(1, keepdim=True)
    near = objective.allowed / (1 + ((field - level) / settings.band).square()).square()
    weights = near / near.sum(1, keepdim=True).clamp_min(1e-30)
    pull = blurred(gradient * near, objective.game, extents, settings.smoothing)
    pull = pull / pull.abs().amax(1, keepdim=True).clamp_min(1e-30)
    pull = pull - (pull * weights).sum(1, keepdim=True) * near
    return pull / (pull.square() * weights).sum(1, keepdim=True).sqrt().clamp_min(1e-6)


class _Tests:
    """The reference and the checks. Those that last passed safely run only if the others pass.

    Attributes:
        spent: ``(E,)`` tests so far.
        falls_short: ``(E,)``; whether the last sets failed other than by overshooting.
    """

    def __init__(self, objective: Objective, path: FastPath) -> None:
        goal, self._path, self._settings = objective.goal, path, _settings(objective)
        self._goals = [goal, *(replace(goal, game=one.game) for one in objective.checks)]
        fair = [one.fair[goal.examples] for one in objective.checks]
        self._fair = torch.stack([goal.examples >= 0, *fair], 1)
        self._share = goal.as_shares(objective.tolerance.unsqueeze(1))
        self._strict = self._share.new_tensor([[objective.check_limits[one] for one in goal.sides]])
        self._watched = torch.zeros_like(self._fair)
        self.spent = torch.zeros_like(goal.examples)
        self.falls_short = self.spent < 0

    def run(self, sets: Tensor, going: Tensor) -> tuple[Tensor, Tensor]:
        """``(E, tests)`` margins, and the ``(E, F)`` gradient of a loss on the narrow ones."""
        margins = torch.full_like(self._fair, UNBOUNDED, dtype=torch.float32)
        gradient = torch.zeros_like(sets, dtype=torch.float32)
        self._watched[:, 0], self.falls_short = True, torch.zeros_like(going)
        # A set that struggles is better off with the checks' own limit than with ever more area.
        eased = (self.spent - self._settings.strict_passes) / self._settings.easing_passes
        limits = self._strict + (HALF_WAY - self._strict) * eased.clamp(0, 1).unsqueeze(1)
        for watched in (True, False):
            for test, goal in enumerate(self._goals):
                due = going & self._fair[:, test] & (self._watched[:, test] == watched)
                places = (due & ((margins.amin(1) > 0) | watched)).nonzero()[:, 0]
                run = partial(self._measure, test, sets, limits if test else self._share)
                for at, near, far, slopes in goal.game.model.in_passes(run, places):
                    margins[at, test] = near.minimum(far).float().nan_to_num(-UNBOUNDED)
                    gradient[at] += slopes
                    self.falls_short[at] |= near <= 0
                    self.spent[at] += 1
        self._watched = margins < self._settings.safe_margin
        return margins, gradient

    def _measure(self, test: int, sets: Tensor, shares: Tensor, at: Tensor) -> tuple[Tensor, ...]:
        goal, keep = self._goals[test][at], sets[at].float().requires_grad_()
        draws = torch.arange(goal.game.n_step_draws, device=at.device)
        with self._path.searching():
            outputs = soft_outputs(goal, keep.unsqueeze(1), draws, self._path)
            near, far = goal.margins(outputs, shares[at])
            far = torch.full_like(far, UNBOUNDED) if test else far  # a check cannot be overshot
            loss = softplus(-self._settings.sharpness * torch.cat([near, far], 1)).sum((1, 2))
            near, far = near.detach().amin((1, 2)), far.detach().amin((1, 2))
            counts = (near < self._settings.safe_margin) | (test == 0)
            slopes = torch.zeros_like(keep)
            if counts.any():
                (slopes,) = torch.autograd.grad(loss[counts].sum(), keep)
        return at, near, far, slopes.nan_to_num(0, 0, 0)
