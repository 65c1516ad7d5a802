"""The ways in which a model can be given rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.model.extras import Reading

# One call of the model, on rows that cover these examples in equal runs.
Forward = Callable[[Tensors, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Convention:
    """Any number of rows in any order, which most models take."""

    reading: Reading = frozenset()

    @property
    def pads(self) -> bool:
        """Whether calls are filled up with rows that nobody asked for."""
        return False

    def run(self, forward: Forward, rows: Tensors, examples: Tensor) -> Tensor:
        return forward(rows, examples)


@dataclass(frozen=True, eq=False)
class FixedSize(Convention):
    """Always ``size`` rows. The last call is filled up with copies."""

    size: int = 1

    @property
    def pads(self) -> bool:
        return self.size > 1

    def run(self, forward: Forward, rows: Tensors, examples: Tensor) -> Tensor:
        n = len(rows[0])
        owners = examples.repeat_interleave(n // len(examples))
        padded = torch.arange(n + -n % self.size, device=examples.device).clamp_max(n - 1)
        outputs = [
            forward(tuple(x[chunk] for x in rows), owners[chunk]).clone()
            for chunk in padded.split(self.size)
        ]
        return torch.cat(outputs)[:n]


@dataclass(frozen=True, eq=False)
class OwnPlaces(Convention):
    """Always the user's batch, with each row in its example's place, as Captum's ablation does.

    This serves a model that holds something about each example, such as a closure over labels.
    """

    batch: Tensors = ()

    @property
    def pads(self) -> bool:
        return len(self.batch[0]) > 1

    def run(self, forward: Forward, rows: Tensors, examples: Tensor) -> Tensor:
        owners = examples.repeat_interleave(len(rows[0]) // len(examples))
        seen: Counter[int] = Counter()
        turns = []
        for owner in owners.tolist():
            turns.append(seen[owner])
            seen[owner] += 1
        places, n_calls = (owners.new_tensor(turns), owners), max(turns) + 1
        calls = [
            x.expand(n_calls, *x.shape).index_put(places, own)
            for x, own in zip(self.batch, rows, strict=True)
        ]
        everyone = torch.arange(len(self.batch[0]), device=examples.device)
        outputs = [
            forward(tuple(x.clone() for x in batch), everyone).clone()
            for batch in zip(*calls, strict=True)
        ]
        return torch.stack(outputs).to(examples.device)[places]
