"""Running a user's module in eval mode, and giving it back as it was."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def evaluating(root: nn.Module | None) -> Iterator[None]:
    modules = [] if root is None else list(root.modules())
    training = [module for module in modules if is_training(module)]
    if root is None or not training:
        yield
        return
    # An override may keep a cache or merge weights, and is honoured if it is a switch of modes.
    switches, before = all(map(_train_is_a_switch, modules)), is_training(root)
    try:
        if switches:
            root.train(False)
        else:
            for module in training:
                module.training = False
        yield
    finally:
        if switches:
            root.train(before)
            for module in modules:
                module.training = False
        for module in training:
            module.training = True


def is_training(module: nn.Module) -> bool:
    """A frozen graph has no mode."""
    return getattr(module, "training", False) is True


def _train_is_a_switch(module: nn.Module) -> bool:
    """False for a trainer's ``train``, and for a graph that is frozen or exported."""
    if not hasattr(module, "training") or "train" in vars(module):
        return False
    if type(module).train is nn.Module.train:
        return True
    parameters = list(inspect.signature(module.train).parameters.values())
    return (
        len(parameters) == 1
        and parameters[0].name == "mode"
        and parameters[0].default in (True, inspect.Parameter.empty)
    )
