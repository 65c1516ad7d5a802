"""A table as the tensor that is searched, and the model as a function of such tensors."""

import math
from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.frontends.tabular.memo import Memo
from captum_suffnec.frontends.tabular.models import as_numbers
from captum_suffnec.frontends.tabular.tables import Table

_CELLS_PER_PASS, _MOST_ROWS_PER_PASS = 2**21, 2**16
_ROWS_PER_EXAMPLE = 2**14  # roughly what a search asks for


def rows_per_pass(n_columns: int) -> int:
    """Many, since an estimator's call takes some milliseconds however few its rows."""
    return min(_MOST_ROWS_PER_PASS, max(1, _CELLS_PER_PASS // n_columns))


class Numbers:
    """A tensor is searched as it is, so that gradients reach it.

    Attributes:
        inputs: The table, with its columns in the given order.
    """

    def __init__(self, table: Table, order: list[int], score: Callable[[Any], Any]) -> None:
        self._table, self._order, self._score = table, order, score
        self._back = np.argsort(order).tolist()
        self.inputs = self._encode()

    def _encode(self) -> Tensor:
        return self._table.native[:, self._order]

    def __call__(self, rows: Tensor) -> Any:
        return self._score(rows[:, self._back])

    def as_numbers(self, rows: Tensor) -> Tensor:
        return rows


class Codes(Numbers):
    """Each cell is the number of the first row that has its value, whatever that value's type."""

    def __init__(
        self,
        table: Table,
        order: list[int],
        score: Callable[[Any], Any],
        scores: np.ndarray,
        n_examples: int,
    ) -> None:
        self._values = [table.values(column) for column in order]
        super().__init__(table, order, score)
        self._memo = Memo(self._run, scores, n_examples * _ROWS_PER_EXAMPLE)

    def _encode(self) -> Tensor:
        return torch.tensor(list(map(_first_places, self._values))).T.contiguous()

    def __call__(self, rows: Tensor) -> Any:
        return self._memo(rows.numpy())

    def _run(self, codes: np.ndarray) -> np.ndarray:
        return as_numbers(self._score(self._table.mix(codes[:, self._back])))

    def as_numbers(self, rows: Tensor) -> Tensor:
        """NaN stands for a value that is no number."""
        columns = [
            [float(own[code]) if isinstance(own[code], Real) else math.nan for code in codes]
            for own, codes in zip(self._values, rows.T.tolist(), strict=True)
        ]
        return torch.tensor(columns, dtype=torch.float64).T


def _first_places(values: list[Any]) -> list[int]:
    first: dict[Any, int] = {}
    return [first.setdefault(_key(one, place), place) for place, one in enumerate(values)]


def _key(value: Any, place: int) -> Any:
    """Equal for values that no model can tell apart. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(value, float):
        return float, value.hex()
    return (type(value), value) if isinstance(value, Hashable) else place
