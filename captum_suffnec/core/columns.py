"""Matching the named columns of a reference or a baseline to the features' names."""

from collections.abc import Sequence
from typing import Any

import torch

from captum_suffnec.core.features import Features
from captum_suffnec.references import Gaussian, Marginal
from captum_suffnec.references.rows import column_names, places_of


def by_name(value: Any, argument: str, features: Features, names: Sequence[str] | None) -> Any:
    """Return ``baselines`` or ``reference`` with each input's columns in that input's order."""
    if names is None or len(names) != features.count:
        return value
    labels = [str(name) for name in names]
    entries = value if isinstance(value, tuple) else (value,)
    first = features.available.new_zeros(1, dtype=torch.long)
    numbers = features.expand(torch.arange(features.count, device=first.device)[None, None], first)
    if len(entries) != len(numbers):
        return value
    matched = tuple(
        _matched(entry, argument, [labels[i] for i in own.flatten().tolist()])
        if own.dim() == 3  # a table
        else entry
        for entry, own in zip(entries, numbers, strict=True)
    )
    return matched if isinstance(value, tuple) else matched[0]


def _matched(entry: Any, argument: str, names: list[str]) -> Any:
    if len(set(names)) < len(names):  # they name groups of columns
        return entry
    if getattr(entry, "ndim", None) == 1 and (labels := column_names(entry)):
        return entry.to_numpy()[places_of(names, labels, argument)]
    columns = getattr(entry, "feature_names", None)
    if not columns or (places := places_of(names, columns, argument)) == list(range(len(columns))):
        return entry
    if not isinstance(entry, Marginal | Gaussian):
        raise ValueError(f"{argument} must have its columns in the order of feature_names.")
    return entry.on_columns(places)
