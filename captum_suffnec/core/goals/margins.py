"""The game whose predictions say how safely the model's decision stays, or changes."""

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import torch
from torch import Tensor

from captum_suffnec.core.distance import Distance
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.decision import decide
from captum_suffnec.core.model.readout import Readout

# A prediction's columns: each side's margin, and then 1 where that side succeeds. Means over the
# draws make these the mean margins, and the shares of draws that succeed.
MARGINS, SUCCESSES, _WIDTH = slice(0, 2), slice(2, 4), 4
_SURE = 1e4  # the margin over an impossible class, whose log-probability is -inf


class MarginReadout(Readout):
    """Reads how far the decision leads, and how far it trails the rival or else the best other."""

    def __init__(self, readout: Readout, classes: Tensor, rivals: Tensor | None) -> None:
        super().__init__(None, None, len(classes), classes.device)
        self._readout, self._classes, self._rivals = readout, classes, rivals
        self.shape = (_WIDTH,)

    def __call__(self, output: Tensor, examples: Tensor, log_odds: bool = False) -> Tensor:
        def by_row(values: Tensor) -> Tensor:
            return values[examples].repeat_interleave(len(output) // len(examples)).unsqueeze(1)

        decision, own = decide(output, self._readout, examples), by_row(self._classes)
        assert decision is not None
        scores, classes = self._scores(output, examples), decision.classes.unsqueeze(1)
        lead, changed = _lead(scores, own), classes != own
        if self._rivals is None:
            columns = [lead, -lead, ~changed, changed]
        else:
            rival = by_row(self._rivals)
            columns = [lead, _lead(scores, rival), ~changed, changed & (classes == rival)]
        return torch.cat([one.to(lead) for one in columns], 1)

    def _scores(self, output: Tensor, examples: Tensor) -> Tensor:
        """``(rows, classes)``; the two sides of a boundary are two classes."""
        readout, boundary = self._readout, self._readout.boundary
        if boundary is None:
            return output
        if readout.is_probability:
            boundary = math.log(boundary / (1 - boundary))
        above = readout(output, examples, readout.is_probability).reshape(-1, 1) - boundary
        return torch.cat([torch.zeros_like(above), above], 1)


def _lead(scores: Tensor, classes: Tensor) -> Tensor:
    others = scores.scatter(1, classes, -math.inf).amax(1, keepdim=True)
    lead = (scores.gather(1, classes) - others).nan_to_num(math.nan, _SURE, -_SURE)
    return lead + 0 * scores.detach().amax(1, keepdim=True)  # +inf must not pass as a sure class


def _margin_distance(a: Tensor, b: Tensor) -> Tensor:
    return (a - b)[:, MARGINS].abs().amax(1)


@dataclass(frozen=True)
class MarginGame(Game):
    """The same inputs, fills and draws as ``source``, read by a :class:`MarginReadout`."""

    source: Game = field(kw_only=True)
    output_shape: tuple[int, ...] = field(kw_only=True)  # of one row, before any activation

    @classmethod
    def of(cls, game: Game, rivals: Tensor | None) -> "MarginGame":
        assert game.decision is not None
        readout, shapes = MarginReadout(game.readout, game.decision.classes, rivals), []

        def read(examples: Tensor) -> Tensor:
            output = game.model(tuple(x[examples] for x in game.inputs), examples)
            shapes.append(tuple(output.shape[1:]))
            return readout(output, examples)

        shared = {one.name: getattr(game, one.name) for one in fields(Game)}
        shared.update(
            readout=readout,
            distance=Distance(_margin_distance, (_WIDTH,)),
            prediction=torch.cat(game.model.in_passes(read, game.everyone)),
            decision=None,
        )
        return cls(**shared, source=game, output_shape=shapes[0])

    @property
    def values_per_draw(self) -> int:
        return self.source.values_per_draw  # so that both games take the same draws

    @cached_property
    def empty_samples(self) -> Tensor:
        if not self._empties_alike:
            return super().empty_samples
        first = self.everyone[:1]
        nothing = first.new_zeros((1, 1, self.features.count), dtype=torch.bool)
        unread = replace(self, readout=Readout(None, None, 1, first.device))
        outputs = unread.samples(nothing, first).view(-1, *self.output_shape)
        return torch.stack([self.readout(outputs, one) for one in self.everyone.split(1)])
