"""Data as numbered batches whose boundaries do not depend on the number of workers."""

from collections.abc import Container, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

from captum_suffnec.core.arguments import check_count, format_inputs

# Arguments that may hold one entry per example.
PER_EXAMPLE = ("target", "baselines", "additional_forward_args", "feature_mask", "fixed")


@dataclass(frozen=True)
class Batch:
    """``arguments`` holds ``inputs`` and whatever else follows the examples."""

    index: int
    start: int
    arguments: dict[str, Any]

    def __len__(self) -> int:
        return len(format_inputs(self.arguments["inputs"])[0])


def take_rows(arguments: Mapping[str, Any], rows: slice, n: int) -> dict[str, Any]:
    """Slice whatever has one entry for each of ``n`` examples."""
    ranks = [x.dim() for x in format_inputs(arguments["inputs"])]

    def take(name: str, value: Any, rank: int) -> Any:
        if isinstance(value, tuple) and name != "target":
            return tuple(take(name, one, ranks[i % len(ranks)]) for i, one in enumerate(value))
        if name == "target" and isinstance(value, list):
            return value[rows]
        # These broadcast from the right, so only a full-rank one has a batch dimension.
        least = rank if name in ("baselines", "feature_mask", "fixed") else 1
        batched = getattr(value, "ndim", 0) >= least and len(value) == n
        return value[rows] if batched else value

    return {name: take(name, value, ranks[0]) for name, value in arguments.items()}


def to_device(value: Any, device: torch.device | None) -> Any:
    if isinstance(value, tuple):
        return tuple(to_device(one, device) for one in value)
    return value.to(device) if isinstance(value, Tensor) else value


class Batches:
    """A batch in memory, cut into pieces, or a loader's own batches."""

    def __init__(self, data: Any, arguments: dict[str, Any], batch_size: int) -> None:
        check_count(batch_size, "batch_size")
        self._data, self._arguments, self._size = data, arguments, batch_size
        self._in_memory = isinstance(data, Tensor | tuple)
        self.count: int | None = None
        self.n_examples: int | None = None
        if self._in_memory:
            self.n_examples = len(format_inputs(data)[0])
            self.count = -(-self.n_examples // batch_size)
            _check_targets(arguments.get("target"), self.n_examples)
        elif isinstance(data, DataLoader | list):
            streamed = isinstance(getattr(data, "dataset", None), IterableDataset)
            self.count = len(data) if isinstance(data, Sized) and not streamed else None
        else:
            raise TypeError(
                "data must be a tensor, a tuple of tensors, a DataLoader or a list of batches, "
                f"got {type(data).__name__}."
            )

    def require_fixed_order(self) -> None:
        """Refuse a loader that would give each run or worker other batches."""
        if isinstance(self._data, DataLoader) and self.count is not None:
            sampler = getattr(self._data.batch_sampler, "sampler", self._data.sampler)
            if not isinstance(sampler, SequentialSampler | list | range):
                raise ValueError(
                    f"data uses a {type(sampler).__name__}, but output_dir, torchrun and ready "
                    "tensors need a fixed order. Pass a DataLoader with shuffle=False and no "
                    "sampler; compare shards it itself."
                )

    def select(self, wanted: Container[int]) -> Iterator[Batch]:
        """Yield the wanted batches, loading no others where the data allows."""
        if self._in_memory:
            assert self.count is not None and self.n_examples is not None
            whole = {**self._arguments, "inputs": self._data}
            for index in filter(wanted.__contains__, range(self.count)):
                rows = slice(index * self._size, (index + 1) * self._size)
                yield Batch(index, rows.start, take_rows(whole, rows, self.n_examples))
        elif self.count is not None and getattr(self._data, "batch_sampler", None) is not None:
            yield from self._from_sampler(wanted)
        else:
            start = 0
            for index, item in enumerate(self._data):
                batch = Batch(index, start, self._read(item))
                start += len(batch)
                if index in wanted:
                    yield batch

    def _from_sampler(self, wanted: Container[int]) -> Iterator[Batch]:
        loader, start, places, members = self._data, 0, [], []
        for index, own in enumerate(loader.batch_sampler):
            if index in wanted:
                places.append((index, start))
                members.append(own)
            start += len(own)
        names = ("num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context")
        settings = {name: getattr(loader, name) for name in names}
        shard = DataLoader(loader.dataset, batch_sampler=members, **settings)
        for place, item in zip(places, shard, strict=True):
            yield Batch(*place, self._read(item))

    def _read(self, item: Any) -> dict[str, Any]:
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
        own = {k: tuple(v) if isinstance(v, list) and k != "target" else v for k, v in item.items()}
        return own | self._arguments


_KEYS = {"inputs", *PER_EXAMPLE}


def _check_targets(target: Any, n: int) -> None:
    each = isinstance(target, list) or (
        hasattr(target, "ndim") and target.ndim > 0 and len(target) > 1
    )
    if each and len(target) != n:
        raise ValueError(f"target has {len(target)} entries, but data has {n} examples.")
