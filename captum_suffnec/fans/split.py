"""Dividing the pool into a part to choose on and a part to report on."""

from collections.abc import Sequence
from typing import Any

import torch

from captum_suffnec.core.arguments import per_input
from captum_suffnec.core.game import Game
from captum_suffnec.fans.pool import Part
from captum_suffnec.fans.sources import GivenSamples, NoisyCopies, Source

_COPIES = 32


def _whole(game: Game, sources: Sequence[Source], count: int) -> Part:
    slots = torch.arange(count + 1, device=game.everyone.device).unsqueeze(0)
    return Part(game, sources, slots, game.prediction.new_ones(len(game.everyone), 2, count + 1))


def generated_parts(game: Game, noise: float | None) -> tuple[Part, Part]:
    """Copies to choose on; and the input with fresh copies to report on."""
    n, generator = game.n_samples or _COPIES, game.generator("pool")
    sources = [NoisyCopies(removal, 2 * n - 1, noise, generator) for removal in game.removals]
    pool = _whole(game, sources, 2 * n - 1)
    return pool.take(pool.slots[:, n:]), pool.take(pool.slots[:, :n])


def given_parts(game: Game, samples: Any, halve: bool) -> tuple[Part, Part]:
    """Two random halves, with the input in the second; or else the whole pool twice."""
    entries = per_input(samples, len(game.removals), "samples")
    sources = list(map(GivenSamples, game.removals, entries))
    count = sources[0].count
    if any(source.count != count for source in sources):
        raise ValueError("samples must hold the same number of rows for every input.")
    pool = _whole(game, sources, count)
    for example in range(len(game.everyone)):  # the input counts once
        present = torch.stack([source.matches(example) for source in sources]).all(0).any()
        pool.weights[example, :, 0] = ~present
    others = torch.randperm(count, generator=game.generator("split")) + 1
    order = torch.cat([others, others.new_zeros(1)]).to(pool.slots).unsqueeze(0)
    if not halve:
        return pool.take(order), pool.take(order)
    return pool.take(order[:, : (count + 1) // 2]), pool.take(order[:, (count + 1) // 2 :])
