"""What a single feature does to each side of a set."""

from dataclasses import replace

import torch
from torch import Tensor

from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import side_masks

_PATH_POINTS = 8
# The slope at a whole token says little about its removal. Halfway there it says much, as long
# as most other tokens are whole, so they take turns.
_TURNS, _HALFWAY, _SLOPE_TRUST = 8, 0.45, 0.2


class Effects:
    """First estimates of what each feature adds to ``Goal.values``, by gradients or by flips.

    Tensors have the examples first, and the sides last.
    """

    def __init__(self, objective: Objective, path: FastPath | None) -> None:
        self.objective, self.goal = objective, objective.goal
        self._path, self._has_gradients = path or FastPath(), path is not None
        game = objective.game
        self.fast = objective.on(
            game if self._path == game.path else replace(game, path=self._path)
        )
        self._odds, self.span = self.goal.is_signed and self.goal.in_log_odds, self.goal.span

    def _measure(self, sets: Tensor, places: Tensor) -> Tensor:
        """The values of ``(n, F)`` sets, which belong to the examples at ``places``."""
        goal = self.fast.goal[places]
        return goal.values(goal.predict(sets.unsqueeze(1))).squeeze(1)

    def merit(self, effects: Tensor) -> Tensor:
        """``(E, F)``: how far each feature takes both sides towards their goals."""
        return self.goal.weigh(effects / self.span)

    def overall(self) -> Tensor:
        """``(E, F, sides)`` effects where no set is known yet."""
        allowed = self.objective.allowed
        if not self._has_gradients:
            return self._flips(torch.zeros_like(allowed), allowed)
        points = (torch.arange(_PATH_POINTS, device=allowed.device) + 0.5) / _PATH_POINTS
        return self._slopes(points.view(1, -1, 1) * allowed.unsqueeze(1)).mean(1)

    def near(self, sets: Tensor) -> Tensor:
        """``(E, F, sides)`` effects of having each feature in these sets, rather than not."""
        allowed = self.objective.allowed
        if not self._has_gradients:
            return self._flips(sets, allowed)
        turn = torch.arange(_TURNS, device=sets.device).view(1, -1, 1)
        moved = (allowed.cumsum(1).unsqueeze(1) % _TURNS == turn) & allowed.unsqueeze(1)
        slopes = self._slopes((sets.unsqueeze(1).float() - _HALFWAY * moved).abs())
        return _SLOPE_TRUST * (slopes * moved.unsqueeze(3)).sum(1)

    def _flips(self, sets: Tensor, allowed: Tensor) -> Tensor:
        places, features = allowed.nonzero().unbind(1)
        flipped = features.unsqueeze(1) == torch.arange(sets.shape[1], device=sets.device)
        before = self._measure(sets, torch.arange(len(sets), device=sets.device))
        effects = before.new_zeros(*sets.shape, before.shape[1])
        effects[places, features] = self._measure(sets[places] ^ flipped, places) - before[places]
        return effects.where(~sets.unsqueeze(2), -effects)

    def _slopes(self, sets: Tensor) -> Tensor:
        """``(E, M, F, sides)`` gradients at ``(E, M, F)`` soft sets."""
        game, sides = self.goal.game, self.goal.sides
        examples = self.goal.examples.repeat_interleave(sets.shape[1])
        draws = torch.arange(game.n_step_draws, device=sets.device)
        keep = side_masks(sets.flatten(0, 1).unsqueeze(1), sides)

        def in_chunks() -> Tensor:
            step = max(1, game.rows_per_pass // (len(sides) * len(draws) * game.rows_per_draw))
            chunks = zip(keep.split(step), examples.split(step), strict=True)
            return torch.cat([self._gradient(*chunk, draws) for chunk in chunks])

        gradient = game.model.within_memory(in_chunks).mT.unflatten(0, sets.shape[:2])
        signs = self.span.new_tensor([-1 if side else 1 for side in sides])
        return gradient.nan_to_num(0, 0, 0) * signs

    def _gradient(self, keep: Tensor, examples: Tensor, draws: Tensor) -> Tensor:
        keep, goal = keep.detach().requires_grad_(), replace(self.goal, examples=examples)
        with self._path.searching():
            soft = self.goal.game.relaxed(keep, examples, draws, self._path, self._odds).mean(2)
            values = soft if goal.is_signed else goal.values(soft.unsqueeze(1))
            return torch.autograd.grad(values.sum(), keep)[0]
