"""Batches of examples, with the arguments that follow them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.core.model.agreement import settle
from captum_suffnec.core.model.calling import Model, borrowed, owner_of
from captum_suffnec.core.model.extras import Extras, Reading, Shared, map_parts

Arguments = dict[str, Any]
# Arguments that may hold one entry per example.
PER_EXAMPLE = ("target", "baselines", "additional_forward_args", "feature_mask", "fixed")

CLASSES = ("target", "rival")  # one for all examples, or a sequence of one for each

_EXTRA = "additional_forward_args"
_KEYS = {"inputs", *PER_EXAMPLE}


@dataclass(frozen=True)
class Destination:
    """The model that batches go to, and the user's choice of a device for them."""

    forward_func: Callable[..., Any]
    device: torch.device | str | None

    def move(self, value: Any) -> Any:
        """Move all tensors to the device, or else to the model's parameters, if it is a module."""
        owner = owner_of(self.forward_func)
        weight = None if owner is None else next(owner.parameters(), None)
        place = self.device or (None if weight is None else weight.device)
        return map_parts(lambda part: part.to(place) if isinstance(part, Tensor) else part, value)

    def reading(self, inputs: Any, extras: Extras) -> Reading:
        """Ask the model which of the extra arguments as long as the data follow its examples."""
        tensors, counts = format_inputs(inputs), torch.zeros(extras.n, dtype=torch.long)
        model = Model(
            lambda *args: self.forward_func(*self.move(args)),
            extras.args,
            counts.to(tensors[0].device),
        )
        # A model may take batches and not the whole data. Any other fault shows on the first.
        with suppress(Exception), torch.no_grad(), borrowed(self.forward_func, tensors[0].device):
            settle(model, tensors, tuple(x[-1:] for x in tensors), None)
            return model.convention.reading
        return frozenset(extras.doubtful)


class Table:
    """Inputs and their arguments in memory, from which rows are taken.

    With no ``destination`` to ask, whatever is as long as the inputs follows its examples.
    """

    def __init__(self, arguments: Arguments, destination: Destination | None = None) -> None:
        inputs, extra = format_inputs(arguments["inputs"]), arguments.get(_EXTRA)
        self._arguments, self._ranks = arguments, [x.dim() for x in inputs]
        self.n = len(inputs[0])
        self._extras = Extras(extra if isinstance(extra, tuple) else (extra,), self.n)
        self._reading = frozenset(self._extras.doubtful)
        if destination and self._reading:
            self._reading = destination.reading(inputs, self._extras)
        self._whole: set[int] = set()
        map_parts(lambda part: self._whole.add(id(part)), extra)

    def take(self, rows: slice | list[int]) -> Arguments:
        return {name: self._take(name, value, rows) for name, value in self._arguments.items()}

    def per_example(self) -> list[str]:
        """Name the arguments that have an entry for each example."""
        return [
            name
            for name, value in self._arguments.items()
            if name != "inputs"
            and (self._reading if name == _EXTRA else any(self._follow(name, value)))
        ]

    def _follow(self, name: str, value: Any) -> list[bool]:
        """For each input's part of an argument, whether it has a batch dimension."""
        if name in CLASSES:
            return [has_entries(value, self.n)]
        # These broadcast from the right, so only a full-rank one has a batch dimension.
        parts = zip(value if isinstance(value, tuple) else (value,), cycle(self._ranks))
        return [getattr(part, "ndim", 0) >= rank and len(part) == self.n for part, rank in parts]

    def _take(self, name: str, value: Any, rows: slice | list[int]) -> Any:
        if name == _EXTRA:
            examples = torch.arange(self.n)[rows]
            taken = self._extras.for_rows(self._reading, examples, 1)
            marked = _shared(tuple(taken), len(examples), lambda part: id(part) in self._whole)
            return marked if isinstance(value, tuple) else marked[0]
        follow = self._follow(name, value)
        if isinstance(value, tuple) and name not in CLASSES:
            return tuple(one[rows] if own else one for one, own in zip(value, follow, strict=True))
        return value[rows] if follow[0] else value


def has_entries(value: Any, n: int) -> bool:
    """Whether a list or an array has one entry for each of ``n`` examples."""
    return (isinstance(value, list) or getattr(value, "ndim", 0) > 0) and len(value) == n


def with_shared(batch: Arguments, arguments: Arguments) -> Arguments:
    """Add the arguments that all of a loader's batches get."""
    n = len(format_inputs(batch["inputs"])[0])
    return batch | {k: _shared(v, n) if k == _EXTRA else v for k, v in arguments.items()}


def _shared(value: Any, n: int, is_whole: Callable[[Any], bool] = lambda _: True) -> Any:
    """Keep an ``edge_index`` whole in a batch that happens to hold two examples."""

    def mark(part: Any) -> Any:
        by_chance = getattr(part, "ndim", 0) and len(part) == n and is_whole(part)
        return Shared(part) if by_chance else part

    return map_parts(mark, value)


def read_batch(item: Any) -> Arguments:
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
    inputs = item["inputs"]
    n = len(format_inputs(tuple(inputs) if isinstance(inputs, list) else inputs)[0])
    return {k: tuple(v) if _was_tuple(k, v, n) else v for k, v in item.items()}


def _was_tuple(name: str, value: Any, n: int) -> bool:
    """The default ``collate_fn`` makes a list of a tuple, but also of the examples' strings."""
    if name == "target" or not isinstance(value, list):
        return False
    return not (
        name == _EXTRA and len(value) == n and all(isinstance(v, str | Number) for v in value)
    )
