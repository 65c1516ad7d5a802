"""Searching under a sampled reference: a set gets more draws while its verdict is in doubt."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.objective import Objective

# A gap within this many standard errors of the tolerance is in doubt.
_DOUBT = 2.5
_GROWTH = 8  # of the draws, from stage to stage
# Room for the noise of the last stage and of the report, up to a share of the tolerance.
_STANDARD_ERRORS, _MOST_ROOM = 3, 0.7
_VALUES_PER_CALL = 2**22


class Estimate(NamedTuple):
    """``(E,)`` gaps and their standard errors."""

    gaps: Tensor
    stderr: Tensor

    def with_room(self, tolerance: Tensor) -> Tensor:
        """Gaps so cautious that a set which passes will pass on other draws too."""
        room = (_STANDARD_ERRORS * self.stderr).nan_to_num()
        return self.gaps + room.minimum(_MOST_ROOM * tolerance)


def estimate(objective: Objective, places: Tensor, sets: Tensor) -> Estimate:
    """Measure ``(n, F)`` sets, which belong to the examples at ``places``."""
    game, found = objective.game, []
    step = max(1, _VALUES_PER_CALL // (game.n_draws * game.prediction.shape[1]))
    for at, own in zip(places.split(step), sets.split(step), strict=True):
        part = objective[at]
        measured = measure(part.goal, own, part.goal.sides)
        gaps = part.gaps_of(own.unsqueeze(1), measured.predictions.unsqueeze(1))[:, 0]
        found.append((gaps, part.goal.unify(measured.stderr)))
    return Estimate(*map(torch.cat, zip(*found, strict=True)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Race(Objective):
    """An objective whose verdicts are about as sure as its last stage's, for few of its draws.

    Attributes:
        stages: The same game on ever more draws.
        noise: ``(B,)``: a typical standard error on the search's own draws.
    """

    stages: tuple[Game, ...]
    noise: Tensor

    @property
    def plain(self) -> Objective:
        """The same question on one stage's draws alone."""
        return _as(Objective, self, start=None)

    def gaps_of(self, sets: Tensor, predictions: Tensor) -> Tensor:
        gaps, plain = super().gaps_of(sets, predictions), self.plain
        sets, tolerance = sets.expand(*gaps.shape, -1), self.tolerance.unsqueeze(1)
        stderr = self.noise[self.goal.examples].unsqueeze(1).expand_as(gaps)
        for game in self.stages:
            at = ((gaps - tolerance).abs() < _DOUBT * stderr).nonzero(as_tuple=True)
            if not len(at[0]):
                break
            found = estimate(plain.on(game), at[0], sets[at])
            last = game is self.stages[-1]
            gaps[at] = found.with_room(self.tolerance[at[0]]) if last else found.gaps
            stderr = torch.zeros_like(gaps).index_put(at, found.stderr)
        return gaps


def races_for_a_decision(objective: Objective) -> TypeGuard[Race]:
    """Whether sets are judged by a share of the draws, and no cap can cut the search short."""
    uncapped = objective.game.model.budget is None
    return isinstance(objective, Race) and not objective.goal.is_relative and uncapped


def for_search(objectives: list[Objective]) -> list[Objective]:
    """Put a sweep's objectives on the search's draws, as races where more draws can be had."""
    first = objectives[0]
    search, last = first.game.at("search"), first.game.at("validation")
    objectives = [objective.on(search) for objective in objectives]
    # A smooth set has too many features for luck to choose it, and is trimmed along its ranking.
    affordable = not (search.features.smooth or search.expensive or search.rationed)
    if not (first.minimises_size and affordable and last.n_draws > search.n_draws):
        return objectives
    stages, draws = [], search.n_draws * _GROWTH
    while 2 * draws <= last.n_draws:
        stages.append(replace(search, n_samples=draws))
        draws *= _GROWTH
    return [_as(Race, one, stages=(*stages, last), noise=one.goal.stderr()) for one in objectives]


def _as(kind: type[Objective], objective: Objective, **changes: Any) -> Objective:
    own = {field.name: getattr(objective, field.name) for field in fields(Objective)}
    return kind(**own | changes)
