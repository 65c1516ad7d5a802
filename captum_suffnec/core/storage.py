"""Versioned files that are written whole or not at all, and hold no pickle."""

import json
import os
import uuid
import zipfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Format(NamedTuple):
    """The version of a stored format, and what writes it."""

    version: int
    writer: str


@contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of ``path`` only once it is complete."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_format(found: int, known: int, path: Path) -> None:
    if found != known:
        raise ValueError(
            f"{path} has format {found}, and this release reads {known}: upgrade captum_suffnec."
        )


def save_fields(path: Path, form: Format, kind: str, values: dict[str, Any]) -> None:
    """Store tensors and tuples of them as arrays, and all else as JSON."""
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {
        "format": form.version,
        "kind": kind,
        "plain": {},
        "tensors": {},
    }
    for name, value in values.items():
        if not isinstance(value, Tensor | tuple):
            header["plain"][name] = value
            continue
        parts = value if isinstance(value, tuple) else (value,)
        dtypes = [str(part.dtype).removeprefix("torch.") for part in parts]
        header["tensors"][name] = {"tuple": isinstance(value, tuple), "dtypes": dtypes}
        for index, part in enumerate(parts):  # numpy has no bfloat16; float32 holds it exactly
            exact = part.float() if part.dtype == torch.bfloat16 else part
            arrays[f"{name}.{index}"] = exact.numpy(force=True)
    with atomically(path) as file:
        np.savez_compressed(file, header=np.frombuffer(json.dumps(header).encode(), "u1"), **arrays)


def load_fields(path: Path, form: Format, kinds: Container[str]) -> tuple[str, dict[str, Any]]:
    """Return the kind and the values that :func:`save_fields` stored."""
    try:
        with path.open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        header = json.loads(arrays["header"].tobytes())
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or was not written by {form.writer}.") from error
    if header["kind"] not in kinds:
        raise ValueError(f"{path} holds a {header['kind']!r}, which {form.writer} does not write.")
    check_format(header["format"], form.version, path)
    values = header["plain"]
    for name, layout in header["tensors"].items():
        parts = tuple(
            torch.from_numpy(arrays[f"{name}.{index}"]).to(getattr(torch, dtype))
            for index, dtype in enumerate(layout["dtypes"])
        )
        values[name] = parts if layout["tuple"] else parts[0]
    return header["kind"], values
