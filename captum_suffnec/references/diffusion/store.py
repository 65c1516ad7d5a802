"""Making each sample once: batches of new ones, and a bounded memory of recent ones."""

import hashlib
import math
from collections import OrderedDict

import torch
from torch import Tensor

from captum_suffnec.references.diffusion.denoiser import Denoiser
from captum_suffnec.references.diffusion.sampler import Sampler

_MOST_VALUES, _MOST_SAMPLES = 2**24, 2**13

Key = tuple[bytes, int]  # what is kept, and the seed


class SampleStore:
    """Samples of one network as it stands, on the CPU."""

    def __init__(self, denoiser: Denoiser, steps: int, batch_size: int | None) -> None:
        self._batch_size = batch_size or denoiser.batch_size
        self._sampler = Sampler(denoiser, steps, self._batch_size)
        self._capacity = min(_MOST_SAMPLES, _MOST_VALUES // math.prod(denoiser.shape))
        self._recent: OrderedDict[Key, Tensor] = OrderedDict()

    def samples(self, images: Tensor, keep: Tensor, seeds: list[int]) -> Tensor:
        """Return ``(rows, seeds, *shape)`` completions of each row's kept pixels."""
        # Without the removed values, the empty set is one problem for all examples.
        known = images.where(keep, 0)
        keys = [[(digest, seed) for seed in seeds] for digest in map(_digest, known, keep)]
        rows = {key: row for row, own in enumerate(keys) for key in own}
        found = {key: known[row] for key, row in rows.items() if keep[row].all()}
        found |= {key: self._recent.pop(key) for key in rows if key in self._recent}
        missing = [key for key in rows if key not in found]
        for start in range(0, len(missing), self._batch_size):
            batch = missing[start : start + self._batch_size]
            chosen = [rows[key] for key in batch]
            made = self._sampler.sample([seed for _, seed in batch], known[chosen], keep[chosen])
            found.update(zip(batch, made.cpu(), strict=True))
        self._remember(found)
        return torch.stack([found[key] for own in keys for key in own]).unflatten(
            0, (len(keys), -1)
        )

    def _remember(self, samples: dict[Key, Tensor]) -> None:
        for key, sample in samples.items():
            self._recent[key] = sample.clone()  # a view would hold on to its whole batch
            if len(self._recent) > self._capacity:
                self._recent.popitem(last=False)


def _digest(known: Tensor, keep: Tensor) -> bytes:
    return hashlib.sha256(known.numpy().tobytes() + keep.numpy().tobytes()).digest()
