"""Checking Captum-style arguments and bringing them into one form."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

Tensors = tuple[Tensor, ...]
TensorOrTuple = Tensor | Tensors


def format_inputs(inputs: Any) -> Tensors:
    """Return the inputs as a tuple of detached tensors that share a batch and a device."""
    tensors = inputs if isinstance(inputs, tuple) else (inputs,)
    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        culprit = next((x for x in tensors if not isinstance(x, Tensor)), inputs)
        raise TypeError(
            f"inputs must be a tensor or a tuple of tensors, got {type(culprit).__name__}. "
            + _conversion(culprit)
        )
    shapes = [tuple(x.shape) for x in tensors]
    if any(not shape or shape[0] == 0 or shape[0] != shapes[0][0] for shape in shapes):
        raise ValueError(
            f"inputs must share a first, batch dimension of 1 or more, got shapes {shapes}. "
            "Pass other tensors in additional_forward_args."
        )
    if any(x.is_complex() or x.layout != torch.strided for x in tensors):
        raise TypeError("inputs must be real and dense: use torch.view_as_real or .to_dense().")
    if len({x.device for x in tensors}) > 1:
        raise ValueError("inputs are on different devices: move them to the model's device.")
    return tuple(x.detach().contiguous() for x in tensors)


def _conversion(value: Any) -> str:
    """Say how this kind of object becomes inputs."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, str):
        return "For strings, use captum_suffnec.text.explain, or pass the token ids."
    if type(first).__module__.startswith("PIL."):
        return "Apply the model's preprocessing to the image, and add a batch dimension."
    if isinstance(value, Mapping):
        return (
            "Pass the entry to explain, such as input_ids or pixel_values, and the others in "
            "additional_forward_args. For text, captum_suffnec.text.explain does this."
        )
    if isinstance(value, DataLoader | Dataset | Iterator):
        return "Pass one batch at a time. metrics.compare and AmortizedMask.fit take a DataLoader."
    if isinstance(first, Tensor):
        return "Use tuple(...) for a model with several inputs, or torch.stack for examples."
    if hasattr(value, "columns"):
        return "Convert a DataFrame with torch.as_tensor(frame.to_numpy())."
    if isinstance(value, np.ndarray | list | Real):
        return "Convert it with torch.as_tensor."
    return "Pass the tensors to explain, and anything else in additional_forward_args."


def widest_float(device: torch.device) -> torch.dtype:
    """Apple's GPUs, among others, have no double precision."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


def moved(values: Tensor, device: torch.device) -> Tensor:
    """Bring ``values`` to a device, in a type that it has."""
    return (values.to(widest_float(device)) if values.dtype == torch.float64 else values).to(device)


def per_input(value: Any, n_inputs: int, name: str) -> tuple[Any, ...]:
    """Return one entry per input."""
    if value is None:
        return (None,) * n_inputs
    entries = value if isinstance(value, tuple) else (value,)
    if len(entries) != n_inputs:
        raise ValueError(
            f"{name} has {len(entries)} entries but there are {n_inputs} inputs. "
            "Pass a tuple with one entry per input."
        )
    return entries


def align(value: Any, x: Tensor, name: str, per_token: bool = False) -> Tensor:
    """Give ``value`` the rank and device of ``x``, each dimension of full length or 1.

    With ``per_token``, a ``(B, T)`` value is spread over the last dimension of ``x``.
    """
    tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value)
    tensor = tensor.clone() if tensor.is_inference() else tensor
    return broadcastable(tensor, x, name, per_token)


def broadcastable(tensor: Tensor, x: Tensor, name: str, per_token: bool) -> Tensor:
    """As :func:`align`, for a tensor that keeps its gradient."""
    given = tuple(tensor.shape)
    if per_token and x.dim() == 3 and tensor.dim() in (1, 2):
        tensor = tensor.unsqueeze(-1)
    tensor = moved(tensor[(None,) * (x.dim() - tensor.dim())], x.device)
    if tensor.dim() != x.dim() or any(
        have not in (1, want) for have, want in zip(tensor.shape, x.shape, strict=True)
    ):
        raise ValueError(
            f"{name} has shape {given}, which does not broadcast to {tuple(x.shape)}. "
            "Each dimension, counted from the right, must match or be 1."
        )
    return tensor


def follow_repeats(value: Any, x: Tensor, per_token: bool) -> Any:
    """Repeat a per-example value for wrappers, such as NoiseTunnel, that repeat the batch."""
    ranks = (x.dim(), 2) if per_token and x.dim() == 3 else (x.dim(),)
    if getattr(value, "ndim", None) in ranks and 1 < len(value) < len(x):
        repeats, rest = divmod(len(x), len(value))
        if rest == 0:
            return torch.as_tensor(value).repeat_interleave(repeats, 0)
    return value


def cast_like(values: Tensor, x: Tensor, name: str) -> Tensor:
    """Cast fill values to the input's type, refusing to round them into ids."""
    cast = values.to(x.dtype)
    if not x.is_floating_point() and values.dtype != x.dtype and not (cast == values).all():
        raise ValueError(
            f"{name} has values that {x.dtype} inputs cannot hold. "
            "For token ids, give the id of the mask token. For a table, pass inputs.float()."
        )
    return cast


def rows_of(values: Tensor, examples: Tensor | None) -> Tensor:
    """Select examples from a tensor whose batch dimension may be a broadcast 1."""
    return values if values.shape[0] == 1 or examples is None else values[examples]
