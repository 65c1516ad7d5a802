"""Data of any form, read in numbered batches or by the examples' numbers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.core.seeding import seeded
from captum_suffnec.runs.data import Arguments, Destination, Table, read_batch, with_shared
from captum_suffnec.runs.identity import fingerprint
from captum_suffnec.validation import check_count

_LOADER_SETTINGS = ("num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context")


@dataclass(frozen=True)
class Batch:
    """``arguments`` holds ``inputs`` and whatever else follows the examples."""

    index: int
    start: int
    arguments: Arguments

    def __len__(self) -> int:
        inputs = self.arguments["inputs"]
        return len(inputs[0] if isinstance(inputs, tuple) else inputs)


class Reader:
    """Tensors in memory, a data set, a loader or a list of batches.

    The batches' boundaries do not depend on which of them are read, or by whom.

    Attributes:
        in_memory: The tensors, if that is what the data is.
        streamed: Whether the batches come only one after another.
    """

    def __init__(
        self, data: Any, following: Arguments, batch_size: int, name: str, destination: Destination
    ) -> None:
        check_count(batch_size, "batch_size")
        data = DataLoader(data, batch_size) if isinstance(data, Dataset) else data
        if not isinstance(data, Tensor | tuple | DataLoader | list):
            raise TypeError(
                f"{name} must be a tensor, a tuple of tensors, a Dataset, a DataLoader or a list "
                f"of batches, got {type(data).__name__}. Convert an array with torch.as_tensor, "
                "and a stream with list()."
            )
        self._data: Any = data
        self._following, self._size, self._name = following, batch_size, name
        self._destination = destination
        self.in_memory = data if isinstance(data, Tensor | tuple) else None
        self._iterable = isinstance(getattr(data, "dataset", None), IterableDataset)
        sampled = getattr(data, "batch_sampler", None) is not None and not self._iterable
        self.streamed = self.in_memory is None and not sampled
        if self.in_memory is not None:
            check_targets(following.get("target"), len(format_inputs(data)[0]))

    @cached_property
    def _table(self) -> Table:
        return Table(self._following | {"inputs": self._data}, self._destination)

    @cached_property
    def _order(self) -> list[Any]:
        """The numbers of each batch's examples, drawn once."""
        if self.in_memory is None:
            return [list(own) for own in self._data.batch_sampler]
        numbers = range(len(format_inputs(self._data)[0]))
        return [numbers[start : start + self._size] for start in numbers[:: self._size]]

    @property
    def n_batches(self) -> int | None:
        if self.streamed:
            return None if self._iterable else len(self._data)
        return len(self._order)

    @cached_property
    def n_examples(self) -> int | None:
        return None if self.streamed else sum(map(len, self._order))

    def batches(self, wanted: Callable[[int], bool], seed: int) -> Iterator[Batch]:
        """Yield the wanted batches, loading no others where the data allows."""
        if self.streamed:
            yield from (batch for batch in self._stream() if wanted(batch.index))
            return
        start, places = 0, []
        for index, numbers in enumerate(self._order):
            if wanted(index):
                places.append((index, start))
            start += len(numbers)
        # A loader's processes cannot be seeded by the batch. With a seed for each selection,
        # what they draw never passes for repeatable.
        with seeded(seed, len(places)):
            loaded = self.fetch(self._order[index] for index, _ in places)
        for index, start in places:
            with seeded(seed, index):
                arguments = next(loaded)
            yield Batch(index, start, arguments)

    def first(self, seed: int) -> Batch:
        with seeded(seed):
            batch = next(self.batches(lambda index: index == 0, seed), None)
        if batch is None:
            raise ValueError(f"{self._name} yielded no batches.")
        return batch

    def _stream(self) -> Iterator[Batch]:
        start = 0
        for index, item in enumerate(self._data):
            batch = Batch(index, start, with_shared(read_batch(item), self._following))
            start += len(batch)
            yield batch

    def fetch(self, groups: Iterable[Any]) -> Iterator[Arguments]:
        """Yield a batch for each sequence of examples' numbers. A stream cannot do this."""
        if self.in_memory is not None:
            rows = (slice(g.start, g.stop) if isinstance(g, range) else g for g in groups)
            return map(self._table.take, rows)
        settings = {name: getattr(self._data, name) for name in _LOADER_SETTINGS}
        loader = DataLoader(self._data.dataset, batch_sampler=groups, **settings)
        return (with_shared(read_batch(item), self._following) for item in loader)

    def members(self) -> list[int]:
        """The numbers that the data visits, so that a sampler's held-out examples stay so."""
        if self.streamed:
            raise TypeError(
                f"{self._name} is a stream, or yields ready batches, and must be one that can be "
                f"indexed: pass list({self._name}), or a loader with a batch_size."
            )
        sampler = getattr(getattr(self._data, "batch_sampler", None), "sampler", None)
        if isinstance(sampler, DistributedSampler):  # a run shards its batches itself
            sampler = range(len(self._data.dataset))
        numbers = (i for own in self._order for i in own) if sampler is None else sampler
        return sorted(map(int, numbers))

    def per_example(self) -> list[str]:
        """Name the arguments that have an entry for each of these examples, and suit no others."""
        return [] if self.in_memory is None else self._table.per_example()

    def outline(self, first: Batch) -> str:
        """A digest of all that is known without loading more than the first batch."""
        order = None if self.streamed else str(self._order)
        return fingerprint((first.arguments, self.in_memory, order))

    def require_fixed_order(self, by_position: bool) -> None:
        """Refuse data that would give another run or process other batches.

        With ``by_position``, rows from elsewhere are matched to the examples, so a sampler may
        not rearrange them either, unless it is a plain list.
        """
        if isinstance(self._data, DataLoader) and not self._has_fixed_order(by_position):
            raise ValueError(
                f"{self._name} shuffles or shards its examples, but output_dir, torchrun and ready "
                "tensors need a fixed order. Pass a DataLoader with shuffle=False and no sampler, "
                "over the whole data set: its batches are shared out for you."
            )

    def _has_fixed_order(self, by_position: bool) -> bool:
        if self.streamed:
            return len({fingerprint(self.first(seed).arguments) for seed in range(3)}) == 1
        source = self._data.batch_sampler
        sampler = getattr(source, "sampler", source)
        order = self._order
        if isinstance(sampler, DistributedSampler) or order != [list(own) for own in source]:
            return False
        numbers = [i for own in order for i in own]
        return not by_position or isinstance(sampler, list | range) or numbers == sorted(numbers)


def check_targets(target: Any, n: int) -> None:
    each = isinstance(target, list) or (getattr(target, "ndim", 0) > 0 and len(target) > 1)
    if each and len(target) != n:
        raise ValueError(f"target has {len(target)} entries, but data has {n} examples.")
