"""One training step's questions, and the loss of the network's answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from captum_suffnec.core.checks import Check
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.goals.match import is_trivial
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.model.finite import check_finite
from captum_suffnec.solvers.gradient.penalized import Penalties, bernoulli_sets, penalty
from captum_suffnec.solvers.gradient.relaxed import BARRED, CutAtArea, soft_outputs
from captum_suffnec.validation import check_weight

# Pairs go from the first step to the last.
_SHARPNESS = (5.0, 15.0)
_NOISE = (0.1, 0.02)
_GAP_WEIGHT = 4.0
_LEAK_WEIGHT = 6.0
_TOP_SHARE = {True: 0.85, False: 0.5}  # of questions about the top output, if a probability or not
_GRADIENT_FLOOR = 3.0


class Chances(NamedTuple):
    """``(B,)`` uniform draws that settle each example's question."""

    top: Tensor
    column: Tensor
    size: Tensor


@dataclass(frozen=True)
class Recipe:
    """What the network is to minimise."""

    alpha: float
    sizes: tuple[float, float]
    leak_penalty: float
    penalties: Penalties | None

    def __post_init__(self) -> None:
        check_weight(self.leak_penalty, "leak_penalty")
        pair = isinstance(self.sizes, tuple | list) and len(self.sizes) == 2
        if not (pair and 0 < self.sizes[0] <= self.sizes[1] < 1):
            raise ValueError(
                f"sizes must be two fractions, low and high, between 0 and 1, got {self.sizes!r}."
            )
        if not isinstance(self.penalties, Penalties | None):
            raise TypeError("penalties must be None or solvers.Penalties(l1=..., tv=...).")


def pick_columns(game: Game, chances: Chances) -> Tensor:
    """Mostly the top output, and otherwise any, by how much there is to explain."""
    moves = (game.prediction - game.empty).abs()
    weights = (moves + moves.mean(1, keepdim=True)).cumsum(1)
    drawn = (weights < chances.column.unsqueeze(1) * weights[:, -1:]).sum(1)
    return game.prediction.argmax(1).where(chances.top < _TOP_SHARE[game.is_probability], drawn)


def pick_sizes(game: Game, recipe: Recipe, chances: Chances) -> Tensor:
    low, high = recipe.sizes
    wanted = game.features.available.sum(1) * low * (high / low) ** chances.size
    return wanted.ceil().long().minimum(game.removable.sum(1))


