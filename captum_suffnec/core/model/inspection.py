"""A first look at the model: what a row costs, and whether its answers can be trusted."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.model.calling import Model
from captum_suffnec.core.model.readout import Readout

_UNSTABLE = (
    "forward_func is not deterministic, or its output for one row depends on the rest of the "
    "batch ({cause}). Call .eval() on the model before wrapping it in a function."
)
# Activations per input element, assumed for code that runs outside modules.
_OPAQUE_COST = 32


@dataclass
class Profile:
    """The modules that ran for one row, and the number of values that they produced."""

    modules: dict[nn.Module, None] = field(default_factory=dict)  # in the order of their calls
    row_cost: int = 0

    @property
    def n_parameters(self) -> int:
        return sum(p.numel() for p in {p for module in self.modules for p in module.parameters()})

    @property
    def convolutional(self) -> bool:
        return any(isinstance(module, nn.Conv2d | nn.Conv3d) for module in self.modules)

    def rows_per_pass(self, device: torch.device) -> int:
        """How many rows keep activations near 0.5 GB on a CPU and 4 GB on a GPU."""
        # A CPU slows down once a light model's rows outgrow its cache.
        values, most = 2**27, min(2**12, max(64, 2**23 // self.row_cost))
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            values, most = min(2**30, memory // 16), 2**15
        return max(1, min(most, values // self.row_cost))


def profile_row(model: Model, row: Tensors, example: Tensor) -> tuple[Profile, Tensor]:
    """Run one row, and return its profile and output."""
    with watch_modules() as profile:
        try:
            output = model(tuple(x.clone() for x in row), example)
        except (RuntimeError, IndexError) as error:
            raise RuntimeError(
                f"forward_func failed on one example, shaped {[tuple(x.shape) for x in row]}: "
                f"{error}\nThe first dimension of inputs must be the batch. Extra arguments follow "
                "their examples only as tensors or arrays."
            ) from error
    opaque = _OPAQUE_COST * sum(x.numel() for x in row)
    profile.row_cost = max(profile.row_cost, opaque) + output.numel()
    return profile, output


@contextmanager
def watch_modules() -> Iterator[Profile]:
    """Record the modules that run, also inside a lambda, and stop one that is training."""
    profile, thread = Profile(), threading.get_ident()

    def before(module: nn.Module, _args: Any) -> None:
        # Raising here keeps batch norm from updating its statistics.
        if threading.get_ident() == thread and _is_training(module):
            cause = f"a {type(module).__name__} is in training mode"
            raise ValueError(_UNSTABLE.format(cause=cause))

    def after(module: nn.Module, _args: Any, output: Any) -> None:
        if threading.get_ident() == thread:
            profile.modules[module] = None
            output = output[0] if isinstance(output, tuple) and output else output
            if isinstance(output, Tensor) and not output.is_nested and not any(module.children()):
                profile.row_cost += output.numel()

    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # a compiled model must not trace the hooks
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(_quiet_about_hooks())
        stack.enter_context(register_module_forward_pre_hook(before))
        stack.enter_context(register_module_forward_hook(after))
        yield profile


@contextmanager
def _quiet_about_hooks() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*global hooks on modules")
        yield


def _is_training(module: nn.Module) -> bool:
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.training and module.p > 0
    tracks = getattr(module, "track_running_stats", False)
    return module.training and tracks


def check_stable(
    model: Model, readout: Readout, row: Tensors, other: Tensors, example: Tensor
) -> None:
    """Require one answer for ``row``, whether it is repeated or has ``other`` beside it."""

    def run(second: Tensors) -> Tensor:
        rows = (torch.cat(pair) for pair in zip(row, second, strict=True))
        output = model(tuple(x[: model.rows_per_pass] for x in rows), example)
        # Logits show more than probabilities, but the user's own activation may be at fault.
        return (
            (output if readout.is_probability else readout.activate(output))
            .to(output)
            .nan_to_num(0, 0, 0)
        )

    # Equal batch shapes select the same kernels, so honest models differ by rounding at most.
    twice, mixed = run(row), run(other)
    signal = (mixed[0] - mixed[-1]).abs().max()
    slack = 0.02 * signal + 64 * torch.finfo(torch.float32).eps * mixed.abs().max()
    if (twice[0] - mixed[0]).abs().max() > slack + 2 * model.epsilon * mixed.abs().max():
        raise ValueError(_UNSTABLE.format(cause="the same row gave two different outputs"))
