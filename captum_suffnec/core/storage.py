"""Versioned files that are written whole or not at all, and hold no pickle."""

import datetime
import io
import json
import os
import stat
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# A table's values that JSON lacks, and how each is read back. Any other is stored as its text.
_TAG = "__type__"
_READERS: dict[type, Callable[[str], Any]] = {
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    datetime.timedelta: lambda seconds: datetime.timedelta(seconds=float(seconds)),
    Decimal: Decimal,
}


class Format(NamedTuple):
    """The version of a stored format, and what writes it."""

    version: int
    writer: str


@contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of ``path``, and its permissions, once it is complete."""
    path = path.resolve()  # a link keeps pointing at the file
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():
                partial.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(content: Any) -> bytes:
    """Encode plain values, which may hold numpy's numbers and arrays."""
    return json.dumps(content, default=lambda value: value.tolist()).encode()


def check_format(found: int, known: int, path: Path) -> None:
    """Refuse a newer format. A reader migrates the older ones."""
    if found > known:
        raise ValueError(
            f"{path} has format {found}, and this release reads {known}: upgrade captum_suffnec."
        )


def save_fields(path: Path, form: Format, kind: str, values: dict[str, Any]) -> None:
    """Store tensors, and tuples and dicts of them, as arrays, and all else as JSON."""
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {
        "format": form.version,
        "kind": kind,
        "plain": {},
        "tensors": {},
    }
    for name, value in values.items():
        if isinstance(value, dict) and any(isinstance(part, Tensor) for part in value.values()):
            header.setdefault("keys", {})[name], value = list(value), tuple(value.values())
        if not isinstance(value, Tensor | tuple):
            header["plain"][name] = value
            continue
        parts = value if isinstance(value, tuple) else (value,)
        dtypes = [str(part.dtype).removeprefix("torch.") for part in parts]
        header["tensors"][name] = {"tuple": isinstance(value, tuple), "dtypes": dtypes}
        for index, part in enumerate(parts):  # numpy has no bfloat16; float32 holds it exactly
            exact = part.float() if part.dtype == torch.bfloat16 else part
            arrays[f"{name}.{index}"] = exact.numpy(force=True)
    encoded = json.dumps(header, default=tagged).encode()
    with atomically(path) as file:
        np.savez_compressed(file, header=np.frombuffer(encoded, "u1"), **arrays)


def load_fields(path: Path, form: Format, kinds: Container[str]) -> tuple[str, dict[str, Any]]:
    """Return the kind and the values that :func:`save_fields` stored."""
    content = io.BytesIO(path.read_bytes())
    with _decoding(path, form):
        arrays = dict(np.lib.npyio.NpzFile(content, allow_pickle=False))
        header = json.loads(arrays["header"].tobytes(), object_hook=untagged)
        kind, version = str(header["kind"]), int(header["format"])
    if kind not in kinds:
        raise ValueError(f"{path} holds a {kind!r}, which {form.writer} does not write.")
    check_format(version, form.version, path)
    with _decoding(path, form):
        values = dict(header["plain"])
        for name, layout in header["tensors"].items():
            parts = tuple(
                torch.from_numpy(arrays[f"{name}.{index}"]).to(getattr(torch, dtype))
                for index, dtype in enumerate(layout["dtypes"])
            )
            values[name] = parts if layout["tuple"] else parts[0]
        for name, keys in header.get("keys", {}).items():
            values[name] = dict(zip(keys, values[name], strict=True))
    return kind, values


def tagged(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    kind = next((kind for kind in _READERS if isinstance(value, kind)), None)
    if kind is None:
        return str(value)
    # The base class's text, since pandas' has nanoseconds that Python cannot read.
    text = (
        value.total_seconds()
        if kind is datetime.timedelta
        else getattr(kind, "isoformat", str)(value)
    )
    return {_TAG: kind.__name__, "text": str(text)}


def untagged(entry: dict[str, Any]) -> Any:
    readers = {kind.__name__: read for kind, read in _READERS.items()}
    return readers[entry[_TAG]](entry["text"]) if _TAG in entry else entry


@contextmanager
def _decoding(path: Path, form: Format) -> Iterator[None]:
    """Damaged bytes can make zip, zlib, numpy or JSON raise nearly anything."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is damaged, or was not written by {form.writer}.") from error
