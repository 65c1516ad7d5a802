"""Extra arguments, and which parts of them follow their examples."""

import copy
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

# The keys that lead to a part. A list's entries share the key None, and are treated alike.
Place = tuple[Hashable, ...]
Reading = frozenset[Place]  # the parts that follow their examples
_MOST_READINGS = 32


@dataclass(frozen=True)
class Shared:
    """An extra argument known to be for all examples, whatever its length."""

    value: Any


@dataclass(frozen=True)
class Each:
    """An extra argument known to have one entry per example."""

    value: Any


class Extras:
    """The extra arguments of a batch of ``n`` examples.

    Attributes:
        doubtful: The parts that are as long as the batch, by design or by chance.
    """

    def __init__(self, args: tuple[Any, ...], n: int) -> None:
        self.args, self.n = args, n
        found = [one for i, arg in enumerate(args) for one in self._find(arg, (i,))]
        self.doubtful = list(dict.fromkeys(at for at, part in found if self._is_long(part)))
        self.has_each = any(isinstance(part, Each) for _, part in found)
        self._visited = {at[:depth] for at, _ in found for depth in range(1, len(at) + 1)}

    def readings(self) -> list[Reading]:
        """Guesses at what follows the examples, from everything to nothing."""
        everything = frozenset(self.doubtful)
        shared = chain.from_iterable(
            combinations(self.doubtful, count) for count in range(len(everything))
        )
        return [*map(everything.difference, islice(shared, _MOST_READINGS)), frozenset()]

    def for_rows(self, reading: Reading, examples: Tensor, repeats: int) -> list[Any]:
        """The arguments for rows that cover ``examples`` in equal runs."""

        def select(part: Any, at: Place) -> Any:
            if at not in self._visited:
                return part
            if isinstance(part, Shared):
                return part.value
            if isinstance(part, Each):
                return _entries(part.value, examples, repeats)
            if at in reading and self._is_long(part):
                return _entries(part, examples, repeats)
            if isinstance(part, Tensor):
                return part.clone()  # as under any other reading, the model may overwrite it
            return _rebuilt(part, lambda key, child: select(child, (*at, key)))

        return [select(arg, (i,)) for i, arg in enumerate(self.args)]

    def _is_long(self, part: Any) -> bool:
        if isinstance(part, Tensor | np.ndarray):
            dense = isinstance(part, np.ndarray) or part.layout == torch.strided
            return dense and part.shape[:1] == (self.n,)
        return (type(part) in (list, tuple) or hasattr(part, "iloc")) and len(part) == self.n

    def _find(self, part: Any, at: Place) -> Iterator[tuple[Place, Any]]:
        if isinstance(part, Shared | Each) or self._is_long(part):
            yield at, part
        for key, child in _children(part):
            yield from self._find(child, (*at, key))


def format_extra_args(args: Any) -> tuple[Any, ...]:
    """Return private copies, which autograd can use even after inference mode."""
    entries = () if args is None else args if isinstance(args, tuple) else (args,)
    return tuple(map_parts(_private, entry) for entry in entries)


def map_parts(convert: Callable[[Any], Any], part: Any) -> Any:
    """Convert whatever lies inside the dicts, lists and tuples of an argument."""
    if isinstance(part, Shared | Each):
        return type(part)(map_parts(convert, part.value))
    if isinstance(part, MutableMapping | list | tuple):
        return _rebuilt(part, lambda _, child: map_parts(convert, child))
    return convert(part)


def unwrapped(args: Any) -> Any:
    """Return extra arguments as the user gave them."""
    if isinstance(args, Shared | Each):
        return args.value
    return _rebuilt(args, lambda _, child: unwrapped(child))


def _private(part: Any) -> Any:
    return part.detach().clone() if isinstance(part, Tensor) else part


def _entries(part: Any, examples: Tensor, repeats: int) -> Any:
    if isinstance(part, Tensor):
        return part[examples.to(part.device)].repeat_interleave(repeats, 0)
    if isinstance(part, np.ndarray):
        return part[examples.cpu().numpy()].repeat(repeats, 0)
    if hasattr(part, "iloc"):
        return part.iloc[examples.cpu().numpy().repeat(repeats)]
    return type(part)(part[example] for example in examples.tolist() for _ in range(repeats))


def _children(part: Any) -> list[tuple[Hashable, Any]]:
    if isinstance(part, MutableMapping):
        return list(part.items())
    if isinstance(part, list):
        return [(None, child) for child in part]
    return list(enumerate(part)) if isinstance(part, tuple) else []


def _rebuilt(part: Any, convert: Callable[[Hashable, Any], Any]) -> Any:
    """Return a container of the same type with its children converted, or itself if none change."""
    children = _children(part)
    converted = [convert(key, child) for key, child in children]
    if all(new is old for new, (_, old) in zip(converted, children, strict=True)):
        return part
    if isinstance(part, MutableMapping):
        other = copy.copy(part)
        for (key, _), child in zip(children, converted, strict=True):
            other[key] = child
        return other
    return getattr(type(part), "_make", type(part))(converted)
