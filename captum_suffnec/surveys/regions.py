"""Each set's share inside a region that the user knows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.surveys.entries import Part
from captum_suffnec.visualization.image import channels_last


def shares_in(part: Part, region: Any, n_examples: int) -> Tensor:
    """``(B,)``, NaN for an empty set. ``n_examples`` is the data's, as far as the survey knows."""
    if isinstance(region, str) or (isinstance(region, list | set | tuple) and _are_names(region)):
        return _named_shares(part, {region} if isinstance(region, str) else set(region))
    regions = region if isinstance(region, tuple) else (region,)
    if len(regions) != len(part.masks):
        raise ValueError(
            f"region must have one entry for each of the {len(part.masks)} inputs, as a tuple. "
            "Masks for each example go in a list or a tensor."
        )
    inside, whole = torch.zeros(2, len(part.examples), dtype=torch.long)
    for masks, own in zip(part.masks, regions, strict=True):
        each = _is_per_example(own, masks.shape[1:], n_examples)
        shared = None if each else _fitted(own, masks[0])
        for i, (example, mask) in enumerate(zip(part.examples, masks, strict=True)):
            inside[i] += (mask & (_fitted(own[example], mask) if shared is None else shared)).sum()
            whole[i] += mask.sum()
    return inside / whole


def _are_names(entries: Any) -> bool:
    return bool(entries) and all(isinstance(one, str) for one in entries)


def _named_shares(part: Part, names: set[str]) -> Tensor:
    if part.names is None:
        raise ValueError("region holds names, and the features have none: pass a bool mask.")
    if unknown := names.difference(part.field("feature_names") or names):
        raise ValueError(f"region names {sorted(unknown)}, which are not among the features.")
    fold = str.lower if part.is_text else str
    names = set(map(fold, names))
    inside = [sum(fold(one) in names for one in own) for own in part.names]
    return torch.tensor(inside) / torch.tensor(list(map(len, part.names)))


def _is_per_example(region: Any, shape: torch.Size, n_examples: int) -> bool:
    if not hasattr(region, "__len__") or not hasattr(region, "__getitem__") or not len(region):
        return False
    rank, full = 1 + np.ndim(region[0]), len(shape)
    if rank > full and len(region) not in (1, n_examples):
        raise ValueError(f"region has {len(region)} masks, but there are {n_examples} examples.")
    # As many masks as a picture has channels are taken to be one for each example.
    by_chance = full < 3 and len(region) == shape[0]
    return len(region) == n_examples and (rank > full or (rank == full > 1 and not by_chance))


def _fitted(region: Any, mask: Tensor) -> Tensor:
    values = region.cpu() if isinstance(region, Tensor) else torch.from_numpy(np.array(region))
    if values.is_floating_point() and not ((values == 0) | (values == 1)).all():
        raise ValueError("region must be bool, or hold only 0 and 1: compare it with a threshold.")
    if values.dim() == 2 and mask.dim() == 3 and channels_last(mask) is mask:
        values = values.unsqueeze(2)
    try:
        return (values != 0).expand(1, *mask.shape)[0]
    except RuntimeError:
        raise ValueError(
            f"region has a mask of shape {tuple(values.shape)}, which does not fit one input, of "
            f"shape {tuple(mask.shape)}. Pass one mask, or one for each example, resized and "
            "cropped as the inputs are."
        ) from None
