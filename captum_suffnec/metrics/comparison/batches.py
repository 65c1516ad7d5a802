"""Data as numbered batches whose boundaries do not depend on the number of workers."""

from collections.abc import Container, Iterator, Sized
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.runs.data import read_batch, reloaded, take_rows, with_shared
from captum_suffnec.validation import check_count


@dataclass(frozen=True)
class Batch:
    """``arguments`` holds ``inputs`` and whatever else follows the examples."""

    index: int
    start: int
    arguments: dict[str, Any]

    def __len__(self) -> int:
        return len(format_inputs(self.arguments["inputs"])[0])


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
                batch = Batch(index, start, with_shared(read_batch(item), self._arguments))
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
        for place, item in zip(places, reloaded(loader, members), strict=True):
            yield Batch(*place, with_shared(read_batch(item), self._arguments))


def _check_targets(target: Any, n: int) -> None:
    each = isinstance(target, list) or (
        hasattr(target, "ndim") and target.ndim > 0 and len(target) > 1
    )
    if each and len(target) != n:
        raise ValueError(f"target has {len(target)} entries, but data has {n} examples.")
