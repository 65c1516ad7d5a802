"""Restating a problem on a layer's output as a problem on inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.model.calling import Model
from captum_suffnec.core.model.inspection import profile_row


@contextmanager
def dense_outputs(layer: nn.Module | None) -> Iterator[None]:
    """Keep nn.TransformerEncoder from passing nested tensors between its layers."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(before and layer is None)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def layer_output(model: Model, layer: nn.Module, inputs: Tensors, rows: int | None) -> Tensor:
    """Return what ``layer`` gives for ``inputs``, running at most ``rows`` at a time."""
    outputs: list[Tensor] = []
    everyone = torch.arange(len(inputs[0]), device=inputs[0].device)

    def record(_module: nn.Module, _args: Any, output: Any) -> None:
        outputs.append(_main_tensor(output).clone())  # a later module may work in place

    def take(examples: Tensor) -> Tensor:
        if len(outputs) != 1:
            raise ValueError(
                f"layer ran {len(outputs)} times in one forward pass, and must run once. Choose "
                "a module that forward_func calls exactly once: tied embeddings are often "
                "bypassed or shared, so take the encoder's own."
            )
        if outputs[0].shape[:1] != examples.shape:
            raise ValueError(
                f"layer gave shape {tuple(outputs[0].shape)} for {len(examples)} rows. "
                "Choose a module whose output has the batch as its first dimension."
            )
        return outputs.pop()

    def run(examples: Tensor) -> Tensor:
        outputs.clear()  # of a pass that ran out of memory
        model(tuple(x[examples] for x in inputs), examples)
        return take(examples)

    with layer.register_forward_hook(record):
        profile, _ = profile_row(model, tuple(x[:1] for x in inputs), everyone[:1])
        model.rows_per_pass = int(rows or profile.rows_per_pass(everyone.device))
        return torch.cat([take(everyone[:1]), *model.in_passes(run, everyone[1:])])


def from_layer(model: Model, layer: nn.Module, inputs: Tensors) -> Model:
    """Return a model whose only input takes the place of the layer's output."""

    def forward(hidden: Tensor, *args: Any) -> Any:
        with layer.register_forward_hook(_replace_with(hidden)):
            return model.forward_func(*args)

    return Model(forward, (*inputs, *model.extra_args), model.counts, model.precision)


def _replace_with(hidden: Tensor) -> Callable[..., Any]:
    def hook(_module: nn.Module, _args: Any, output: Any) -> Any:
        return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

    return hook


def _main_tensor(output: Any) -> Tensor:
    first = output[0] if isinstance(output, tuple) else output
    if not isinstance(first, Tensor):
        raise TypeError(
            f"layer returned a {type(first).__name__}. Choose a module that returns a tensor, "
            "or a tuple that starts with one."
        )
    return first
