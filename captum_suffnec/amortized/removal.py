"""How features were removed in training, which is also the default of every later call."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.runs.data import Arguments

_NAMES = ("baselines", "reference", "fixed", "feature_mask")
_INSTEAD = {"baselines": "reference", "reference": "baselines"}


@dataclass(frozen=True)
class FittedRemoval:
    """The ``names`` of what ``fit`` was given, and those ``values`` that suit any example."""

    names: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Arguments, batch: Arguments) -> "FittedRemoval":
        """Read the keywords of ``fit``, and a batch, to which a data set may add arguments."""
        ranks = [x.dim() for x in format_inputs(batch["inputs"])]
        names = [name for name in _NAMES if (batch | options).get(name) is not None]
        values = {}
        for name in options.keys() & names:
            pairs = zip(_parts(options[name]), cycle(ranks))
            parts = [_first_row(part, rank) for part, rank in pairs]
            if all(alike for _, alike in parts):
                rows = tuple(row for row, _ in parts)
                values[name] = rows if isinstance(options[name], tuple) else rows[0]
        return cls(names, values)

    def complete(self, given: Arguments) -> Arguments:
        """Add what a call leaves out, since without it the gaps would answer another question."""

        def is_settled(name: str) -> bool:
            other = _INSTEAD.get(name, name)
            return given.get(name) is not None or (
                other not in self.names and given.get(other) is not None
            )

        absent = [name for name in self.names if not is_settled(name)]
        if lost := " and ".join(name for name in absent if name not in self.values):
            raise ValueError(
                f"fit was given {lost}, so this call needs {lost} too: pass the same, for these "
                "inputs. Only what suits every example is kept, and in a file only numbers and "
                "tensors (nothing, in format 1)."
            )
        return given | {name: self.values[name] for name in absent}

    def to_fields(self) -> dict[str, Any]:
        """The values that are plain data, by ``name``, or by ``name/place`` in a tuple."""
        return {
            f"{name}/{place}" if isinstance(value, tuple) else name: part
            for name, value in self.values.items()
            if all(isinstance(part, Tensor | Real | None) for part in _parts(value))
            for place, part in enumerate(_parts(value))
        }

    @classmethod
    def from_fields(cls, names: list[str], fields: Mapping[str, Any]) -> "FittedRemoval":
        values = {name: fields[name] for name in names if name in fields}
        for name in names:
            if count := sum(key.startswith(f"{name}/") for key in fields):
                values[name] = tuple(fields[f"{name}/{place}"] for place in range(count))
        return cls(names, values)


def _parts(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _first_row(part: Any, rank: int) -> tuple[Any, bool]:
    """A private copy for one example, and whether it is the same for all."""
    # Arguments broadcast from the right, so only a full-rank one has a batch dimension.
    has_rows = getattr(part, "ndim", 0) >= rank and len(part) > 1
    if not isinstance(part, Tensor | np.ndarray):
        return copy.copy(part) if hasattr(part, "ndim") else part, not has_rows
    values = part.detach() if isinstance(part, Tensor) else torch.from_numpy(part.copy())
    row = (values[:1] if has_rows else values).clone()
    return row, bool(((values == row) | (values.isnan() & row.isnan())).all())
