"""The folder of a long run: a manifest, and one JSON file per finished batch."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from captum_suffnec.core.storage import atomically, check_format
from captum_suffnec.metrics.comparison.scoring import Record

_FORMAT = 1


class RunFolder:
    """Every file appears whole or not at all, so a killed run loses at most one batch."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = path / "manifest.json"

    def claim(self, manifest: Record) -> None:
        """Start the folder, or check that it belongs to this very run."""
        if self._manifest.exists():
            self._compare(self.manifest(), manifest)
        elif self.finished():
            self.refuse("batches, and has no manifest.json")
        else:
            self.path.mkdir(parents=True, exist_ok=True)
            self._write(self._manifest, {"format": _FORMAT, **manifest})

    def _compare(self, stored: Record, current: Record) -> None:
        for part, digest in current["fingerprints"].items():
            if stored["fingerprints"].get(part) != digest:
                self.refuse(part)
        # Weights that no module holds, such as a tree ensemble's, show in the predictions.
        before, now = np.array(stored["predictions"]), np.array(current["predictions"])
        slack = current["slack"] * np.abs(now).max()
        if before.shape != now.shape or np.abs(before - now).max() > slack:
            self.refuse("weights")

    def refuse(self, part: str) -> None:
        raise ValueError(
            f"output_dir {self.path} holds a run with other {part}. Choose a new folder, or "
            "repeat the original call. Nothing in it was changed."
        )

    def manifest(self) -> Record:
        stored = self._read(self._manifest)
        check_format(stored["format"], _FORMAT, self._manifest)
        return stored

    def finished(self) -> set[int]:
        return {int(file.stem[6:]) for file in self.path.glob("batch-[0-9]*.json")}

    def read(self, index: int) -> Record:
        return self._read(self._batch(index))

    def write(self, record: Record) -> None:
        self._write(self._batch(record["index"]), record)

    def _batch(self, index: int) -> Path:
        return self.path / f"batch-{index:06d}.json"

    def _read(self, file: Path) -> Any:
        try:
            return json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"{file} is damaged. Delete it, and run again to redo it.") from error

    def _write(self, file: Path, content: Record) -> None:
        with atomically(file) as stream:
            stream.write(json.dumps(content).encode())
