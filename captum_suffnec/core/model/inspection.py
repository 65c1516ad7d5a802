"""A first look at the model: what a row costs, and whether a part of it is training."""

import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.model.calling import owner_of
from captum_suffnec.modes import is_training

_FIXED_NOISE = (
    "If the model is random on purpose, explain its mean over noise that is drawn once and used "
    "for every row, or call torch.manual_seed inside forward_func and pass internal_batch_size=1."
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

    def allow_for(self, row: Tensors) -> None:
        """Count the code that may work on these values outside any module."""
        self.row_cost = max(self.row_cost, _OPAQUE_COST * sum(x.numel() for x in row))

    def rows_per_pass(self, device: torch.device) -> int:
        """How many rows keep activations near 0.5 GB on a CPU and 4 GB on a GPU."""
        # A CPU slows down once a light model's rows outgrow its cache.
        values, most = 2**27, min(2**12, max(64, 2**23 // self.row_cost))
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            values, most = min(2**30, memory // 16), 2**15
        return max(1, min(most, values // self.row_cost))


class TrainingModeError(ValueError):
    """A module is about to draw noise, or to update its statistics."""


@contextmanager
def watch_modules(forward_func: Any) -> Iterator[Profile]:
    """Record the modules that run, also inside a lambda, and stop one that is training."""
    profile, thread = Profile(), threading.get_ident()

    def before(module: nn.Module, _args: Any) -> None:
        # Raising here keeps batch norm from updating its statistics.
        if threading.get_ident() == thread and _acts_on_training(module):
            raise TrainingModeError(
                f"forward_func is not deterministic, or depends on its batch: a "
                f"{type(module).__name__} is in training mode. {_cure(forward_func, [module])}"
            )

    def after(module: nn.Module, _args: Any, output: Any) -> None:
        if threading.get_ident() == thread:
            profile.modules[module] = None
            output = output[0] if isinstance(output, tuple) and output else output
            if isinstance(output, Tensor) and not output.is_nested and not any(module.children()):
                profile.row_cost += output.numel()

    with (
        eagerly(),  # a compiled model must not trace the hooks
        warnings.catch_warnings(),
        register_module_forward_pre_hook(before),
        register_module_forward_hook(after),
    ):
        warnings.filterwarnings("ignore", message=".*global hooks on modules")
        yield profile


def eagerly() -> AbstractContextManager[object]:
    """Run compiled code as it was written."""
    compiles = "torch._dynamo" in sys.modules  # importing it takes seconds
    return torch.compiler.set_stance("force_eager") if compiles else nullcontext()


def not_deterministic(forward_func: Any, seen: Profile) -> ValueError:
    """The error for a model that gave two answers for the same rows."""
    return ValueError(
        "forward_func is not deterministic: the same batch gave two different outputs. "
        + _cure(forward_func, seen.modules)
    )


def _cure(forward_func: Any, modules: Iterable[nn.Module]) -> str:
    """Advise eval mode only for a module that is training, and that we could not switch."""
    owner = owner_of(forward_func)
    switched = set() if owner is None else set(owner.modules())
    if any(is_training(module) and module not in switched for module in modules):
        return f"Call .eval() on the model before wrapping it in a function. {_FIXED_NOISE}"
    return _FIXED_NOISE


def _acts_on_training(module: nn.Module) -> bool:
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.training and module.p > 0
    return is_training(module) and getattr(module, "track_running_stats", False)
