"""What a search has learned of one example's sets, and the passes that fill many such caches."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import weighted_sides
from captum_suffnec.solvers.base import Advance, silently

T = TypeVar("T")
# A search yields the sets that it needs, and resumes once its cache has them.
# A set is an int whose bit i stands for feature i.
Steps = Generator[list[int], None, T]
_VALUES_PER_CALL = 2**22


class Cache:
    """The objective's answers for the sets that one example has tried.

    Attributes:
        gaps: Of each known set, the empty one included.
        values: Each tried set's ``Goal.values``, for the surrogate.
        passing: The sets within the tolerance.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.gaps = {0: float(objective.goal.scale)}
        self.values: dict[int, list[float]] = {}
        self.passing: set[int] = set()
        self._leaders = {0: 0}  # the set of least gap at each size
        self._choice: tuple[tuple[tuple[int, float], ...], int] = (), 0

    def require(self, sets: Iterable[int]) -> Steps[None]:
        if missing := [one for one in dict.fromkeys(sets) if one not in self.gaps]:
            yield missing

    def record(
        self,
        sets: Sequence[int],
        gaps: Iterable[float],
        passes: Iterable[bool],
        values: Iterable[list[float]],
    ) -> None:
        self.values.update(zip(sets, values, strict=True))
        self.passing.update(compress(sets, passes))
        for one, gap in zip(sets, gaps, strict=True):
            self.gaps[one] = gap
            if gap < self.gaps[self._leaders.setdefault(size := one.bit_count(), one)]:
                self._leaders[size] = one

    def choose(self, sets: Sequence[int]) -> int:
        """The one of these known sets that the objective prefers."""
        known = tuple((one, self.gaps[one]) for one in sets)
        if self._choice[0] != known:  # a search asks again and again
            gaps = self.objective.tolerance.new_tensor([[gap for _, gap in known]])
            self._choice = known, sets[int(self.objective.best(self.rows(sets)[None], gaps))]
        return self._choice[1]

    def best(self, most: int) -> int:
        """The best known set of at most ``most`` features."""
        return self.choose([one for size, one in self._leaders.items() if size <= most])

    def rows(self, sets: Sequence[int]) -> Tensor:
        return to_rows(sets, self.objective.allowed)

    def prune(
        self,
        chosen: int,
        suspects: int,
        will_do: Callable[[int], bool],
        most: float = np.inf,
        ahead: int = 1,
    ) -> Steps[int]:
        """Drop ever smaller runs of the suspects, weakest first, while what is left will do.

        Gives up once the runs that must stay are too many to fit ``most`` features. Each pass also
        tries the next runs, up to ``ahead`` in all, which spends rows to spare passes.
        """
        yield from self.require([chosen])
        run = (chosen & suspects).bit_count()
        while True:
            run, before = max(1, run // 2), chosen
            order = sorted(members(chosen & suspects), key=lambda one: -self.gaps.get(one, 0.0))
            runs = [sum(order[start : start + run]) for start in range(0, len(order), run)]
            for place, dropped in enumerate(runs):
                if chosen - dropped not in self.gaps:
                    yield from self.require(chosen - one for one in runs[place : place + ahead])
                if will_do(chosen - dropped):
                    chosen -= dropped
            if (run == 1 and chosen == before) or chosen.bit_count() > 2 * most * run:
                return chosen

    def without_idle(self, chosen: int, suspects: int) -> Steps[int]:
        """Drop the suspects that the set does as well without."""
        return self.prune(chosen, suspects, lambda one: self.choose([chosen, one]) == one)


class Caches:
    """A cache for each example and objective of a sweep, which all share the model's passes."""

    def __init__(self, *objectives: Objective) -> None:
        self._objectives = [replace(one, start=None) for one in objectives]
        self._sides = weighted_sides(*(one.goal.alpha for one in objectives))
        self.of = [[Cache(one[i : i + 1]) for i in range(len(one))] for one in self._objectives]

    def run(self, searches: Mapping[int, Steps[T]], advance: Advance = silently) -> dict[int, T]:
        """Run a search for each of some places, and answer each round in shared batches."""
        results: dict[int, T] = {}
        while searches:
            wanted = {}
            for place, search in searches.items():
                try:
                    wanted[place] = next(search)
                except StopIteration as end:
                    results[place] = end.value
                    advance(1)
            self.fill(wanted)
            searches = {place: searches[place] for place in wanted}
        return results

    def fill(self, wanted: Mapping[int, Sequence[int]]) -> None:
        """Evaluate new sets, given by their example's place."""
        first = self._objectives[0]
        sets = [one for own in wanted.values() for one in own]
        places = [place for place, own in wanted.items() for _ in own]
        step = max(1, _VALUES_PER_CALL // (first.allowed.shape[1] + first.game.prediction.shape[1]))
        answers: list[tuple[list, list, list]] = [([], [], []) for _ in self._objectives]
        for start in range(0, len(sets), step):
            parts = self._owners(places[start : start + step])
            rows = to_rows(sets[start : start + step], first.allowed)
            rows = rows.unflatten(0, (len(parts[0]), -1))
            predictions = parts[0].goal.predict(rows, self._sides)
            for part, columns in zip(parts, answers, strict=True):
                for column, answer in zip(columns, _judge(part, rows, predictions), strict=True):
                    column += answer.flatten(0, 1).tolist()
        for caches, columns in zip(self.of, answers, strict=True):
            gaps, passes, values = map(iter, columns)
            for place, own in wanted.items():
                n = len(own)
                caches[place].record(own, islice(gaps, n), [*islice(passes, n)], islice(values, n))

    def _owners(self, places: list[int]) -> list[Objective]:
        """Each objective with an example for every set, or with the one that owns them all."""
        if places[0] == places[-1]:
            return [caches[places[0]].objective for caches in self.of]
        at = self._objectives[0].max_size.new_tensor(places)
        return [objective[at] for objective in self._objectives]


def _judge(objective: Objective, sets: Tensor, predictions: Tensor) -> tuple[Tensor, ...]:
    sides = objective.goal.sides
    if predictions.shape[2] > len(sides):  # another alpha needed the other side
        predictions = predictions[:, :, list(sides)]
    gaps = objective.gaps_of(sets, predictions)
    return gaps, objective.within(gaps), objective.goal.values(predictions)


def members(chosen: int) -> list[int]:
    """The one-feature sets inside a set."""
    found = []
    while chosen:
        found.append(chosen & -chosen)
        chosen ^= found[-1]
    return found


def to_rows(sets: Sequence[int], like: Tensor) -> Tensor:
    """``(len(sets), F)`` bool rows, as wide as ``like`` and on its device."""
    width = like.shape[-1]
    n_bytes = (width + 7) // 8
    packed = np.frombuffer(b"".join([one.to_bytes(n_bytes, "little") for one in sets]), np.uint8)
    bits = np.unpackbits(packed.reshape(-1, n_bytes), axis=1, count=width, bitorder="little")
    return torch.from_numpy(bits.view(bool)).to(like.device)


def from_rows(rows: Tensor) -> list[int]:
    packed = np.packbits(rows.cpu().numpy(), axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]
