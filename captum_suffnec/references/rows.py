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
    """Return a DataFrame's column names."""
    return [str(name) for name in rows.columns] if hasattr(rows, "columns") else None
