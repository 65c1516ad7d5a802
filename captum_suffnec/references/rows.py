"""Reading reference rows from a tensor, an array or a DataFrame."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def read_numbers(values: Any, name: str) -> Tensor:
    """Return a private tensor copy of ``values``."""
    if isinstance(values, Tensor):
        return values.detach().clone()
    array = np.asarray(values)
    try:
        # A DataFrame that mixes bool and float columns arrives as an object array.
        return torch.from_numpy(np.array(array, float if array.dtype == object else None))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must hold only numbers ({error}). Encode text and category columns "
            "as the model receives them, and missing values as NaN."
        ) from error


def read_rows(rows: Any, at_least: int) -> Tensor:
    """Return ``rows`` as a tensor with one row per donor."""
    if isinstance(rows, tuple) and all(hasattr(part, "shape") for part in rows):
        raise TypeError("rows is a tuple: for a tuple of inputs, pass a tuple of references.")
    table = read_numbers(rows, "rows")
    if table.dim() == 0 or len(table) < at_least:
        raise ValueError(f"rows needs {at_least} or more rows, got shape {tuple(table.shape)}.")
    return table


def column_names(rows: Any) -> list[str] | None:
    """Return a DataFrame's column names, or the labels of a Series if they are strings."""
    if hasattr(rows, "columns"):
        return [str(name) for name in rows.columns]
    labelled = hasattr(rows, "iloc") and all(isinstance(name, str) for name in rows.index)
    return list(rows.index) if labelled else None


def places_of(names: list[str], columns: list[str] | None, argument: str) -> list[int]:
    """Where each of ``names`` lies among ``columns``; by position, if they only relabel them."""
    own = columns or names
    if own != names and len(set(own)) == len(own) and set(names) <= set(own):
        return [own.index(name) for name in names]
    misplaced = [name for i, name in enumerate(names) if name in own and own[i : i + 1] != [name]]
    if misplaced:
        raise ValueError(
            f"{argument} has the column {misplaced[0]!r} in another place than the inputs, and "
            f"cannot be matched by name: it has {own!s:.200}, for the features {names!s:.200}."
        )
    return list(range(len(own)))
