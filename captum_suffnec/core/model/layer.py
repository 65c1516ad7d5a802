"""Restating a problem on a layer's output as a problem on inputs."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.model.calling import Model
from captum_suffnec.core.model.conventions import OwnPlaces
from captum_suffnec.core.model.extras import Each, Extras
from captum_suffnec.core.model.inspection import eagerly


@contextmanager
def hookable(layer: nn.Module | None) -> Iterator[None]:
    """Leave the paths that bypass a hook: compiled code, and nn.TransformerEncoder's fused one."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(before and layer is None)
    try:
        with nullcontext() if layer is None else eagerly():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def layer_output(model: Model, layer: nn.Module, inputs: Tensors) -> Tensor:
    """Return what ``layer`` gives for ``inputs``."""

    def forward(*args: Any) -> Tensor:
        return _run_hooked(model.forward_func, args, layer, None)[1]

    def run(examples: Tensor) -> Tensor:
        return tapped.raw(tuple(x[examples] for x in inputs), examples)

    tapped = copy.copy(model)
    tapped.forward_func = forward
    hidden = tapped.in_passes(run, torch.arange(len(inputs[0]), device=inputs[0].device))
    model.rows_per_pass = tapped.rows_per_pass
    return torch.cat(hidden)


def from_layer(model: Model, layer: nn.Module, inputs: Tensors, hidden: Tensor) -> Model:
    """Return a model whose only input takes the place of the layer's output, ``hidden``."""

    def forward(rows: Tensor, *args: Any) -> Any:
        own, extra = args[-len(inputs) :], args[: -len(inputs)]
        return _run_hooked(model.forward_func, (*own, *extra), layer, rows)[0]

    other = copy.copy(model)
    other.forward_func = forward
    # The inputs come last, so that the places in the convention's reading stay as they are.
    other.extras = Extras((*model.extras.args, *map(Each, inputs)), len(hidden))
    if isinstance(model.convention, OwnPlaces):
        other.convention = replace(model.convention, batch=(hidden,))
    return other


def _run_hooked(
    forward_func: Callable[..., Any], args: tuple[Any, ...], layer: nn.Module, rows: Tensor | None
) -> tuple[Any, Tensor]:
    """Return the model's output and the layer's, which ``rows`` replaces if given."""
    seen: list[Tensor] = []

    def hook(_module: nn.Module, _args: Any, output: Any) -> Any:
        if rows is None:
            seen.append(_main_tensor(output).clone())  # a later module may work in place
            return output
        seen.append(rows)
        return (rows, *output[1:]) if isinstance(output, tuple) else rows

    with layer.register_forward_hook(hook):
        output = forward_func(*args)
    if len(seen) != 1:
        raise ValueError(
            f"layer ran {len(seen)} times in one forward pass, and must run once. Choose a "
            "module that forward_func calls exactly once: tied embeddings are often bypassed or "
            "shared, so take the encoder's own. A scripted or exported graph calls no modules."
        )
    if seen[0].shape[:1] != args[0].shape[:1]:
        raise ValueError(
            f"layer gave shape {tuple(seen[0].shape)} for {len(args[0])} rows. "
            "Choose a module whose output has the batch as its first dimension."
        )
    return output, seen[0]


def _main_tensor(output: Any) -> Tensor:
    first = output[0] if isinstance(output, tuple) else output
    if not isinstance(first, Tensor):
        raise TypeError(
            f"layer returned a {type(first).__name__}. Choose a module that returns a tensor, "
            "or a tuple that starts with one."
        )
    return first
