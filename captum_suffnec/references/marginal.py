"""Removal by values from other rows of the data."""

import copy
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.references.base import SampledReference
from captum_suffnec.references.rows import column_names, read_rows


class Marginal(SampledReference):
    """Fill all removed features from one donor row, and average over donors.

    Args:
        rows: A tensor, array or DataFrame of examples, each shaped like one input.

    Example:
        >>> SufficientMask(model).explain(x, reference=Marginal(training_rows))
    """

    def __init__(self, rows: Any) -> None:
        self.rows = read_rows(rows, at_least=1)
        self.population = len(self.rows)
        self.feature_names = column_names(rows)

    def on_columns(self, places: list[int]) -> "Marginal":
        """Return the same donors with only some of a table's columns.

        Args:
            places: The columns' indices, in the wanted order.

        Returns:
            A new reference.
        """
        other = copy.copy(self)
        other.rows = self.rows[:, places]
        return other

    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor:
        # Restarting the stream gives every input of a tuple the same donors.
        restarted = torch.Generator().manual_seed(generator.initial_seed())
        return self.rows[torch.randperm(len(self.rows), generator=restarted)[:n_samples]]
