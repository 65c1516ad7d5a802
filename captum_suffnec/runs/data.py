"""Batches of examples, with the arguments that follow them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.core.model.calling import owner_of
from captum_suffnec.core.model.extras import Shared

# Arguments that may hold one entry per example.
PER_EXAMPLE = ("target", "baselines", "additional_forward_args", "feature_mask", "fixed")

_EXTRA = "additional_forward_args"
_KEYS = {"inputs", *PER_EXAMPLE}


def take_rows(arguments: Mapping[str, Any], rows: Any, n: int) -> dict[str, Any]:
    """Index whatever has one entry for each of ``n`` examples."""
    inputs = format_inputs(arguments["inputs"])
    ranks = [x.dim() for x in inputs]
    taken = len(range(n)[rows] if isinstance(rows, slice) else rows)

    def take(name: str, value: Any, rank: int) -> Any:
        if isinstance(value, tuple) and name != "target":
            return tuple(take(name, one, ranks[i % len(ranks)]) for i, one in enumerate(value))
        if name == "target" and isinstance(value, list):
            return value[rows]
        if is_batched(name, value, rank, n):
            return value[rows]
        return _shared(value, taken) if name == _EXTRA else value

    return {name: take(name, value, ranks[0]) for name, value in arguments.items()}


def is_batched(name: str, value: Any, rank: int, n: int) -> bool:
    """Whether an argument for an input of this rank has an entry for each of ``n`` examples."""
    # These broadcast from the right, so only a full-rank one has a batch dimension.
    least = rank if name in ("baselines", "feature_mask", "fixed") else 1
    return getattr(value, "ndim", 0) >= least and len(value) == n


def with_shared(batch: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Add the arguments that all of a loader's batches get."""
    n = len(format_inputs(batch["inputs"])[0])
    return {**batch} | {k: _shared(v, n) if k == _EXTRA else v for k, v in arguments.items()}


def _shared(value: Any, n: int) -> Any:
    """Keep an ``edge_index`` whole in a batch that happens to hold two examples."""
    if isinstance(value, tuple):
        return tuple(_shared(one, n) for one in value)
    return Shared(value) if getattr(value, "ndim", 0) and len(value) == n else value


def read_batch(item: Any) -> dict[str, Any]:
    """Turn what a loader yields into ``inputs`` and per-example arguments."""
    if isinstance(item, Tensor):
        item = {"inputs": item}
    elif isinstance(item, list | tuple) and len(item) in (1, 2):
        item = dict(zip(("inputs", "target"), item, strict=False))
    if not isinstance(item, Mapping) or "inputs" not in item or item.keys() - _KEYS:
        raise ValueError(
            "data must yield inputs, (inputs, target), or a dict with 'inputs' and any of "
            f"{', '.join(PER_EXAMPLE)}. A collate_fn can reshape other batches."
        )
    # The default collate_fn turns tuples into lists.
    return {k: tuple(v) if isinstance(v, list) and k != "target" else v for k, v in item.items()}


def reloaded(loader: DataLoader[Any], batches: Iterable[list[int]]) -> DataLoader[Any]:
    """Return a loader that works like this one, on other batches."""
    names = ("num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context")
    settings = {name: getattr(loader, name) for name in names}
    return DataLoader(loader.dataset, batch_sampler=batches, **settings)


def on_model_device(
    arguments: Mapping[str, Any],
    forward_func: Callable[..., Any],
    device: torch.device | str | None,
) -> dict[str, Any]:
    """Move a batch to ``device``, or else to the model's parameters, if it is a module."""
    owner = owner_of(forward_func)
    weight = None if owner is None else next(owner.parameters(), None)
    place = device or (None if weight is None else weight.device)

    def move(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(move, value))
        if isinstance(value, Shared):
            return Shared(move(value.value))
        return value.to(place) if isinstance(value, Tensor) else value

    return {name: move(value) for name, value in arguments.items()}
