"""One step's passes for a robust set: the reference and each other fill, each in another view."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.checks import Check
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.sides import side_masks
from captum_suffnec.core.views import View
from captum_suffnec.solvers.gradient.relaxed import soft_outputs
from captum_suffnec.solvers.gradient.settings import REGION


class CheckedPasses:
    """The passes of the reference and the other fills, in changing views.

    Views differ from step to step, so that a set is not fitted to the few that will judge it.

    Attributes:
        goals: The reference's, and then each check's.
        fair: ``(E, goals)``; which of them count for each example.
    """

    def __init__(self, goal: Goal, checks: Sequence[Check], time: Tensor) -> None:
        examples = goal.examples
        fair = {one: one.fair[examples] for one in checks if one.fair[examples].any()}
        varied = [one for one in fair if one.game.view]
        played = [one for one in fair if one not in varied]
        self.goals = [goal, *(replace(goal, game=one.game) for one in played)]
        self.fair = torch.stack([examples >= 0, *(fair[one] for one in played)], 1)
        self._views = [(one.game.view, fair[one], bool(fair[one].all())) for one in varied]
        # Listed for every check, so that an example's views do not depend on its batch.
        chances = _stratified((len(time), 1 + len(checks), 4))
        chances[:, 0] *= (time < REGION.plain_from).unsqueeze(1)  # to end on the true question
        own = [0, *(1 + checks.index(one) for one in played)]
        self._chances = chances[:, own].to(examples.device)
        for one in self.goals:  # read on the host now, since a step may not
            _ = one.scale, one.of_full_set(), one.of_empty_set(), one.game.draws
            _ = [removal.finite for removal in one.game.removals]

    def outputs(self, sets: Tensor, draws: Tensor, path: FastPath, clock: Tensor) -> Tensor:
        """``(E, draws of all goals, sides, K)`` for ``(E, 1, F)`` soft sets, in one batch."""
        first = self.goals[0]
        if len(self.goals) == 1:
            return soft_outputs(first, sets, draws, path)
        keep, parts = side_masks(sets, first.sides), []
        for turn, goal in enumerate(self.goals):
            own = draws[: goal.game.n_step_draws] % goal.game.n_draws
            rows = goal.game.rows(keep, goal.examples, own)
            parts.append(self._viewed(rows, self._chances[clock][0, turn]) if self._views else rows)
        rows = tuple(torch.cat(own, 2) for own in zip(*parts, strict=True))
        return self._run(rows, path).transpose(1, 2)

    def by_goal(self, outputs: Tensor) -> Tensors:
        return tuple(outputs.split([goal.game.n_step_draws for goal in self.goals], 1))

    def _viewed(self, rows: Tensors, chance: Tensor) -> Tensors:
        for kind, fair, to_all in self._views:
            view = View(mirror=chance[0] > 0)
            if kind and kind.shift is not None:
                view = View(False, 1 + REGION.zoom * chance[1].abs(), REGION.shift * chance[2:])
            seen = view(rows, self.goals[0].game.features.smooth_dims)
            rows = seen if to_all else tuple(map(partial(_where, fair), seen, rows))
        return rows

    def _run(self, rows: Tensors, path: FastPath) -> Tensor:
        goal, lead = self.goals[0], rows[0].shape[:3]
        run = partial(goal.game.outputs, path=path, log_odds=goal.in_log_odds)
        if lead.numel() <= (most := goal.game.rows_per_pass):
            return run(rows, goal.examples)
        # Recomputing each chunk for its backward pass holds one chunk's activations.
        owners = goal.examples.repeat_interleave(lead[1:].numel()).split(most)
        chunks = zip(*(x.flatten(0, 2)[:, None, None].split(most) for x in rows), strict=True)
        again = partial(checkpoint, run, use_reentrant=False, preserve_rng_state=False)
        return torch.cat(list(map(again, chunks, owners))).view(*lead, -1)


def _where(examples: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return a.where(examples.view(-1, *(1,) * (a.dim() - 1)), b)


def _stratified(shape: tuple[int, int, int]) -> Tensor:
    """Numbers in [-1, 1] that cover their range within a few steps, as chance would not."""
    steps, rows, kinds = shape
    strides = torch.tensor([0.5, 0.618034, 0.414214, 0.732051])[:kinds]
    offsets = 0.1 + torch.arange(rows).unsqueeze(1) * 0.29
    return (offsets + torch.arange(steps).view(-1, 1, 1) * strides) % 1 * 2 - 1
