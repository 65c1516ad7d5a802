"""Tensors as JSON's values, exactly and in little space."""

import base64
import json
import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.storage import tagged, untagged
from captum_suffnec.runs.folder import Record

_SMALL = 2048  # bytes, which are not worth the time to compress
_MANY = 1024  # values of one example, from which a list of the distinct ones pays
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def pack(value: Any) -> Record:
    """A tensor, a tuple of them, a dict of them, or a plain value."""
    if isinstance(value, Tensor):
        return _pack_tensor(value.detach().cpu())
    if isinstance(value, tuple):
        return {"tuple": list(map(pack, value))}
    if isinstance(value, dict):  # as pairs, since JSON's keys are strings
        return {"dict": [[key, pack(part)] for key, part in value.items()]}
    if isinstance(value, list):  # a table's values may be dates
        return {"json": json.dumps(value, default=tagged)}
    return {"plain": value}


def unpack(packed: Record, hollow: bool = False) -> Any:
    """The reverse. A ``hollow`` tensor of over two dimensions has only its shape, and is free."""
    if "tuple" in packed:
        return tuple(unpack(part, hollow) for part in packed["tuple"])
    if "dict" in packed:
        return {key: unpack(part, hollow) for key, part in packed["dict"]}
    if "json" in packed:
        return json.loads(packed["json"], object_hook=untagged)
    if "plain" in packed:
        return packed["plain"]
    dtype, shape = getattr(torch, packed["dtype"]), packed["shape"]
    if not math.prod(shape) or (hollow and len(shape) > 2):
        return torch.zeros((), dtype=dtype).expand(shape)
    bits = _unpack_bits(packed, np.dtype(f"<i{dtype.itemsize}"))
    return torch.from_numpy(bits.reshape(packed["core"])).view(dtype).expand(shape)


def _pack_tensor(tensor: Tensor) -> Record:
    packed: Record = {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": [*tensor.shape]}
    bits = tensor.view(_INTEGERS[tensor.element_size()]).numpy()
    bits = _without_repeats(bits) if bits.nbytes > _SMALL else bits
    packed["core"] = list(bits.shape)
    if bits.nbytes <= _SMALL:
        return packed | {"raw": base64.b64encode(bits.tobytes()).decode()}
    if tensor.dtype == torch.bool:
        return packed | {"flags": _deflate(np.packbits(bits))}
    if bits[0].size < _MANY:
        return packed | {"values": _deflate(bits)}
    # A ranking's distinct values rise evenly, and their places change slowly across a picture.
    rows = (np.unique(row.reshape(-1), return_inverse=True) for row in bits)
    return packed | {"rows": [[_deflate(own), _deflate(at.astype("<i4"))] for own, at in rows]}


def _unpack_bits(packed: Record, dtype: np.dtype) -> np.ndarray:
    if "raw" in packed:
        return np.frombuffer(base64.b64decode(packed["raw"]), dtype).copy()
    if "flags" in packed:
        flags = _inflate(packed["flags"], np.dtype("u1"))
        return np.unpackbits(flags, count=math.prod(packed["core"]))
    if "values" in packed:
        return _inflate(packed["values"], dtype)
    rows = packed["rows"]
    return np.stack([_inflate(own, dtype)[_inflate(at, np.dtype("<i4"))] for own, at in rows])


def _without_repeats(bits: np.ndarray) -> np.ndarray:
    """Shorten each axis along which nothing changes, such as a mask's channels."""
    for axis in range(bits.ndim):
        first = bits.take([0], axis)
        if (bits.take([-1], axis) == first).all() and (bits == first).all():
            bits = first
    return bits


def _deflate(numbers: np.ndarray) -> str:
    """Differences, with their like bytes together: the upper ones are nearly constant."""
    flat = numbers.reshape(-1)
    steps = np.diff(flat, prepend=flat.dtype.type(0))
    planes = steps.view("u1").reshape(len(flat), -1).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()


def _inflate(text: str, dtype: np.dtype) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), "u1")
    steps = planes.reshape(dtype.itemsize, -1).T.copy().view(dtype)
    return steps.cumsum(dtype=dtype)
