"""Records, gathered as they come: every example's numbers, but only a few pictures."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from captum_suffnec.metrics.comparison.scoring import Record, extremes


class Tally:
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

    def absorb(self, other: "Tally") -> None:
        self.batches |= other.batches
        for name, examples in other.examples.items():
            self.examples[name] = extremes(self.examples[name] + examples)

    def entries(self, method: str) -> list[Record]:
        """The method's part of each batch, in the data's order."""
        return [self.batches[start][method] for start in sorted(self.batches)]

    def joined(self, methods: list[str], kind: str) -> dict[str, np.ndarray]:
        """Each quantity as a ``(methods, examples, ...)`` array."""
        rows = [self.entries(method) for method in methods]
        return {
            key: np.stack([np.concatenate([entry[kind][key] for entry in row]) for row in rows])
            for key in rows[0][0][kind]
        }

    def positions(self) -> np.ndarray:
        """Each example's index in the data."""
        return np.concatenate(
            [
                start + np.arange(len(next(iter(entries.values()))["values"]["unified_gap"]))
                for start, entries in sorted(self.batches.items())
            ]
        )
