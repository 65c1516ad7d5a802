"""Which dimensions of an input are its channels, and which lie in space or time."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from captum_suffnec.core.arguments import Tensors, per_input

Dims = tuple[int, ...]
_MOST_COLOURS = 4
_SYNONYMS = str.maketrans("NL", "BT")  # as in PyTorch's (N, C, L)
_SPACE = "DHW"


def format_dims(
    shared_dims: Any, smooth_dims: Any, inputs: Tensors, per_token: bool, layout: Any = None
) -> list[tuple[Dims, Dims]]:
    """Return each input's shared and smooth dimensions: as given, by its layout, or by default."""
    entries = zip(
        inputs,
        _read_dims(shared_dims, inputs, "shared_dims"),
        _read_dims(smooth_dims, inputs, "smooth_dims"),
        per_input(layout, len(inputs), "layout"),
        strict=True,
    )
    dims = []
    for x, shared, smooth, own in entries:
        if own is not None:
            shared, smooth = _laid_out(read_layout(own, x.shape), shared, smooth)
        dims.append(_default_dims(x.shape, shared, smooth, per_token))
    return dims


def read_layout(layout: Any, shape: Sequence[int]) -> str:
    """Return one of the letters B, T, C, D, H and W for each dimension."""
    letters = layout.upper().translate(_SYNONYMS) if isinstance(layout, str) else "?"
    if len(set(letters) & set("BTC" + _SPACE)) < len(letters):
        raise ValueError(
            "layout must name each dimension once, by B (batch), T (time), C (channels) and D, H, "
            f"W (space), as in 'BTC' for a series or 'BTCHW' for a video; got {layout!r}."
        )
    if len(letters) != len(shape):
        raise ValueError(
            f"layout {layout!r} names {len(letters)} dimensions, but inputs has shape "
            f"{tuple(shape)}. Give one letter for each, the batch included."
        )
    if letters[0] != "B":
        raise ValueError(
            f"layout must start with the batch, got {layout!r}. If the model takes time before "
            "the batch, explain lambda x: model(x.transpose(0, 1)) on inputs.transpose(0, 1)."
        )
    return letters


def channel_dim(shape: Sequence[int]) -> int:
    """Dimension 1, unless grey or colour channels lie just before or after the picture instead."""
    if shape[1] in (1, 3):
        return 1
    if len(shape) == 5 and shape[2] in (1, 3) and min(shape[3:]) > _MOST_COLOURS:
        return 2
    last = shape[-1] in (1, 3, 4) and min(shape[-3:-1]) > _MOST_COLOURS
    return len(shape) - 1 if last else 1


def _laid_out(letters: str, shared: Dims | None, smooth: Dims | None) -> tuple[Dims, Dims]:
    """A picture's channels are the colours of one pixel, and a series' are separate variables."""

    def dims(wanted: str, taken: Dims | None) -> Dims:
        found = (dim for dim, letter in enumerate(letters) if letter in wanted)
        return tuple(dim for dim in found if dim not in (taken or ()))

    if shared is None:
        shared = dims("C" if set(letters) & set(_SPACE) else "", smooth)
    return shared, dims("T" + _SPACE, shared) if smooth is None else smooth


def _default_dims(
    shape: Sequence[int], shared: Dims | None, smooth: Dims | None, per_token: bool
) -> tuple[Dims, Dims]:
    rank = len(shape)
    spatial = rank in (4, 5)
    channels = channel_dim(shape) if spatial and not per_token else 1
    if shared is None:
        shared = (channels,) if spatial else (2,) if per_token and rank == 3 else ()
        if smooth and set(shared) & set(smooth):  # the channels must be elsewhere
            shared = tuple(dim for dim in range(1, rank) if dim not in smooth)
    if smooth is None:
        smooth = tuple(dim for dim in range(1, rank) if spatial and dim not in shared)
        smooth = tuple(dim for dim in smooth if shared or dim != channels)
    if set(shared) & set(smooth):
        raise ValueError(f"shared_dims {shared} and smooth_dims {smooth} must not overlap.")
    return shared, smooth


def _read_dims(value: Any, inputs: Tensors, name: str) -> list[Dims | None]:
    bare = isinstance(value, tuple) and all(isinstance(dim, Integral) for dim in value)
    entries = per_input((value,) if bare and len(inputs) == 1 else value, len(inputs), name)
    return [
        None if entry is None else _positive_dims(entry, x.dim(), name)
        for entry, x in zip(entries, inputs, strict=True)
    ]


def _positive_dims(entry: Any, rank: int, name: str) -> Dims:
    dims = entry if isinstance(entry, tuple | list) else (entry,)
    if not all(isinstance(dim, Integral) and 0 < abs(int(dim)) < rank for dim in dims):
        raise ValueError(
            f"{name} must name dimensions from 1 to {rank - 1} of a {rank}-D input "
            f"(0 is the batch), got {entry!r}. Or name them all with a layout, such as 'BTC'."
        )
    return tuple(sorted({int(dim) % rank for dim in dims}))
