"""Classes given by index or by name."""

import difflib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch
from torch import Tensor


def read_classes(given: Any, labels: Mapping[int, str], n: int, name: str) -> Tensor:
    """``(n,)`` indices, from one class or one for each example. ``name`` is the argument's."""
    entries = given.tolist() if hasattr(given, "tolist") else given
    entries = entries if isinstance(entries, list | tuple) else [entries]
    if len(entries) not in (1, n):
        raise ValueError(f"{name} has {len(entries)} entries for {n} examples.")
    return torch.tensor([class_index(entry, labels, name) for entry in entries]).expand(n).clone()


def class_index(entry: Any, labels: Mapping[int, str], name: str) -> int:
    """A name may be any one of a label's synonyms, as "tabby" is of "tabby, tabby cat"."""
    if not isinstance(entry, Integral | str):
        raise TypeError(f"{name} must be a class index or name, got {entry!r:.60}.")
    if not isinstance(entry, str):
        return int(entry) + len(labels) * (-len(labels) <= int(entry) < 0)
    found = [index for index, label in labels.items() if label == entry] or [
        index for index, label in labels.items() if entry.strip().lower() in _synonyms(label)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        listed = " and ".join(f"{index} ({labels[index]!r})" for index in found)
        raise ValueError(f"{name} {entry!r} names the classes {listed}: pass the index.")
    known = list(dict.fromkeys(one for label in labels.values() for one in _synonyms(label)))
    close = [one for one in known if entry.lower() in one.split()]
    close += difflib.get_close_matches(entry.lower(), known)
    hint = ", ".join(map(repr, list(dict.fromkeys(close or known))[:8]))
    cure = f"Names {'like it ' * bool(close)}include {hint}." if known else "Pass its index."
    raise ValueError(f"{name} {entry!r} names no class. {cure}")


def _synonyms(label: str) -> list[str]:
    return [part.strip() for part in (label.lower(), *label.lower().split(","))]
