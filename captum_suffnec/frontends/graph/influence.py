"""What each feature does in the intact graph, which ranks those outside the set."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.explanation import Explanation

_MOST_RUNS, _MOST_NEAREST = 64, 32
_OUTSIDE_THE_SET = 0.499  # the highest attribution there
_NEARNESS = 1e-4  # its weight, which only settles ties


@dataclass(frozen=True)
class Influence:
    """A search drops features in graphs that it has cut down, where their order says little.

    Attributes:
        full: The output of the intact graph.
        empty: The output with every feature removed.
        scores: ``(features,)`` in [0, 1]: how far the output moves without each one.
        n_rows: The rows that this took.
    """

    full: Tensor
    empty: Tensor
    scores: Tensor
    n_rows: int

    @classmethod
    def measure(
        cls, run: Callable[[Tensor], Tensor], places: Tensor, nearest_first: bool, most: int | None
    ) -> "Influence":
        """Remove only the nearest features, one by one; or else all of them, in runs if many.

        Args:
            run: Gives ``(R, K)`` outputs for ``(R, features)`` bool rows.
            places: The features' numbers.
            nearest_first: Whether those rise with the distance from a node.
            most: A bound on the removals.
        """
        n_runs = min(
            len(places), _MOST_NEAREST if nearest_first else _MOST_RUNS, most or _MOST_RUNS
        )
        runs = places.clamp_max(n_runs) if nearest_first else places * n_runs // len(places)
        without = runs != places[:n_runs].unsqueeze(1)
        outputs = run(torch.cat([without, torch.stack([places >= 0, places < 0])]))
        # Features past the nearest read the intact graph's row, and so score 0.
        moved = (outputs[:-1] - outputs[-2]).norm(dim=1)[runs]
        scores = (moved / moved.max()).nan_to_num() + nearest_first * _NEARNESS / (places + 1)
        return cls(outputs[-2], outputs[-1], scores / (1 + _NEARNESS), len(outputs))

    def ranking(self, result: Explanation) -> Explanation:
        """The same result, with these scores as its attributions outside the set."""
        assert isinstance(result.mask, Tensor) and isinstance(result.attributions, Tensor)
        return replace(
            result,
            attributions=result.attributions.where(result.mask, _OUTSIDE_THE_SET * self.scores),
            n_evaluations=result.n_evaluations + self.n_rows,
        )
