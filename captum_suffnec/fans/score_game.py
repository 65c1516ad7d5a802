"""PNS as a game, so that every solver can search for the set that scores highest."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from captum_suffnec.core.distance import Distance
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.sides import BOTH, side_masks
from captum_suffnec.fans.dual_stage import DualStageTest
from captum_suffnec.fans.pool import Part

# The margin's weight: far below a step in PNS, so that it only breaks ties.
_TIE_BREAK = 1e-4
_NEAREST = 32
_SOFTENING = 0.1


@dataclass(frozen=True)
class ScoreGame(Game):
    """A set's "prediction" is its PNS, and its sufficiency gap the shortfall from 1."""

    test: DualStageTest = field(kw_only=True)

    draws_per_step: ClassVar[int] = 1
    rows_per_draw: ClassVar[int] = 2
    can_overshoot: ClassVar[bool] = False

    @classmethod
    def of(cls, test: DualStageTest) -> "ScoreGame":
        shared = {one.name: getattr(test.game, one.name) for one in fields(Game)}
        perfect = torch.full_like(test.game.prediction[:, :1], 1 + _TIE_BREAK)
        shared.update(prediction=perfect, distance=Distance(None, ()))
        game = cls(**shared, test=test)
        game.warm_up()
        return game

    def warm_up(self) -> None:
        """Make the hard passes that a gradient step relies on, before it may not wait for any."""
        _ = self._nearest.outputs, self.reach, self.test.floor

    @property
    def plain(self) -> Game:
        return self.test.game

    @property
    def is_probability(self) -> bool:
        return False

    @cached_property
    def n_draws(self) -> int:
        return self.test.searching.slots.shape[1]

    @cached_property
    def empty(self) -> Tensor:
        return torch.full_like(self.prediction, -_TIE_BREAK)

    @cached_property
    def _full_changes(self) -> Tensor:
        part = self.test.searching
        return self.plain.distance(part.outputs, self.plain.empty.unsqueeze(1))

    @cached_property
    def reach(self) -> Tensor:
        """``(B,)``: how far perturbing everything moves a sample's output, on average."""
        return self._full_changes.mean(1)

    @property
    def trivial(self) -> Tensor:
        """Where not even perturbing everything counts as a change."""
        return (self._full_changes <= self.test.floor.unsqueeze(1)).all(1)

    @cached_property
    def _nearest(self) -> Part:
        """The samples that gradient steps use: those likely to be neighbours for any set."""
        part = self.test.searching
        if self.n_draws <= _NEAREST:
            return part
        everything = torch.ones_like(self.features.available[:1]).unsqueeze(1)
        distances = part.distances(everything, self.everyone)[:, 0, 0]
        return part.take(distances.topk(_NEAREST, largest=False).indices)

    def predict(self, keep: Tensor, examples: Tensor) -> Tensor:
        choice = self.test.choose(keep, examples)
        reach = self.reach[examples].unsqueeze(1)
        margin = choice.margin / (choice.margin.abs() + reach)
        return (choice.pns + _TIE_BREAK * margin.nan_to_num()).unsqueeze(2)

    def relaxed(
        self, keep: Tensor, examples: Tensor, draws: Tensor, path: FastPath, log_odds: bool
    ) -> Tensor:
        """A smooth stand-in for the test: the set's share of the two sides' changes."""
        part = self._nearest
        draws = draws % part.slots.shape[1]
        values = part.game.relaxed(side_masks(1 - keep, BOTH), examples, draws, path, False)
        changes = self.plain.distance(part.outputs[examples][:, None, draws], values)
        on_set, on_rest = changes.unflatten(1, (-1, 2)).unbind(2)
        soft = _SOFTENING * self.reach[examples].view(-1, 1, 1)
        return ((on_set + soft) / (on_set + on_rest + 2 * soft)).unsqueeze(3)
