"""Strings, files or a table's rows, in numbered batches for a front end."""

from collections.abc import Callable, Iterator, Mapping, Sized
from os import PathLike
from typing import Any

from torch.utils.data import DataLoader

from captum_suffnec.runs.data import CLASSES, Arguments, has_entries
from captum_suffnec.runs.identity import fingerprint
from captum_suffnec.runs.reader import Batch, check_targets
from captum_suffnec.validation import check_count


class Items:
    """What a ``Reader`` is for tensors. A table or an array is sliced, and keeps its type."""

    streamed = False

    def __init__(self, data: Any, following: Arguments, batch_size: int) -> None:
        check_count(batch_size, "batch_size")
        whole = isinstance(data, str | PathLike | Mapping | DataLoader)
        if whole or not (isinstance(data, Sized) and hasattr(data, "__getitem__")):
            raise TypeError(
                "data for a function must be a list of its examples, such as strings or files, or "
                f"a DataFrame; got {type(data).__name__}. Pass labels as target."
            )
        check_targets(following.get("target"), len(data))
        self._data: Any = data
        self._following, self._size = following, batch_size
        self.n_batches = len(range(0, len(data), batch_size))

    def batches(self, wanted: Callable[[int], bool], seed: int) -> Iterator[Batch]:
        return map(self._batch, filter(wanted, range(self.n_batches)))

    def first(self, seed: int) -> Batch:
        if not self.n_batches:
            raise ValueError("data yielded no batches.")
        return self._batch(0)

    def outline(self, first: Batch) -> str:
        return fingerprint((first.arguments, len(self._data), self._size))

    def _batch(self, index: int) -> Batch:
        rows, n = slice(index * self._size, (index + 1) * self._size), len(self._data)
        arguments = {
            name: _take(value, rows) if name in CLASSES and has_entries(value, n) else value
            for name, value in self._following.items()
        }
        return Batch(index, rows.start, arguments | {"inputs": _take(self._data, rows)})


def _take(data: Any, rows: slice) -> Any:
    if getattr(data, "ndim", 0) > 1 or hasattr(data, "schema"):
        return getattr(data, "iloc", data)[rows]
    return [getattr(data, "iloc", data)[i] for i in range(len(data))[rows]]
