"""PNS as a game, so that every solver can search for the set that scores highest."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from captum_suffnec.core.distance import Distance
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import BOTH, side_masks
from captum_suffnec.fans.dual_stage import DualStageTest
from captum_suffnec.fans.pool import Part, fields_of

# The margin's weight: far below a step in PNS, so that it only breaks ties.
_TIE_BREAK = 1e-4
_NEAREST, _FEW = 32, 8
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
        shared = fields_of(test.game)
        perfect = torch.full_like(test.game.prediction[:, :1], 1 + _TIE_BREAK)
        shared.update(prediction=perfect, distance=Distance(None, ()))
        game = cls(**shared, test=test)
        game.warm_up()
        return game

    def warm_up(self) -> None:
        """Make the hard passes that a gradient step relies on, before it may not wait for any."""
        _ = self.reach, self.test.floor, self.nearest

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
    def nearest(self) -> Part:
        """The samples that gradient steps use: those likely to be neighbours for any set."""
        part = self.test.searching
        if self.n_draws <= _NEAREST:
            return part
        everything = torch.ones_like(self.features.available[:1]).unsqueeze(1)
        distances = part.distances(everything, self.everyone)[:, 0, 0]
        return part.take(distances.topk(_NEAREST, largest=False).indices)

    @property
    def signed(self) -> bool:
        """Whether a change is the absolute difference of two numbers."""
        return self.plain.distance.function is None and not self.plain.distance.shape

    @cached_property
    def direction(self) -> Tensor:
        """``(B, 1)``: 1 where a single output lies above f_empty around the input, else -1."""
        return torch.where(self.nearest.outputs.mean(1) >= self.plain.empty, 1.0, -1.0)

    @property
    def frugal(self) -> bool:
        """Whether rows are to be spared: those of a large model, or of any model of tokens."""
        ids = not any(x.is_floating_point() for x in self.inputs)
        return self.has_dear_rows or ids or self.features.per_token

    @cached_property
    def at_input(self) -> Part:
        return self.test.searching.input_alone()

    @cached_property
    def few(self) -> Part:
        """Enough samples for a first look at a set."""
        places = torch.arange(min(_FEW, self.n_draws), device=self.everyone.device)
        return self.at_input if self.frugal else self.nearest.take(places.unsqueeze(0))

    def shares(self, part: Part, sets: Tensor, examples: Tensor) -> Tensor:
        """``(E, M)``: each hard set's share of the two sides' mean changes on these samples."""
        return self._share(part.changes(sets, examples).mean(3, keepdim=True), examples)[..., 0]

    def _share(self, changes: Tensor, examples: Tensor) -> Tensor:
        on_set, on_rest = changes.unbind(2)
        soft = _SOFTENING * self.reach[examples].view(-1, 1, 1)
        return (on_set + soft) / (on_set + on_rest + 2 * soft)

    def predict(self, keep: Tensor, examples: Tensor) -> Tensor:
        choice = self.test.choose(keep, examples)
        reach = self.reach[examples].unsqueeze(1)
        margin = choice.margin / (choice.margin.abs() + reach)
        return (choice.pns + _TIE_BREAK * margin.nan_to_num()).unsqueeze(2)

    def relaxed(
        self, keep: Tensor, examples: Tensor, draws: Tensor, path: FastPath, log_odds: bool
    ) -> Tensor:
        """A smooth stand-in for the test: the set's share of the two sides' changes."""
        part = self.nearest
        draws = draws % part.slots.shape[1]
        values = part.game.relaxed(side_masks(1 - keep, BOTH), examples, draws, path, False)
        changes = self.plain.distance(part.outputs[examples][:, None, draws], values)
        return self._share(changes.unflatten(1, (-1, 2)), examples).unsqueeze(3)


def scores_of(objective: Objective) -> ScoreGame:
    """The game of one of FANS's objectives."""
    assert isinstance(objective.game, ScoreGame)
    return objective.game
