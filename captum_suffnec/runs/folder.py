"""The folder of a long run: a manifest, and one JSON file per finished batch."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

from captum_suffnec.core.storage import atomically, check_format, to_json

Record = dict[str, Any]
FORMAT = 2
_BATCH = re.compile(r"batch-(\d{6}|[1-9]\d{6,})\.json")
_MANIFEST_KEYS = {"format", "settings", "fingerprints", "predictions", "n_batches"}
_RECORD_KEYS = {"index", "start", "data", "methods"}


class RunFolder:
    """Every file appears whole or not at all, so a killed run loses at most one batch.

    ``kind`` is the function whose run it holds.
    """

    def __init__(self, path: Path, kind: str) -> None:
        if path.is_file():
            raise ValueError(f"output_dir must be a folder, and {path} is a file.")
        self.path, self.kind = path, kind
        self.manifest_file = path / "manifest.json"

    def refusal(self, part: str) -> ValueError:
        return ValueError(
            f"output_dir {self.path} holds a run with other {part}. Choose a new folder, or "
            "repeat the original call. Nothing in it was changed."
        )

    def manifest(self) -> Record | None:
        if not self.manifest_file.exists():
            return None
        stored = self._read(self.manifest_file)
        versioned = isinstance(stored, dict) and isinstance(stored.get("format"), int)
        if versioned:
            check_format(stored["format"], FORMAT, self.manifest_file)
        # Only compare wrote format 1, which names no kind.
        if not (versioned and stored.keys() >= _MANIFEST_KEYS and self._is_own(stored)):
            raise ValueError(
                f"{self.manifest_file} was not written by {self.kind}. Choose another output_dir."
            )
        return stored

    def _is_own(self, manifest: Record) -> bool:
        return manifest.get("kind", "compare") == self.kind

    def write_manifest(self, manifest: Record) -> None:
        self._write(self.manifest_file, {"format": FORMAT, "kind": self.kind, **manifest})

    def finished(self) -> list[int]:
        matches = (_BATCH.fullmatch(file.name) for file in self.path.glob("batch-*.json"))
        return sorted(int(match[1]) for match in matches if match)

    def contents(self) -> tuple[Record, list[int]]:
        """The manifest and the finished batches, for a ``load`` method that the user called."""
        manifest, done = self.manifest(), self.finished()
        if manifest is None:
            raise FileNotFoundError(
                f"{self.manifest_file} does not exist. If the folder holds batches, repeat the "
                f"call of {self.kind} to restore it."
            )
        if not done:
            raise ValueError(f"output_dir {self.path} holds no finished batch yet.")
        total = manifest["n_batches"]  # format 1 never learns that of a stream
        if total != len(done) and (total or manifest["format"] > 1):
            message = f"Only {len(done)} of {total or 'the'} batches are finished."
            warnings.warn(message, stacklevel=3)
        return manifest, done

    def read(self, index: int) -> Record:
        file = self._batch(index)
        record = self._read(file)
        whole = isinstance(record, dict) and record.keys() >= _RECORD_KEYS
        if not whole or record["index"] != index:
            raise _damaged(file)
        return record

    def write(self, record: Record) -> None:
        self._write(self._batch(record["index"]), record)

    def _batch(self, index: int) -> Path:
        return self.path / f"batch-{index:06d}.json"

    def _read(self, file: Path) -> Any:
        try:
            return json.loads(file.read_bytes())
        except ValueError as error:
            raise _damaged(file) from error

    def _write(self, file: Path, content: Record) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with atomically(file) as stream:
            stream.write(to_json(content))


def _damaged(file: Path) -> ValueError:
    return ValueError(f"{file} is damaged. Delete it, and run again to redo it.")
