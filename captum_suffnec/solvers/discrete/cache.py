"""One example's cache of evaluated sets, and the loop that fills many caches together."""

from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.solvers.base import Advance

T = TypeVar("T")
# A search yields the sets that it needs, and resumes once its ledger has them.
# A set is an int whose bit i stands for feature i.
Steps = Generator[list[int], None, T]
_VALUES_PER_CALL = 2**22


class Ledger:
    """Each known set's residual per side: signed where the gap is |a - b|, else the gap."""

    def __init__(self) -> None:
        self.residuals: dict[int, list[float]] = {}

    def require(self, sets: Iterable[int]) -> Steps[None]:
        missing = [one for one in dict.fromkeys(sets) if one not in self.residuals]
        if missing:
            yield missing


def members(chosen: int) -> list[int]:
    """The one-feature sets inside a set."""
    found = []
    while chosen:
        found.append(chosen & -chosen)
        chosen ^= found[-1]
    return found


def to_rows(sets: Sequence[int], width: int) -> Tensor:
    n_bytes = (width + 7) // 8
    packed = np.frombuffer(b"".join([one.to_bytes(n_bytes, "little") for one in sets]), np.uint8)
    bits = np.unpackbits(packed.reshape(-1, n_bytes), axis=1, count=width, bitorder="little")
    return torch.from_numpy(bits.view(bool))


def from_rows(rows: Tensor) -> list[int]:
    packed = np.packbits(rows.cpu().numpy(), axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]


def run_together(
    game: Game,
    searches: list[tuple[int, Ledger, Steps[None]]],
    sides: tuple[int, ...],
    advance: Advance,
) -> None:
    """Advance all ``(example, ledger, steps)``, answering each round in shared batches."""
    while searches:
        asked = [(search, next(search[2], None)) for search in searches]
        waiting = [(search, sets) for search, sets in asked if sets is not None]
        advance(len(searches) - len(waiting))
        searches = [search for search, _ in waiting]
        all_sets = [one for _, sets in waiting for one in sets]
        owners = [search[0] for search, sets in waiting for _ in sets]
        answers = iter(_residuals(game, all_sets, owners, sides))
        for (_, ledger, _), sets in waiting:
            ledger.residuals.update(zip(sets, answers, strict=False))


def _residuals(
    game: Game, sets: list[int], owners: list[int], sides: tuple[int, ...]
) -> list[list[float]]:
    step = max(1, _VALUES_PER_CALL // (game.features.count + game.prediction.shape[1]))
    found = []
    for start in range(0, len(sets), step):
        examples = torch.tensor(owners[start : start + step], device=game.everyone.device)
        rows = to_rows(sets[start : start + step], game.features.count).to(examples.device)
        goal = Goal(game, examples, 0.5 if len(sides) == 2 else 1.0 - sides[0])
        values = goal.predict(rows.unsqueeze(1))
        if goal.is_signed:
            found += (values - goal.of_full_set())[:, 0, :, 0].tolist()
        else:
            found += goal.side_gaps(values)[:, 0].tolist()
    return found
