"""Running a user's module in eval mode, and giving it back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def evaluating(root: nn.Module | None) -> Iterator[None]:
    modes = [] if root is None else [(module, module.training) for module in root.modules()]
    if root is None or not any(mode for _, mode in modes):
        yield
        return
    try:
        root.eval()
        yield
    finally:
        root.train(modes[0][1])  # undoes whatever an overridden train() did
        for module, mode in modes:
            module.training = mode
