"""Training data, as examples that can be fetched by number."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.runs.data import Arguments, Destination, read_batch
from captum_suffnec.runs.reader import Reader

_BATCH_SIZE = 256  # any: examples are fetched by number


@dataclass(frozen=True)
class Examples:
    """Some of a data set's examples. Labels are dropped: the model's own output is explained."""

    reader: Reader
    members: Tensor

    @classmethod
    def read(
        cls, data: Any, following: Arguments, name: str, destination: Destination
    ) -> "Examples":
        if isinstance(data, list) and data:
            data = _joined([_unlabelled(read_batch(batch)) for batch in data], name)
        reader = Reader(data, following, _BATCH_SIZE, name, destination)
        return cls(reader, torch.tensor(reader.members(), dtype=torch.long))

    def fetch(self, batches: Iterable[Tensor]) -> Iterator[Arguments]:
        """Yield the ``numbers``, their ``inputs`` and whatever follows them, for each batch."""
        wanted, named = tee(numbers.tolist() for numbers in batches)
        pairs = zip(self.reader.fetch(wanted), named, strict=True)
        return (_unlabelled(arguments) | {"numbers": numbers} for arguments, numbers in pairs)


def _unlabelled(arguments: Arguments) -> Arguments:
    return {name: value for name, value in arguments.items() if name != "target"}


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
