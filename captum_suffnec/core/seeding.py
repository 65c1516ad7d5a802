"""Repeatable global randomness, for code of the user's that draws from it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(seed: int, *keys: int) -> int:
    """A seed for each combination of keys, unrelated to the others."""
    return int(np.random.SeedSequence([seed % 2**64, *keys]).generate_state(1)[0])


@contextmanager
def seeded(seed: int, *keys: int) -> Iterator[None]:
    """Seed the global generators, and restore them afterwards."""
    state, before = derive_seed(seed, *keys), (random.getstate(), np.random.get_state())
    cuda = torch.cuda.is_initialized()
    with torch.random.fork_rng([torch.cuda.current_device()] if cuda else []):
        torch.default_generator.manual_seed(state)
        if cuda:
            torch.cuda.manual_seed(state)
        random.seed(state)
        np.random.seed(state)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