@dataclass(frozen=True)
class Lesson:
    """A batch and its questions.

    Attributes:
        size: ``(B,)``; the features to choose.
        neighbours: ``(B, K)``; the output that is explained, on each example's neighbour.
        noise: ``(B, mask draws, features)``, logistic.
        progress: From 0 to 1 over the run.
        check: It takes the reference's place for the examples that it is fair to.
    """

    game: Game
    recipe: Recipe
    size: Tensor
    neighbours: Tensor
    noise: Tensor
    progress: float
    path: FastPath
    check: Check | None

    def gradient(self, scores: Tensor) -> Tensor:
        """The loss's gradient for ``(B, features)`` scores; zero with nothing to explain."""
        game, gradient = self.game, torch.zeros_like(scores)
        examples = game.everyone[~is_trivial(game) & (self.size > 0)]
        if not len(examples):
            return gradient
        own = scores[examples].detach().requires_grad_()
        goal = Goal(game, examples, self.recipe.alpha)
        with self.path.searching():
            form = self.recipe.penalties
            loss = self._by_area(goal, own) if form is None else self._by_penalty(goal, own, form)
            check_finite(loss, examples, "of a training batch, with features partly removed")
            found = torch.autograd.grad(loss.sum(), own)[0].nan_to_num(0, 0, 0)
        if form is None:  # examples with little to explain have steep losses, and must not rule
            floor = _GRADIENT_FLOOR * game.features.count**-0.5
            found = found / (found.norm(dim=1, keepdim=True) + floor)
        return gradient.index_copy_(0, examples, found)

    def _draws(self, game: Game) -> Tensor:
        return torch.arange(game.n_draws, device=self.size.device)

    def _outputs(self, goal: Goal, sets: Tensor) -> Iterator[tuple[Tensor, Goal, Tensor]]:
        """Yield the places, goal and outputs of the examples under the reference, and the check."""
        fair = self.check.fair[goal.examples] if self.check else goal.examples < 0
        if not fair.all():
            own = goal[~fair]
            yield ~fair, own, soft_outputs(own, sets[~fair], self._draws(own.game), self.path)
        if self.check and fair.any():
            own = replace(goal[fair], game=self.check.game)
            outputs = soft_outputs(own, sets[fair], self._draws(own.game), self.path)
            past = own.side_shortfalls(own.mean(outputs)) == 0  # which a check does not mind
            yield fair, own, outputs.detach().where(past.unsqueeze(3), outputs)

    def _now(self, ends: tuple[float, float]) -> float:
        return ends[0] * (ends[1] / ends[0]) ** self.progress

    def _by_area(self, goal: Goal, scores: Tensor) -> Tensor:
        examples = goal.examples
        noisy = scores + self._now(_NOISE) * self.noise[examples, 0]
        logits = (noisy * self._now(_SHARPNESS)).where(self.game.removable[examples], BARRED)
        sets = CutAtArea.apply(logits, self.size[examples].unsqueeze(1).float(), 0.0).unsqueeze(1)
        loss = goal.scale.new_zeros(len(examples))
        for places, own, outputs in self._outputs(goal, sets):
            gap = own.gaps(own.mean(outputs)) / (1 if own.in_log_odds else own.scale)
            loss[places] = (own.loss(outputs) + _GAP_WEIGHT * gap[:, 0]).to(loss)
        if not (self.recipe.leak_penalty and self.recipe.alpha and self.game.features.smooth):
            return loss
        leak = self._leak(sets, examples, goal.in_log_odds)
        return loss + _LEAK_WEIGHT * self.recipe.alpha * self.recipe.leak_penalty * leak

    def _leak(self, sets: Tensor, examples: Tensor, log_odds: bool) -> Tensor:
        """How far a set's shape alone, kept from a neighbour, moves the output toward f(x)."""
        game = self.game
        swapped = game.with_inputs(tuple(x[neighbours_of(game.everyone)] for x in game.inputs))
        values = swapped.relaxed(sets, examples, self._draws(game), self.path, log_odds)[:, 0]
        goal, empty, own = (v[examples] for v in (game.prediction, game.empty, self.neighbours))
        lacks_evidence = game.distance(own, empty) < game.distance(goal, own)
        if log_odds:
            moved = functional.softplus(values * (goal - empty).sign().unsqueeze(1)).mean((1, 2))
        else:
            moved = (1 - game.distance(goal, values.mean(1)) / game.scale[examples]).relu()
        return moved * lacks_evidence

    def _by_penalty(self, goal: Goal, scores: Tensor, form: Penalties) -> Tensor:
        allowed = self.game.removable[goal.examples]
        sets = bernoulli_sets(scores, self.noise[goal.examples], allowed, form)
        gap = goal.scale.new_zeros(len(scores))
        for places, own, outputs in self._outputs(goal, sets):
            gap[places] = own.gaps(own.mean(outputs))[:, 0].to(gap)
        return gap + penalty(scores.sigmoid() * allowed, self.game.features.grids, allowed, form)


def neighbours_of(everyone: Tensor) -> Tensor:
    """Pair the examples off. Workers get whole pairs, so their number changes nothing."""
    return (everyone ^ 1).clamp_max(len(everyone) - 1)


def standardised(scores: Tensor, allowed: Tensor) -> Tensor:
    """Only the order of scores counts, so the schedule alone sets how sharp a mask is."""
    count = allowed.sum(1, keepdim=True).clamp_min(1)
    centred = (scores - (scores * allowed).sum(1, keepdim=True) / count) * allowed
    return centred * (centred.square().sum(1, keepdim=True) / count + 1e-12).rsqrt()
