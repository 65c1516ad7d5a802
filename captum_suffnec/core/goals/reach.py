"""``goal="reach"``: a prediction may go past its goal."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from captum_suffnec.core.goals.match import UNBOUNDED, Goal

_BEYOND = 6.0  # log-odds past the goal that a descent aims at, so that it never turns back


@dataclass(frozen=True, eq=False)
class Reach(Goal):
    """Keeping the set gives f(x) or goes past it, and removing it does the same for f_empty."""

    name: ClassVar[str] = "reach"

    def side_gaps(self, predictions: Tensor) -> Tensor:
        return self.side_distances(predictions) * self._falls_short(predictions)

    def gaps(self, predictions: Tensor) -> Tensor:
        """Sets that reach the goal differ within rounding, so the one that goes further wins."""
        gaps, past = super().gaps(predictions), self.weigh(self.side_distances(predictions))
        nearness = (self.scale / (self.scale + past)).nan_to_num().detach()
        return gaps.where(gaps > 0, nearness * self.rounding.unsqueeze(1) / 2)

    def _misses(self, values: Tensor, aims: Tensor) -> Tensor:
        return ((aims - values) * self.span.sign()).relu()

    def loss(self, outputs: Tensor, overshoot: Tensor | float = 0.0) -> Tensor:
        return super().loss(outputs, _BEYOND)

    def margins(self, outputs: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        near, far = super().margins(outputs, share)
        return near, torch.full_like(far, UNBOUNDED)
