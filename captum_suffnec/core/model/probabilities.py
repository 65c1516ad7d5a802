"""Noticing that an output which was declared to hold logits holds probabilities."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.model.calling import Model
from captum_suffnec.core.model.inspection import eagerly

_SQUASHES = {"sigmoid", "sigmoid_", "special_expit", "softmax", "special_softmax"}
_MOST_CLASSES = 1024  # among more values, a logit may equal one by chance


class ProbabilitiesError(ValueError):
    """A second softmax or sigmoid would give numbers that are not the model's."""


class _LastSquash(TorchFunctionMode):
    """Keeps the result of the last softmax or sigmoid."""

    result = torch.empty(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if getattr(func, "__name__", "") in _SQUASHES:
            self.result = result.clone()
        return result


def check_logits(
    model: Model, activation: str, outputs: Tensor, first_rows: Callable[[], list[Tensors]]
) -> None:
    """Refuse outputs that sum to 1, or that come straight from a softmax or a sigmoid.

    ``first_rows`` gives versions of the first example. They run only if ``outputs`` lie in [0, 1].
    """
    if not _in_unit_interval(outputs):
        return
    first, squashed = outputs.new_zeros(1, dtype=torch.long), True
    for row in first_rows():
        with eagerly(), _LastSquash() as last:
            output = model(tuple(x.clone() for x in row), first)
        few = last.result.numel() <= _MOST_CLASSES * output.numel()
        squashed &= few and bool(torch.isin(output, last.result.to(output)).all())
        outputs = torch.cat([outputs, output])
    sums_to_one = (
        outputs.dim() == 2
        and outputs.shape[1] > 1
        and _in_unit_interval(outputs)
        and (outputs.sum(1) - 1).abs().max() <= 1e-4 + 4 * model.epsilon
    )
    if sums_to_one or (squashed and outputs.frac().any()):
        raise ProbabilitiesError(
            f"activation={activation!r} expects logits, but forward_func already returns "
            "probabilities. Pass activation=None and a target, or return the logits."
        )


def _in_unit_interval(outputs: Tensor) -> bool:
    return bool(((outputs >= 0) & (outputs <= 1)).all())
