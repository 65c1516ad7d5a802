"""Records, gathered as they come: every example's numbers, but only a few pictures."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from captum_suffnec.metrics.comparison.quantities import recorded
from captum_suffnec.runs.folder import Record

SHOWN_EXAMPLES = 3


def extremes(examples: list[Record]) -> list[Record]:
    """The few best and worst, best first."""
    ordered = sorted(examples, key=lambda example: (example["gap"], example["index"]))
    rest = ordered[SHOWN_EXAMPLES:]
    return ordered[:SHOWN_EXAMPLES] + rest[-SHOWN_EXAMPLES:]


class Records:
    """The records of some batches, by the number of each one's first example."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.batches: dict[int, dict[str, Record]] = {}
        self.examples: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        entries = self.batches[record["start"]] = {}
        for name, entry in record["methods"].items():
            self.examples[name] = extremes(self.examples[name] + entry["examples"])
            entries[name] = {"errors": entry["errors"], "seconds": entry["seconds"]}
            for kind in ("values", "curves"):
                entries[name][kind] = {key: np.array(rows) for key, rows in entry[kind].items()}

    def absorb(self, other: "Records") -> None:
        self.batches |= other.batches
        for name, examples in other.examples.items():
            self.examples[name] = extremes(self.examples[name] + examples)

    def entries(self, method: str) -> list[Record]:
        """The method's part of each batch, in the data's order."""
        return [self.batches[start][method] for start in sorted(self.batches)]

    def values(self, methods: list[str]) -> dict[str, np.ndarray]:
        """Each quantity that any batch has, as ``(methods, examples)``; NaN in the others."""
        names = {name for entry in self.entries(methods[0]) for name in entry["values"]}

        def column(entry: Record, name: str) -> np.ndarray:
            return entry["values"].get(name, np.full(_length(entry), np.nan))

        return {one.name: self._joined(methods, column, one.name) for one in recorded(names)}

    def curves(self, methods: list[str]) -> dict[str, np.ndarray]:
        """Each kind of curve, as ``(methods, examples, ...)``."""
        kinds = self.entries(methods[0])[0]["curves"]
        return {k: self._joined(methods, lambda entry, k: entry["curves"][k], k) for k in kinds}

    def _joined(
        self, methods: list[str], read: Callable[[Record, str], np.ndarray], key: str
    ) -> np.ndarray:
        rows = ([read(entry, key) for entry in self.entries(method)] for method in methods)
        return np.stack(list(map(np.concatenate, rows)))

    def positions(self) -> np.ndarray:
        """Each example's index in the data."""
        firsts = {start: next(iter(entries.values())) for start, entries in self.batches.items()}
        return np.concatenate([at + np.arange(_length(firsts[at])) for at in sorted(firsts)])


def _length(entry: Record) -> int:
    return len(entry["curves"]["size"])
