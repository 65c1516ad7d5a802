"""A second fill for some steps of a search, so that a set does not lean on its baseline."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.removal import Removal
from captum_suffnec.references import Blur

_SIGMA_PER_LENGTH = 1 / 16
# A haze must take the prediction this near to f_empty, as a share of the whole way.
_LEFT_OVER = 0.25


@dataclass(frozen=True)
class _GroupRemoval(Removal):
    """Its fill has rows only for one group's examples, which ``places`` finds."""

    places: Tensor

    def fixed_fill(self, examples: Tensor) -> Tensor:
        assert isinstance(self.fill, Tensor)
        return self.fill[self.places[examples]]


class Haze:
    """A game whose images are filled by their baseline or by their own blur, as it is switched.

    Against a flat fill, a set's outline draws edges that the image never had.
    """

    def __init__(self, objective: Objective) -> None:
        game, examples = objective.game, objective.goal.examples
        places = torch.zeros_like(game.everyone)
        places[examples] = game.everyone[: len(examples)]
        self._fills: list[tuple[Tensor, Tensor, Tensor]] = []  # in use, baseline, blur
        removals = list(game.removals)
        for index in _images(game):
            removal, dims = removals[index], game.features.smooth_dims[index]
            x = removal.inputs[examples]
            side = math.prod(x.shape[dim] for dim in dims) ** (1 / len(dims))
            blur = Blur(side * _SIGMA_PER_LENGTH).baseline(x, dims)
            self._fills.append((blur.clone(), removal.fixed_fill(examples), blur))
            removals[index] = _GroupRemoval(
                removal.inputs, self._fills[-1][0], removal.fixed, places
            )
        self.game = replace(game, removals=tuple(removals))
        nothing = torch.zeros_like(game.features.available[:1]).unsqueeze(1)
        hazy = self.game.predict(nothing, examples)[:, 0]
        for removal in removals:
            _ = removal.finite  # read on the host now, since a step may not
        self._removes = (
            game.distance(hazy, game.empty[examples]) <= _LEFT_OVER * game.scale[examples]
        )

    @staticmethod
    def suits(objective: Objective) -> bool:
        """A smallest set has no room to spare, and only a kept set shows the model its outline."""
        game = objective.game
        has_room = not objective.minimises_size and objective.goal.alpha > 0
        return has_room and game.is_probability and bool(_images(game))

    def switch(self, on: Tensor) -> Tensor:
        """Set the fill for the next passes. Return ``(E, 1)``: which examples are now hazy."""
        hazy = self._removes & (on > 0)
        for fill, baseline, blur in self._fills:
            torch.lerp(baseline, blur, hazy.view(-1, *(1,) * (fill.dim() - 1)).to(fill), out=fill)
        return hazy.unsqueeze(1)


def _images(game: Game) -> list[int]:
    """The inputs that have two or more smooth dimensions, and a finite baseline."""
    pairs = zip(game.removals, game.features.smooth_dims, strict=True)
    return [
        index
        for index, (removal, dims) in enumerate(pairs)
        if len(dims) > 1 and removal.inputs.is_floating_point() and removal.finite
    ]
