"""The dual-stage test: PN, PS and PNS of a set."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from captum_suffnec.core.arguments import rows_of
from captum_suffnec.core.game import Game
from captum_suffnec.fans.pool import Part
from captum_suffnec.fans.score import FANSScore, probabilities
from captum_suffnec.fans.split import generated_parts, given_parts
from captum_suffnec.interface.keywords import PoolKeywords
from captum_suffnec.validation import check_count

FEWEST_NEIGHBOURS = 10
_MULTIPLES = (1.0, 1.5, 2.25, math.inf)
# Radii stop at this many spreads. Unrelated rows lie sqrt(2) spreads apart, so past it
# everything would pass for a neighbour.
_WIDEST = 1.2
_THRESHOLDS = 24
_FEWEST_TO_SEARCH = 64  # so that most sets find neighbours in an unweighted subsample
_VALUES_PER_BLOCK = 2**23


class Choice(NamedTuple):
    """The best radii and threshold for ``(E, M)`` sets, and what they score."""

    pns: Tensor
    margin: Tensor  # the mean change on the set, less that on the rest
    threshold: Tensor
    radius: Tensor
    widest: Tensor


class DualStageTest:
    """Chooses b and c on one part of the pool, and reports on the other."""

    def __init__(
        self,
        game: Game,
        samples: Any = None,
        noise: float | None = None,
        radius: float | None = None,
        threshold: float | None = None,
        resample_size: int | None = None,
    ) -> None:
        for name, value in (("radius", radius), ("threshold", threshold)):
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise ValueError(f"{name} must be a number of 0 or more, got {value!r}.")
        if resample_size is not None:
            check_count(resample_size, "resample_size", least=FEWEST_NEIGHBOURS)
        self.game, self.generated = game, samples is None
        self._radius, self._threshold, self._resample_size = radius, threshold, resample_size
        if self.generated:
            self.choosing, self._reporting = generated_parts(game, noise)
        elif noise is not None or game.n_samples is not None:
            raise ValueError(
                "noise and n_samples describe the default pool: drop them, or samples."
            )
        else:
            self.choosing, self._reporting = given_parts(game, samples, None in (radius, threshold))

    @cached_property
    def searching(self) -> Part:
        """The choosing part, cut down to what may be evaluated. It is already shuffled."""
        if self._resample_size is None:
            return self.choosing
        places = torch.arange(self.choosing.slots.shape[1], device=self.game.everyone.device)
        return self.choosing.take(places[None, : max(self._resample_size, _FEWEST_TO_SEARCH)])

    @property
    def rows(self) -> tuple[int, int]:
        """The most rows of one example that prepare a search, and that then score its set."""
        size, searched = self._resample_size, self.searching.slots.shape[1]
        counts = [part.slots.shape[1] for part in (self.choosing, self._reporting)]
        scored = sum(n if size is None or n <= size else 2 * size for n in counts)
        return 5 * searched, 3 * scored

    @property
    def floor(self) -> Tensor:
        """``(B,)``: the least threshold that may be chosen."""
        if self._threshold is None:
            return self.searching.noise_threshold
        return torch.full_like(self.game.prediction[:, 0], self._threshold)

    def choose(self, sets: Tensor, examples: Tensor) -> Choice:
        """Return the best that ``(E or 1, M, F)`` sets do on the searching part."""

        def block(own: Tensor, chunk: Tensor) -> tuple[Tensor, ...]:
            return self._best(self.searching, own, chunk, self.radii(self.searching, own, chunk))

        return Choice(*_in_blocks(block, self.searching, sets, examples))

    def radii(self, part: Part, sets: Tensor, examples: Tensor) -> Tensor:
        """``(E, M, 2, candidates)``, widest last."""
        if self._radius is not None:
            return part.weights.new_full((len(examples), sets.shape[1], 2, 1), self._radius)
        scott, spread = (values.unsqueeze(3) for values in part.scott(sets, examples))
        radii = (scott * scott.new_tensor(_MULTIPLES)).fmin(_WIDEST * spread)
        if self.generated:  # noisy copies are all neighbours by construction
            radii[..., -1] = math.inf
        return radii

    def _best(self, part: Part, sets: Tensor, examples: Tensor, radii: Tensor) -> Choice:
        changes, weights = part.changes(sets, examples), part.weights[examples].unsqueeze(1)
        inside = part.distances(sets, examples).unsqueeze(3) <= radii.unsqueeze(4)
        members = inside * weights.unsqueeze(3)
        counts = members.sum(4, keepdim=True)
        thresholds = self._thresholds(changes, examples)
        on_set, on_rest = changes.unsqueeze(4).unbind(2)
        events = (on_set > thresholds.unsqueeze(2)) & (on_rest <= thresholds.unsqueeze(2))
        rates = members @ events.unsqueeze(2).to(members) / counts.clamp_min(1)
        if self._radius is None:
            rates = rates.masked_fill(counts < FEWEST_NEIGHBOURS, -1)
        # Given the threshold, each side's radius is a choice of its own. Ties go to the wider.
        rates, from_widest = rates.flip(3).max(3)
        pns = rates.clamp_min(0).mean(2)
        tied = (pns == pns.amax(2, keepdim=True)).cumsum(2)
        middle = (2 * tied < tied[..., -1:]).sum(2, keepdim=True)  # furthest from both failures
        which = from_widest.take_along_dim(middle.unsqueeze(2), 3)
        return Choice(
            pns=pns.amax(2),
            margin=(on_set - on_rest).mean((2, 3)),
            threshold=thresholds.take_along_dim(middle, 2).squeeze(2),
            radius=radii.flip(3).take_along_dim(which, 3).squeeze(3),
            widest=radii[..., -1],
        )

    def _thresholds(self, changes: Tensor, examples: Tensor) -> Tensor:
        """``(E, M, candidates)``, from the floor towards the largest change."""
        floor = self.floor[examples].view(-1, 1, 1)
        count = _THRESHOLDS if self._threshold is None else 1
        steps = (torch.arange(count, device=changes.device) / count) ** 2
        return floor + steps * (changes[:, :, 0].amax(2, keepdim=True) - floor).clamp_min(0)

    def score(self, sets: Tensor) -> FANSScore:
        """Test ``(B, F)`` sets on the reporting part."""
        sets, everyone = sets.unsqueeze(1), self.game.everyone
        radius, widest, threshold = self._settings(sets)
        (distances,) = _in_blocks(
            lambda *block: (self._reporting.distances(*block),), self._reporting, sets, everyone
        )

        def members(limit: Tensor) -> Tensor:
            return (distances <= limit.unsqueeze(3)).squeeze(1) * self._reporting.weights

        radius = radius.where(members(radius).sum(2).unsqueeze(1) >= FEWEST_NEIGHBOURS, widest)
        counts = members(radius).sum(2).long()
        part = self._affordable(replace(self._reporting, weights=members(radius)))
        changes, noise = part.changes(sets, everyone).squeeze(1), self.searching.noise_threshold
        found = probabilities(changes, part.weights, threshold.squeeze(1))
        found["pns_at_noise"] = probabilities(changes, part.weights, noise)["pns"]
        sparse = (counts < FEWEST_NEIGHBOURS).any(1)
        if self._radius is None:
            found = {name: values.masked_fill(sparse, math.nan) for name, values in found.items()}
        return FANSScore(
            **found,
            threshold=threshold.squeeze(1),
            noise_threshold=noise,
            radius=radius.squeeze(1),
            n_neighbours=counts,
            status=["sparse" if flag else "found" for flag in sparse.tolist()],
        )

    def _settings(self, sets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each example's radii, widest radii and threshold."""
        everyone, part = self.game.everyone, self.choosing
        if self._radius is not None and self._threshold is not None:
            radius = self.radii(part, sets, everyone).squeeze(3)
            return radius, radius, self.floor.unsqueeze(1)

        def geometry(own: Tensor, chunk: Tensor) -> tuple[Tensor, ...]:
            radii = self.radii(self.choosing, own, chunk)
            return radii, self.choosing.distances(own, chunk) <= radii[..., -1:]

        radii, near = _in_blocks(geometry, part, sets, everyone)
        if self._resample_size is not None:
            part = self._affordable(replace(part, weights=near.squeeze(1) * part.weights))
        blocks = _in_blocks(lambda s, e: self._best(part, s, e, radii[e]), part, sets, everyone)
        choice = Choice(*blocks)
        return choice.radius, choice.widest, choice.threshold

    def _affordable(self, part: Part) -> Part:
        """Sampling-importance-resampling: draw each side's samples by their weights."""
        size = self._resample_size
        if size is None or part.slots.shape[1] <= size:
            return part
        cumulative = part.weights.cumsum(2)
        total = cumulative[..., -1:]
        # Evenly spaced draws; a neighbourhood smaller than that is taken whole, once.
        order, taken = torch.arange(size, device=total.device), total.clamp_max(size)
        start = float(torch.rand((), generator=self.game.generator("resample")))
        marks = ((order + start) * total / taken.clamp_min(1)).floor().minimum(total - 1)
        places = torch.searchsorted(cumulative, marks, right=True)
        own_side = torch.eye(2, device=total.device).repeat_interleave(size, 1)
        weights = own_side * (order < taken).flatten(1).unsqueeze(1)
        return replace(part.take(places.flatten(1)), weights=weights.to(total))


def split_pool_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the test's own keywords, and the others."""
    others = dict(options)
    return {
        name: others.pop(name) for name in PoolKeywords.__annotations__ if name in others
    }, others


def _in_blocks(
    function: Callable[[Tensor, Tensor], tuple[Tensor, ...]],
    part: Part,
    sets: Tensor,
    examples: Tensor,
) -> tuple[Tensor, ...]:
    """Apply ``function`` to bounded blocks of sets and examples, and join its results."""
    width = _THRESHOLDS + 2 * part.base.prediction.shape[1]
    pairs = max(1, _VALUES_PER_BLOCK // (2 * part.n_elements + width * part.slots.shape[1]))
    rows = []
    for places in torch.arange(len(examples)).split(max(1, pairs // sets.shape[1])):
        blocks = [function(own, examples[places]) for own in rows_of(sets, places).split(pairs, 1)]
        rows.append([torch.cat(column, 1) for column in zip(*blocks, strict=True)])
    return tuple(torch.cat(column) for column in zip(*rows, strict=True))
