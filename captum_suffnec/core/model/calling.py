"""The one place that calls the user's model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from captum_suffnec.core.arguments import Tensors, moved
from captum_suffnec.core.model.budget import Budget
from captum_suffnec.core.model.conventions import Convention, OwnPlaces
from captum_suffnec.core.model.extras import Extras
from captum_suffnec.modes import evaluating
from captum_suffnec.progress import count_passes

T = TypeVar("T")
Precision = Callable[[], AbstractContextManager[object]]


class OutputTypeError(TypeError):
    """The model returned something that holds no numbers to read."""


class Model:
    """A forward function with its extra arguments, and a count of the rows it was given."""

    def __init__(
        self,
        forward_func: Callable[..., Any],
        extra_args: tuple[Any, ...],
        counts: Tensor,
        precision: Precision = nullcontext,
    ) -> None:
        self.forward_func = forward_func
        self.extras = Extras(extra_args, len(counts))
        self.counts = counts
        self.precision = precision
        self.convention = Convention()  # until one is settled
        self.epsilon = 0.0  # of the output's type, known after the first call
        self.rows_per_pass = 1  # until a row's cost is known
        self.squeezes = False  # whether one row's output has lacked its first dimension
        self.budget: Budget | None = None  # under max_evaluations
        self._last_rows = 1

    def __call__(self, rows: Tensors, examples: Tensor) -> Tensor:
        """Run rows that cover ``examples`` in equal runs. The model may overwrite them."""
        output = self.raw(rows, examples)
        precise = output.dtype if output.is_floating_point() else torch.float32
        self.epsilon = self.epsilon or torch.finfo(precise).eps
        if output.dtype == torch.float32 and output.device == examples.device:
            return output
        return moved(output.to(torch.promote_types(precise, torch.float32)), examples.device)

    def raw(self, rows: Tensors, examples: Tensor) -> Tensor:
        """The same, in the type that the model returns."""
        self._last_rows = rows[0].shape[0]
        return self.convention.run(self._forward, rows, examples)

    def _forward(self, rows: Tensors, examples: Tensor) -> Tensor:
        n_rows = rows[0].shape[0]
        repeats = n_rows // examples.numel()
        extra = self.extras.for_rows(self.convention.reading, examples, repeats)
        if self.budget is not None:
            self.budget.guard(examples, repeats)
        # A tensor, so that a replayed CUDA graph counts too.
        self.counts.index_add_(0, examples, torch.full_like(examples, repeats))
        with self.precision():
            output = _as_tensor(self.forward_func(*rows, *extra))
        count_passes(n_rows)
        if n_rows == 1 and output.shape[:1] != (1,):
            output, self.squeezes = output.unsqueeze(0), True
        if output.shape[:1] != (n_rows,):
            raise ValueError(
                f"forward_func returned shape {tuple(output.shape)} for {n_rows} rows. It must "
                "return one output per row: do not reduce over the batch. The first dimension of "
                "inputs must be the batch."
            )
        return output

    def within_memory(self, work: Callable[[], T]) -> T:
        """Do work that follows ``rows_per_pass``, which halves whenever memory runs out."""
        while True:
            self._last_rows = self.rows_per_pass
            try:
                return work()
            except torch.OutOfMemoryError:
                if min(self._last_rows, self.rows_per_pass) == 1:
                    raise
            # Outside the handler, whose traceback would keep the failed pass's tensors alive.
            self.rows_per_pass = min(self._last_rows, self.rows_per_pass) // 2

    def in_passes(self, run: Callable[[Tensor], T], examples: Tensor) -> list[T]:
        """Apply ``run``, which needs one row per example, to chunks of ``examples``."""
        if not len(examples):
            return []
        return self.within_memory(lambda: list(map(run, examples.split(self.rows_per_pass))))

    @property
    def has_per_example_args(self) -> bool:
        own_places = isinstance(self.convention, OwnPlaces)
        return own_places or self.extras.has_each or bool(self.convention.reading)


def _as_tensor(output: Any) -> Tensor:
    output = getattr(output, "logits", output)
    if (
        isinstance(output, np.ndarray | np.generic | Real)
        and np.asarray(output).dtype.kind in "biuf"
    ):
        return torch.from_numpy(np.array(output))
    if not isinstance(output, Tensor):
        raise OutputTypeError(
            f"forward_func must return a tensor or a numeric array, got {type(output).__name__}. "
            "Wrap the model: lambda *args: model(*args)[0] for a tuple, [key] for a dict, or "
            "np.asarray(...) for a list or a Series of numbers."
        )
    return output


@contextmanager
def borrowed(forward_func: Any, device: torch.device) -> Iterator[None]:
    """Put the model in eval mode; then restore its modes and the global random state."""
    devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices), evaluating(owner_of(forward_func)):
        yield


@contextmanager
def outside_autocast(device: torch.device) -> Iterator[Precision]:
    """Keep the caller's autocast from our own arithmetic, and yield it for the model's passes.

    Autocast drops its cast weights when the outermost context ends, so this also keeps them.
    """
    inside = partial(torch.autocast, device.type, torch.get_autocast_dtype(device.type))
    precision = inside if torch.is_autocast_enabled(device.type) else nullcontext
    with torch.autocast(device.type, enabled=False):
        yield precision


def owner_of(forward_func: Any) -> nn.Module | None:
    """Return the module behind a module, a bound method or a partial of either."""
    while isinstance(forward_func, partial):
        forward_func = forward_func.func
    owner = getattr(forward_func, "__self__", forward_func)
    return owner if isinstance(owner, nn.Module) else None
