"""Each side of a set as one number, and what a single feature does to that number."""

from dataclasses import replace

import torch
from torch import Tensor

from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import (
    side_distances,
    side_goals,
    side_masks,
    side_predictions,
    side_starts,
    weigh,
)
from captum_suffnec.solvers.discrete.cache import is_signed
from captum_suffnec.solvers.gradient.relaxed import Task

_PATH_POINTS = 8
# The slope at a whole token says little about its removal. Halfway there it says much, as long
# as most other tokens are whole, so they take turns.
_TURNS, _HALFWAY, _SLOPE_TRUST = 8, 0.45, 0.2
_LOG_ODDS_WEIGHT = 0.1  # keeps a search moving where a probability has saturated


class Effects:
    """Values are log-odds for a probability, a scalar output as it is, and otherwise the gap.

    Tensors have the task's examples first, and the sides last.
    """

    def __init__(self, task: Task, path: FastPath | None) -> None:
        self.task, self._path, self._has_gradients = task, path or FastPath(), path is not None
        game, examples, sides = task.game, task.examples, task.objective.sides
        self._fast = replace(game, path=self._path)
        self._signed, self._odds = is_signed(game), is_signed(game) and game.is_probability
        self._scale = game.scale[examples].view(-1, 1, 1)
        self._goals = self._values(side_goals(game, examples, sides), examples).unsqueeze(1)
        starts = self._values(side_starts(game, examples, sides), examples).unsqueeze(1)
        self.span = self._goals - starts

    def measure(self, sets: Tensor, places: Tensor, exact: bool = False) -> Tensor:
        """The values of ``(n, F)`` sets, which belong to the task's examples at ``places``."""
        game, examples = self.task.game if exact else self._fast, self.task.examples[places]
        predictions = side_predictions(game, sets.unsqueeze(1), examples, self.task.objective.sides)
        return self._values(predictions.squeeze(1), examples)

    def gaps(self, values: Tensor) -> Tensor:
        """Unified gaps of ``(E, M, sides)`` values, as shares of rho(f(x), f_empty)."""
        missed = values.sigmoid() - self._goals.sigmoid() if self._odds else values - self._goals
        return weigh(missed.abs() / self._scale, self.task.objective.alpha)

    def costs(self, values: Tensor) -> Tensor:
        """Gaps that tell saturated probabilities apart."""
        if not self._odds:
            return self.gaps(values)
        far = weigh(((values - self._goals) / self.span).abs(), self.task.objective.alpha)
        return self.gaps(values) + _LOG_ODDS_WEIGHT * far

    def merit(self, effects: Tensor) -> Tensor:
        """``(E, F)``: how far each feature takes both sides towards their goals."""
        return weigh(effects / self.span, self.task.objective.alpha)

    def overall(self, allowed: Tensor) -> Tensor:
        """``(E, F, sides)`` effects where no set is known yet."""
        if not self._has_gradients:
            return self._flips(torch.zeros_like(allowed), allowed)
        points = (torch.arange(_PATH_POINTS, device=allowed.device) + 0.5) / _PATH_POINTS
        return self._slopes(points.view(1, -1, 1) * allowed.unsqueeze(1)).mean(1)

    def near(self, sets: Tensor, allowed: Tensor) -> Tensor:
        """``(E, F, sides)`` effects of having each feature in these sets, rather than not."""
        if not self._has_gradients:
            return self._flips(sets, allowed)
        turn = torch.arange(_TURNS, device=sets.device).view(1, -1, 1)
        moved = (allowed.cumsum(1).unsqueeze(1) % _TURNS == turn) & allowed.unsqueeze(1)
        slopes = self._slopes((sets.unsqueeze(1).float() - _HALFWAY * moved).abs())
        return _SLOPE_TRUST * (slopes * moved.unsqueeze(3)).sum(1)

    def _values(self, predictions: Tensor, examples: Tensor) -> Tensor:
        game, sides = self.task.game, self.task.objective.sides
        if self._signed:
            return (predictions.logit(1e-7) if self._odds else predictions).squeeze(2)
        return side_distances(game, predictions, side_goals(game, examples, sides), sides)

    def _flips(self, sets: Tensor, allowed: Tensor) -> Tensor:
        places, features = allowed.nonzero().unbind(1)
        flipped = features.unsqueeze(1) == torch.arange(sets.shape[1], device=sets.device)
        before = self.measure(sets, torch.arange(len(sets), device=sets.device))
        effects = before.new_zeros(*sets.shape, before.shape[1])
        effects[places, features] = self.measure(sets[places] ^ flipped, places) - before[places]
        return effects.where(~sets.unsqueeze(2), -effects)

    def _slopes(self, sets: Tensor) -> Tensor:
        """``(E, M, F, sides)`` gradients at ``(E, M, F)`` soft sets."""
        game, sides = self.task.game, self.task.objective.sides
        examples = self.task.examples.repeat_interleave(sets.shape[1])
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
        keep = keep.detach().requires_grad_()
        with self._path.searching():
            soft = self.task.game.relaxed(keep, examples, draws, self._path, self._odds).mean(2)
            values = soft if self._signed else self._values(soft, examples)
            return torch.autograd.grad(values.sum(), keep)[0]
