"""Screening sets on the input alone, so that only a few are tested on the whole pool."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from captum_suffnec.core.objective import Objective
from captum_suffnec.fans.score_game import ScoreGame, scores_of
from captum_suffnec.solvers.discrete.beam_search import Search
from captum_suffnec.solvers.discrete.cache import Cache, Caches, from_rows, to_rows

_FINALISTS = 5


@dataclass(frozen=True)
class _ShareGame(ScoreGame):
    """A set's "prediction" is its share of the two sides' changes, at the input itself."""

    n_draws: ClassVar[int] = 1

    def predict(self, keep: Tensor, examples: Tensor) -> Tensor:
        return self.shares(self.at_input, keep, examples).unsqueeze(2)


def shortlist(objective: Objective, drafts: Tensor) -> tuple[Tensor, Tensor]:
    """Run a beam from ``(E, F)`` drafts, and list the best other sets that it meets.

    Returns:
        ``(E, finalists, F)`` sets, best first and padded with empty ones; and ``(E,)`` flags of
        the examples whose sets all look alike, since the model is flat at the input.
    """
    game = _ShareGame.of(scores_of(objective).test)
    caches = Caches(replace(objective.on(game), leaders=None))
    pairs = list(zip(caches.of[0], from_rows(drafts), strict=True))
    searches = (Search(cache, 1, game.has_dear_rows).run([draft]) for cache, draft in pairs)
    caches.run(dict(enumerate(searches)))
    ranked = [_ranked(cache, draft) for cache, draft in pairs]
    finalists = [one for own in ranked for one in (own + [0] * _FINALISTS)[:_FINALISTS]]
    gaps = [{cache.gaps[one] for one in own} for (cache, _), own in zip(pairs, ranked, strict=True)]
    blind = drafts.new_tensor([len(own) <= 1 for own in gaps])
    return to_rows(finalists, drafts).unflatten(0, (-1, _FINALISTS)), blind


def _ranked(cache: Cache, draft: int) -> list[int]:
    most = int(cache.objective.max_size)
    sets = [one for one in cache.gaps if 0 < one.bit_count() <= most and one != draft]
    return sorted(sets, key=lambda one: (cache.gaps[one], one.bit_count()))
