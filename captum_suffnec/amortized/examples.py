"""Training data of any form, as examples that can be fetched by number."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, tee
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.runs.data import is_batched, read_batch, reloaded, take_rows, with_shared

Arguments = dict[str, Any]


class Examples:
    """Tensors in memory, or a data set. Labels are dropped: the model's own output is explained.

    Attributes:
        members: The numbers of the examples that may be fetched.
    """

    def __init__(self, data: Any, following: Arguments, name: str) -> None:
        if isinstance(data, list) and data:
            data = _joined([_unlabelled(batch) for batch in data], name)
        if isinstance(data, Dataset):
            data = DataLoader(data)
        self._data, self._following = data, following
        if isinstance(data, Tensor | tuple):
            self.members = torch.arange(len(format_inputs(data)[0]))
        elif isinstance(data, DataLoader) and not isinstance(data.dataset, IterableDataset):
            self.members = _members(data, name)
        else:
            raise TypeError(
                f"{name} must be a tensor, a tuple of tensors, a list of batches, or a Dataset or "
                f"DataLoader that can be indexed, got {type(data).__name__}. Convert an array "
                "with torch.as_tensor, and a stream with list()."
            )

    @property
    def in_memory(self) -> Any:
        """The tensors, unless the examples must be loaded."""
        return None if isinstance(self._data, DataLoader) else self._data

    def per_example(self) -> list[str]:
        """Name the arguments that have an entry for each of these examples, and suit no others."""
        if isinstance(self._data, DataLoader):
            return []
        ranks = [x.dim() for x in format_inputs(self._data)]
        return [
            name
            for name, value in self._following.items()
            for part, rank in zip(value if isinstance(value, tuple) else (value,), cycle(ranks))
            if is_batched(name, part, rank, len(self.members))
        ]

    def fetch(self, batches: Iterable[Tensor]) -> Iterator[Arguments]:
        """Yield the ``numbers``, their ``inputs`` and whatever follows them, for each batch."""
        wanted, named = tee(batches)
        pairs = zip(self._read(wanted), named, strict=True)
        return (arguments | {"numbers": numbers.tolist()} for arguments, numbers in pairs)

    def _read(self, batches: Iterable[Tensor]) -> Iterator[Arguments]:
        if isinstance(self._data, DataLoader):
            loader = reloaded(self._data, (numbers.tolist() for numbers in batches))
            return (with_shared(_unlabelled(item), self._following) for item in loader)
        whole = self._following | {"inputs": self._data}
        return (take_rows(whole, numbers.numpy(), len(self.members)) for numbers in batches)


@dataclass(frozen=True)
class Split:
    """Some of a data set's examples."""

    examples: Examples
    members: Tensor


def _unlabelled(item: Any) -> Arguments:
    return {name: value for name, value in read_batch(item).items() if name != "target"}


def _joined(batches: list[Arguments], name: str) -> Tensor | tuple[Tensor, ...]:
    parts = [format_inputs(batch["inputs"]) for batch in batches]
    shapes = {tuple(x.shape[1:] for x in inputs) for inputs in parts}
    if len(shapes) > 1 or any(len(batch) > 1 for batch in batches):
        raise ValueError(
            f"{name} is a list, whose batches must be inputs or (inputs, labels) of one shape. "
            "Pad them, or pass a Dataset."
        )
    joined = tuple(map(torch.cat, zip(*parts, strict=True)))
    return joined if isinstance(batches[0]["inputs"], tuple) else joined[0]


def _members(loader: DataLoader[Any], name: str) -> Tensor:
    """What the loader would visit, so that a sampler's held-out examples stay held out."""
    if loader.batch_sampler is None:
        raise ValueError(f"{name} yields ready batches: pass list({name}), or set a batch_size.")
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(sampler, DistributedSampler):  # training shards each step itself
        sampler = range(len(loader.dataset))  # type: ignore[arg-type]
    numbers = [i for own in loader.batch_sampler for i in own] if sampler is None else sampler
    return torch.tensor(sorted(map(int, numbers)), dtype=torch.long)
