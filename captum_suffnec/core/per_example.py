"""Picking and joining the values of a result that hold one entry per example."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def read_positions(key: Any, n_examples: int) -> list[int]:
    """The examples that an int, a slice, a list of ints or a bool mask stands for."""
    if isinstance(key, slice):
        return list(range(n_examples)[key])
    index = np.asarray(key.cpu() if isinstance(key, Tensor) else key)
    flag = index.dtype == bool and index.ndim == 1
    if isinstance(key, tuple) or index.ndim > 1 or not (flag or index.dtype.kind in "iu"):
        if index.shape == (0,):
            return []
        raise TypeError(
            "A result is indexed by position: an int, a slice, a list of ints or a bool mask, "
            f"got {key!r:.60}. For columns and labels, use to_pandas()."
        )
    try:
        return np.arange(n_examples)[index.reshape(-1)].tolist()
    except IndexError as error:
        raise IndexError(f"{key!r:.60} does not fit a result of {n_examples} examples.") from error


def pick(value: Any, positions: list[int]) -> Any:
    """Index tensors and lists, also inside a tuple or a dict. All else is shared."""
    if isinstance(value, Tensor):
        return value[torch.tensor(positions, dtype=torch.long, device=value.device)]
    if isinstance(value, list):
        return [value[position] for position in positions]
    if isinstance(value, tuple):
        return tuple(pick(part, positions) for part in value)
    if isinstance(value, dict):
        return {key: pick(part, positions) for key, part in value.items()}
    return value


def join(name: str, values: Sequence[Any], lengths: Sequence[int]) -> Any:
    """The reverse of :func:`pick`, for the field ``name`` of results with these ``lengths``."""
    first = common(name, [_layout(value) for value in values], values[0])
    if isinstance(first, Tensor):
        return torch.cat([value.to(first.device) for value in values])
    if isinstance(first, list):
        return [entry for value in values for entry in value]
    if isinstance(first, tuple):
        return tuple(join(name, parts, lengths) for parts in zip(*values, strict=True))
    if isinstance(first, dict):
        merged = {key: part for value in values for key, part in value.items()}
        return {
            key: join(name, [*map(_entry, values, [key] * len(values), lengths)], lengths)
            if isinstance(part, Tensor)
            else common(name, [value.get(key, part) for value in values], part)
            for key, part in merged.items()
        }
    return common(name, values, first)


def common(name: str, traits: Sequence[Any], value: Any) -> Any:
    """Return ``value``, if the results agree in these ``traits`` of a field."""
    for trait in traits[1:]:
        if trait != traits[0]:
            raise ValueError(
                f"The results differ in {name}, and cannot be joined: {traits[0]!s:.80} and "
                f"{trait!s:.80}. Join their to_pandas() instead."
            )
    return value


def _layout(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"examples of shape {tuple(value.shape[1:])}"
    if isinstance(value, tuple):
        return f"{len(value)} inputs"
    return "a number" if isinstance(value, int | float) else type(value).__name__


def _entry(value: dict[Any, Tensor], key: Any, length: int) -> Tensor:
    """A check that one of the results did not run is NaN there, as where it is not fair."""
    return value[key] if key in value else torch.full((length,), math.nan)
