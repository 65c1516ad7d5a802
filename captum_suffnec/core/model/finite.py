"""Refusing NaN and infinity from the model, by the number of the example."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor


def check_finite(values: Tensor, examples: Tensor, when: str) -> None:
    """Raise if any of ``(E, ...)`` predictions is NaN or infinite."""
    if math.isfinite(values.sum().item()):  # one reduction settles nearly every call
        return
    broken = examples[~values.isfinite().reshape(len(examples), -1).all(1)]
    if len(broken):
        raise NotFiniteError(int(broken[0]), when)


class NotFiniteError(ValueError):
    """Its arguments are the example's number and the circumstances."""

    def __str__(self) -> str:
        example, when = self.args
        return (
            f"forward_func returned NaN or infinity for example {example} {when}, "
            "or make the model handle such rows."
        )


@contextmanager
def numbered(numbers: Sequence[int]) -> Iterator[None]:
    """Have errors name an example by its place in the user's data, not in this batch."""
    try:
        yield
    except NotFiniteError as error:
        example, when = error.args
        error.args = (numbers[example], when)
        raise
