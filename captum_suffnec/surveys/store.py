"""Where a survey's batches wait, so that memory holds one at a time."""

import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from captum_suffnec.core.storage import to_json
from captum_suffnec.runs.folder import Record, RunFolder
from captum_suffnec.runs.workers import Workers
from captum_suffnec.surveys.entries import Part


class Stored:
    """The batches in a run's folder. ``batches`` has the examples of each, by its index."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.batches: dict[int, range] = {}

    def add(self, record: Record) -> None:
        self.batches[record["index"]] = Part.of(record).examples

    def share(self, workers: Workers) -> None:
        """Learn of the other workers' batches."""
        for batches in workers.gather(self.batches):
            self.batches |= batches

    def read(self, index: int) -> Record:
        try:
            return self._folder.read(index)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{error.filename} is gone, and a survey reads its batches from output_dir as it "
                "needs them. Keep that folder, or use Survey.load on its new place."
            ) from None


class Spooled:
    """The same in a file with no name, which goes with this object or with its process."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[int, tuple[int, int]] = {}
        self.batches: dict[int, range] = {}

    def add(self, record: Record) -> None:
        start = self._file.seek(0, os.SEEK_END)
        self._places[record["index"]] = start, self._file.write(to_json(record))
        self.batches[record["index"]] = Part.of(record).examples

    def share(self, workers: Workers) -> None:
        """Copy the other workers' batches, one from each at a time."""
        turns = zip_longest(*workers.gather(list(self.batches))) if workers.count > 1 else ()
        for turn in turns:
            own = turn[workers.rank]
            for record in workers.gather(None if own is None else self.read(own)):
                if record is not None and record["index"] != own:
                    self.add(record)

    def read(self, index: int) -> Record:
        start, length = self._places[index]
        self._file.seek(start)
        return json.loads(self._file.read(length))


class Parts:
    """A store's batches in the data's order, and by the number of an example."""

    def __init__(self, store: Stored | Spooled) -> None:
        self._store, self._indices = store, sorted(store.batches)
        self._starts = np.array([store.batches[index].start for index in self._indices])
        self._last: Part | None = None

    def __iter__(self) -> Iterator[Part]:
        return (Part.of(self._store.read(index)) for index in self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def examples(self) -> np.ndarray:
        ranges = (self._store.batches[index] for index in self._indices)
        return np.concatenate([np.arange(own.start, own.stop) for own in ranges])

    def holding(self, example: int) -> Part:
        """The last one is kept, for a walk through the examples."""
        if self._last is None or example not in self._last.examples:
            place = np.searchsorted(self._starts, example, "right") - 1
            self._last = Part.of(self._store.read(self._indices[place]))
        return self._last
