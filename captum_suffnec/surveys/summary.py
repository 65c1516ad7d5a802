"""What a survey's sets add up to. Each sum reads one batch at a time."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.explanation import percent
from captum_suffnec.surveys.entries import NO_CLASS, Part
from captum_suffnec.visualization.figures import class_name

_MET = ("optimal", "found")


@dataclass(frozen=True)
class Overview:
    """A few numbers for each example, in the data's order.

    Attributes:
        leverage: How far the set moves the prediction, weighed by how small it is.
        robust: True also where no check was run.
        checked: Whether any was.
    """

    class_names: dict[int, str]
    checked: bool
    examples: np.ndarray
    classes: np.ndarray
    fraction: np.ndarray
    leverage: np.ndarray
    status: np.ndarray
    robust: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Overview":
        rows, checked = [], False
        names: dict[int, str] = {}
        for part in parts:
            unchecked = not part.field("checks")
            fraction, robust = part.field("fraction").double(), part.field("robust") | unchecked
            # Not a plain ratio, which a speck with a slight effect would win.
            leverage = (_effect(part) * (1 - fraction.log2())).where(fraction > 0, 0)
            status = part.field("status")
            rows.append((part.examples, part.classes, fraction, leverage, status, robust))
            names |= part.class_names
            checked |= not unchecked
        return cls(names, checked, *map(np.concatenate, zip(*rows, strict=True)))

    @cached_property
    def found(self) -> np.ndarray:
        """Where there is a set that does its job."""
        return np.isin(self.status, _MET) & (self.fraction > 0)

    @cached_property
    def fragile(self) -> np.ndarray:
        """Where a set misses its goal, or fails a check."""
        return (self.status != "trivial") & ~(np.isin(self.status, _MET) & self.robust)

    @cached_property
    def standing(self) -> np.ndarray:
        """Places by falling leverage, first of the sound sets and then of the others."""
        return np.lexsort((-self.leverage, ~(self.found & self.robust)))

    @property
    def sound(self) -> np.ndarray:
        """The places of the sets that do their job and fail no check, by falling leverage."""
        return self.standing[: (self.found & self.robust).sum()]

    @cached_property
    def ranked_classes(self) -> list[int]:
        """By falling median leverage."""
        present = np.unique(self.classes).tolist()
        return sorted(present, key=lambda index: -np.median(self.leverage[self.classes == index]))

    def median(self, among: np.ndarray) -> float:
        sizes = self.fraction[among & self.found]
        return float(np.median(sizes)) if len(sizes) else np.nan

    def times_smaller(self, own: np.ndarray, enough: int) -> float:
        """Than the other sets; 1 unless both are ``enough``, and these have more leverage too."""
        ours, others = (self.leverage[side & self.found] for side in (own, ~own))
        if min(len(ours), len(others)) < enough or np.median(ours) <= np.median(others):
            return 1.0
        return self.median(~own) / self.median(own)

    def name(self, index: int) -> str:
        return "all" if index == NO_CLASS else class_name(index, self.class_names)

    def row(self, index: int) -> dict[str, str]:
        own = self.classes == index
        sets = own & self.found
        cells = {"class": self.name(index), "examples": f"{own.sum():,}"}
        cells["median set"] = percent(self.median(own)) if sets.any() else "-"
        if self.checked:
            searched = own & (self.status != "trivial")
            cells["robust"] = f"{self.robust[searched].mean():.0%}" if searched.any() else "-"
        counts = Counter(self.status[own].tolist())
        return cells | {status: f"{counts[status]:,}" for status in ("unmet", "trivial")}


def _effect(part: Part) -> Tensor:
    """``(B,)``: what keeping the set brings and what removing it takes, weighed by ``alpha``."""
    whole, empty, kept, removed = (
        part.field(f"{name}prediction").double().reshape(len(part.examples), -1)
        for name in ("", "baseline_", "kept_", "removed_")
    )
    alpha = part.field("alpha")
    effect = alpha * (kept - empty).norm(dim=1) + (1 - alpha) * (whole - removed).norm(dim=1)
    if (decision := part.field("decision")) is None:
        return effect
    # Below its baseline, a class that the model rejects has a set that speaks against it.
    rejected = (part.classes != NO_CLASS) & (part.classes != decision)
    return effect.where(~(rejected & (whole < empty).all(1)), 0)


class Tally:
    """How often each place is chosen. Examples of other shapes count from their first corner."""

    def __init__(self) -> None:
        self._sums: list[tuple[Tensor, Tensor]] = []

    def add(self, masks: Tensors) -> None:
        for place, mask in enumerate(masks):
            if place == len(self._sums):
                self._sums.append((torch.zeros(mask.shape[1:]), torch.zeros(mask.shape[1:])))
            shape = list(map(max, mask.shape[1:], self._sums[place][0].shape))
            chosen, seen = self._sums[place] = _grown(self._sums[place], shape)
            corner = tuple(map(slice, mask.shape[1:]))
            chosen[corner] += mask.sum(0)
            seen[corner] += len(mask)

    @property
    def shares(self) -> Tensors:
        return tuple(chosen / seen.clamp_min(1) for chosen, seen in self._sums)


def _grown(sums: tuple[Tensor, Tensor], shape: list[int]) -> tuple[Tensor, Tensor]:
    more = [n for has, want in zip(sums[0].shape, shape, strict=True) for n in (want - has, 0)]
    chosen, seen = (torch.nn.functional.pad(one, more[::-1]) for one in sums)
    return chosen, seen


def tally_places(parts: Iterable[Part], classes: Collection[int] | None) -> dict[int, Tally]:
    """One tally for each of these classes, or else for all examples under ``NO_CLASS``."""
    tallies: dict[int, Tally] = defaultdict(Tally)
    for part in parts:
        if classes is None:
            tallies[NO_CLASS].add(part.masks)
        for index in set(part.classes.tolist()).intersection(classes or ()):
            tallies[index].add(tuple(mask[part.classes == index] for mask in part.masks))
    return tallies


def named_sets(parts: Iterable[Part]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each set that is not empty, with its class. A word counts once, whatever its case."""
    for part in parts:
        if part.names is None:
            raise ValueError(
                "The features have no names. Use frequency(), or survey with a feature_mask and "
                "feature_names."
            )
        for index, names in zip(part.entry["classes"], part.names, strict=True):
            if own := set(map(str.lower, names) if part.is_text else names):
                yield index, tuple(sorted(own))


def commonest(counts: Counter) -> Counter:
    """In falling order, with ties by name."""
    return Counter(dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))))


def count_features(sets: Counter) -> Counter:
    features: Counter = Counter()
    for names, count in sets.items():
        features.update(dict.fromkeys(names, count))
    return commonest(features)
