"""Parts of the pool: how far their samples lie from the input, and how perturbing moves them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.arguments import Tensors, rows_of
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.removal import Removal
from captum_suffnec.core.sides import BOTH, side_masks
from captum_suffnec.fans.sources import Source

_FAINT_NOISE, _FAINT_DRAWS = 0.01, 3
_ELEMENTS_PER_BLOCK = 2**22


@dataclass(frozen=True)
class _PoolRemoval(Removal):
    """A removal whose draws vary the kept values, not the fill."""

    source: Source
    slots: Tensor
    shake: Tensor | None = None  # (draws, ...) noise; each slot then stands that many times

    @property
    def population(self) -> int:
        return self.slots.shape[1]

    @cached_property
    def finite(self) -> bool:
        return self.source.finite

    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor:
        return torch.arange(n_samples, device=self.slots.device)

    def kept_values(self, examples: Tensor, draws: Tensor | None) -> Tensor:
        assert draws is not None
        rows = self.source.rows(examples, rows_of(self.slots, examples)[:, draws])
        if self.shake is None or not rows.is_floating_point():
            return rows
        scale = self.source.scale[examples]
        if self.fixed is not None:
            scale = scale * ~rows_of(self.fixed, examples)
        return rows.addcmul(scale.unsqueeze(1), self.shake[draws % len(self.shake)]).to(rows.dtype)

    @cached_property
    def _only_draw(self) -> Tensor | None:
        return super().draw(1, torch.Generator())

    def _values(self, x: Tensor, keep: Tensor, examples: Tensor, draws: Tensor | None) -> Tensor:
        if isinstance(self.fill, Tensor):
            return super()._values(x, keep, examples, draws)
        # Each sample's holes are filled from its own kept values.
        samples = self.kept_values(examples, draws).unsqueeze(1)
        lead = (len(examples), keep.shape[1], samples.shape[2])
        x, keep = (v.expand(*lead, *v.shape[3:]).flatten(0, 2) for v in (samples, keep[:, :, None]))
        filled = super()._values(x.unsqueeze(1), keep.unsqueeze(1), examples, self._only_draw)
        return filled[:, 0, 0].unflatten(0, lead)


@dataclass(frozen=True)
class _PoolGame(Game):
    """Copies of a row of ids often agree on all that a set keeps, and then need only one pass."""

    def outputs(self, rows: Tensors, examples: Tensor, path: FastPath, log_odds: bool) -> Tensor:
        if any(x.is_floating_point() for x in rows):
            return super().outputs(rows, examples, path, log_odds)
        lead = rows[0].shape[:3]
        owners, flat = examples.repeat_interleave(lead[1:].numel()), [x.flatten(0, 2) for x in rows]
        keys = torch.cat([x.reshape(len(x), x[0].numel()).long() for x in (owners, *flat)], 1)
        first, inverse = distinct_rows(keys)
        distinct = tuple(x[first][:, None, None] for x in flat)
        return super().outputs(distinct, owners[first], path, log_odds)[inverse].view(*lead, -1)


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where each distinct row first stands, and which of them every row is."""
    values = np.ascontiguousarray(rows.cpu().numpy())
    as_bytes = values.view(f"V{values[0].nbytes}")[:, 0]  # far quicker to sort than rows
    _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    return torch.tensor(first, device=rows.device), torch.tensor(inverse, device=rows.device)


