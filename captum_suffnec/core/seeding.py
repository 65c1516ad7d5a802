"""Repeatable global randomness, for code of the user's that draws from it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch


@lru_cache(maxsize=64)  # it takes as long as a small model's pass
def derive_seed(seed: int, *keys: int) -> int:
    """A seed for each combination of keys, unrelated to the others."""
    return int(np.random.SeedSequence([seed % 2**64, *keys]).generate_state(1)[0])


@contextmanager
def forked() -> Iterator[list[torch.Generator]]:
    """Yield PyTorch's global generators, and restore them afterwards.

    A model may be on any GPU, or on several, whichever is the current one.
    """
    generators = [torch.default_generator, *torch.cuda.default_generators]
    if torch.backends.mps.is_available():
        generators.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in generators]
    try:
        yield generators
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextmanager
def seeded(seed: int, *keys: int) -> Iterator[None]:
    """Seed the global generators, and restore them afterwards."""
    state, before = derive_seed(seed, *keys), (random.getstate(), np.random.get_state())
    with forked() as generators:
        for generator in generators:
            generator.manual_seed(state)
        random.seed(state)
        np.random.seed(state)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
