"""Choosing a solver for each example, by cost and by whether gradients exist."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Solver
from captum_suffnec.solvers.discrete.beam import Beam
from captum_suffnec.solvers.discrete.exhaustive import Exhaustive
from captum_suffnec.solvers.discrete.subsets import count_subsets
from captum_suffnec.solvers.discrete.swap import MOST_FEATURES, Swap
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.gradient.probe import Gradients, probe_gradients

_BY_NAME: dict[str, Callable[[], Solver]] = {
    "gumbel": Gumbel,
    "swap": Swap,
    "beam": Beam,
    "exhaustive": Exhaustive,
}
# One example may spend this many activations on hard passes, in at most this many rows.
_ACTIVATIONS, _ROWS = 2**30, 2**16
# A set that costs more activations than this is worth a guide's time.
_DEAR_SET = 2**19
_ALWAYS_DISCRETE = 32  # features; below this a relaxation saves too little to be worth its misses
_LONG_IDS = 64  # with no gradient, a beam is worth its passes up to here
_CHEAP_BEAM = Beam(width=8, guided=False)


def read_solver(solver: Any) -> Solver | None:
    """Return the solver that the user asked for, or None for ``"auto"``."""
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver in ("auto", *_BY_NAME):
        return None if solver == "auto" else _BY_NAME[solver]()
    raise ValueError(
        "solver must be 'auto', 'gumbel', 'swap', 'beam', 'exhaustive' or an object such as "
        f"solvers.Gumbel(steps=200), got {solver!r}."
    )


def check_searchable(game: Game, allowed: Tensor) -> None:
    """Refuse an automatic search of many features where every set needs expensive fills."""
    if game.expensive and (n := int(allowed.sum(1).max())) > _ALWAYS_DISCRETE:
        raise ValueError(
            f"reference is expensive, so solver='auto' searches up to {_ALWAYS_DISCRETE} features, "
            f"and there are {n:,}. Group them into a few regions with feature_mask, or find the "
            "set with baselines and pass this reference to metrics.audit or metrics.unified_gap. "
            "To search anyway, name a solver."
        )


def choose_solvers(
    objective: Objective, examples: Tensor, gumbel: Gumbel
) -> list[tuple[Solver, Tensor]]:
    """Split the examples among solvers. A choice depends on its own example's size alone."""
    counts = objective.allowed[examples].sum(1).tolist()
    gradients = cache(lambda: probe_gradients(objective.game.plain, examples[:1], tuned=True))
    choose = cache(lambda n, most: _choose(objective, n, most, gradients) or gumbel)
    groups: dict[Solver, list[int]] = {}
    for example, n, most in zip(
        examples.tolist(), counts, objective.max_size[examples].tolist(), strict=True
    ):
        groups.setdefault(choose(n, most), []).append(example)
    return [(solver, torch.tensor(group).to(examples)) for solver, group in groups.items()]


def _choose(
    objective: Objective, n: int, most: int, gradients: Callable[[], Gradients]
) -> Solver | None:
    """Return a discrete solver, or None where a soft mask serves better."""
    game = objective.game
    rows = game.n_draws * game.rows_per_draw
    cost = game.profile.row_cost * rows
    affordable = 0 if game.expensive else min(_ROWS // rows, _ACTIVATIONS // cost)
    # Under a tolerance the size is unknown; a quarter of the features is typical.
    beam_sets = 4 * n * ((n + 3) // 4 if objective.minimises_size else most)
    if count_subsets(n, most) <= min(max(affordable, beam_sets), _ROWS) and (
        most > 1 or n <= max(affordable, _ALWAYS_DISCRETE)
    ):
        return Exhaustive()
    if game.expensive:
        return Beam()
    beam = Beam() if cost > _DEAR_SET else _CHEAP_BEAM
    small = (n <= _ALWAYS_DISCRETE or beam_sets <= affordable) and n <= beam.max_features
    if small and not game.features.smooth:
        return beam
    found = gradients()
    if _on_tokens(game) and (found.informative or (cost > _DEAR_SET and n > _LONG_IDS)):
        return Swap()
    return beam if found.path is None or (found.flat and n <= beam.max_features) else None


def _on_tokens(game: Game) -> bool:
    """A blend of two tokens is no token, so a soft mask misleads there."""
    features = game.features
    embedded = features.per_token and game.inputs[0].dim() == 3
    tokens = embedded or not any(x.is_floating_point() for x in game.inputs)
    return game.plain is game and tokens and not features.smooth and features.count <= MOST_FEATURES