@dataclass(frozen=True)
class Part:
    """Some slots of the pool. An axis of length 2 holds the set's side, then the rest's.

    Attributes:
        slots: ``(B or 1, n)``.
        weights: ``(B, 2, n)``; 1 where a slot counts for a side's neighbourhood, else 0.
    """

    base: Game
    sources: Sequence[Source]
    slots: Tensor
    weights: Tensor

    def take(self, places: Tensor) -> "Part":
        """Keep these ``(B or 1, m)`` places."""
        slots = self.slots.take_along_dim(places, 1)
        part = replace(self, slots=slots, weights=self.weights.take_along_dim(places[:, None], 2))
        if "outputs" in vars(self):
            vars(part)["outputs"] = self.outputs.take_along_dim(places.unsqueeze(2), 1)
        return part

    def input_alone(self) -> "Part":
        """The input, as a pool of one."""
        part = replace(self, slots=self.slots.new_zeros(1, 1), weights=self.weights[..., :1])
        vars(part)["outputs"] = self.base.prediction.unsqueeze(1)
        return part

    def _game(self, slots: Tensor, shakes: Sequence[Tensor | None]) -> Game:
        removals = tuple(
            _PoolRemoval(source.inputs, source.reference, source.fixed, source, slots, shake)
            for source, shake in zip(self.sources, shakes, strict=True)
        )
        return replace(
            _PoolGame(**fields_of(self.base)), removals=removals, n_samples=slots.shape[1]
        )

    @cached_property
    def game(self) -> Game:
        """The game whose draws are these samples."""
        return self._game(self.slots, [None] * len(self.sources))

    @cached_property
    def outputs(self) -> Tensor:
        """``(B, n, K)``: f at each sample."""
        return _unperturbed(self.game)

    @cached_property
    def noise_threshold(self) -> Tensor:
        """``(B,)``: the largest standard deviation of the output under faint noise."""
        generator = self.base.generator("faint")
        shapes = [(_FAINT_DRAWS, *source.inputs.shape[1:]) for source in self.sources]
        shakes = [torch.randn(shape, generator=generator) * _FAINT_NOISE for shape in shapes]
        slots = self.slots.repeat_interleave(_FAINT_DRAWS, 1)
        shaken = _unperturbed(self._game(slots, [shake.to(slots.device) for shake in shakes]))
        centre = self.outputs.unsqueeze(2)
        moves = self.base.distance(centre, shaken.unflatten(1, (-1, _FAINT_DRAWS)))
        rounding = self.base.distance(centre, centre * (1 + 4 * self.base.model.epsilon)).abs()
        return moves.square().mean(2).sqrt().maximum(rounding.squeeze(2)).amax(1)

    def changes(self, sets: Tensor, examples: Tensor) -> Tensor:
        """``(E, M, 2, n)``: how far perturbing each side moves each sample's output."""
        keep = side_masks(~sets, BOTH)
        inverse: Tensor | slice = slice(None)
        if len(sets) == 1 and sets.shape[1] > 1:  # a set and its complement need the same passes
            first, inverse = distinct_rows(keep[0])
            keep = keep[:, first]
        values = self.game.samples(keep, examples)
        moves = self.base.distance(self.outputs[examples].unsqueeze(1), values)[:, inverse]
        return moves.unflatten(1, (-1, 2))

    def distances(self, sets: Tensor, examples: Tensor) -> Tensor:
        """``(E, M, 2, n)``: each sample's 2-norm distance from the input, on each side."""
        sides = self._elements(sets, examples)
        squares = [sides @ offsets.square_().mT for offsets in self._offsets(examples)]
        return torch.cat(squares, 2).sqrt().unflatten(1, (-1, 2))

    def scott(self, sets: Tensor, examples: Tensor) -> tuple[Tensor, Tensor]:
        """``(E, M, 2)``: Scott's radius on each side, and the pool's spread there."""
        n, sides = self.slots.shape[1], self._elements(sets, examples)
        moments = (torch.stack([o.sum(1), o.square().sum(1)]) for o in self._offsets(examples))
        mean, square = sum(moments, next(moments)) / n
        variance = (square - mean.square()).clamp_min(0)
        spread = (sides @ variance.unsqueeze(2)).sqrt().view(len(examples), -1, 2)
        dimensions = sides.sum(2).unflatten(1, (-1, 2))
        return spread * n ** (-1 / (dimensions + 4)), spread

    def _elements(self, sets: Tensor, examples: Tensor) -> Tensor:
        """``(E, 2 M, elements)``: 1 on each side's elements, but for fixed ones."""
        parts = []
        masks = self.base.features.expand(side_masks(sets, BOTH), examples)
        for mask, source in zip(masks, self.sources, strict=True):
            if source.fixed is not None:
                mask = mask & ~rows_of(source.fixed, examples).unsqueeze(1)
            lead, shape = (len(examples), mask.shape[1]), source.inputs.shape[1:]
            parts.append(mask.expand(*lead, *shape).reshape(*lead, math.prod(shape)))
        return torch.cat(parts, 2).to(self.weights)

    def _offsets(self, examples: Tensor) -> Iterator[Tensor]:
        """Yield blocks of samples less the input, ``(E, some of n, elements)``."""
        step = max(1, _ELEMENTS_PER_BLOCK // (len(examples) * self.n_elements))
        for slots in rows_of(self.slots, examples).split(step, 1):
            parts = []
            for source in self.sources:
                x = source.inputs[examples].unsqueeze(1)
                offset = source.rows(examples, slots).to(self.weights) - x.to(self.weights)
                parts.append(offset.reshape(*offset.shape[:2], x[0].numel()).nan_to_num_(0))
            yield parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    @property
    def n_elements(self) -> int:
        return sum(source.inputs[0].numel() for source in self.sources)


def _unperturbed(game: Game) -> Tensor:
    everything = game.everyone.new_ones((1, 1, game.features.count), dtype=torch.bool)
    return game.samples(everything, game.everyone).squeeze(1)


def fields_of(game: Game) -> dict[str, Any]:
    """What builds another kind of game on the same problem."""
    return {one.name: getattr(game, one.name) for one in fields(Game)}
