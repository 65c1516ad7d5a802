"""Choosing a solver for each example, by cost and by whether gradients exist."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Solver
from captum_suffnec.solvers.cascade import Cascade
from captum_suffnec.solvers.discrete.beam import Beam
from captum_suffnec.solvers.discrete.elimination import Windows
from captum_suffnec.solvers.discrete.exhaustive import Exhaustive
from captum_suffnec.solvers.discrete.halving import Halving
from captum_suffnec.solvers.discrete.halving_first import HalvingFirst
from captum_suffnec.solvers.discrete.subsets import count_subsets
from captum_suffnec.solvers.discrete.swap import MOST_FEATURES, Swap
from captum_suffnec.solvers.gradient.gumbel import Gumbel
from captum_suffnec.solvers.gradient.probe import Gradients, group_places, probe_gradients
from captum_suffnec.solvers.racing import Race, races_for_a_decision

_BY_NAME: dict[str, Callable[[], Solver]] = {
    "gumbel": Gumbel,
    "swap": Swap,
    "beam": Beam,
    "halving": Halving,
    "exhaustive": Exhaustive,
}
# One example may spend this many activations on hard passes, in at most this many rows.
_ACTIVATIONS, _ROWS = 2**30, 2**16
# A set that costs more activations than this is worth a guide's time.
_DEAR_SET = 2**19
_ALWAYS_DISCRETE = 32  # features; below this a relaxation saves too little to be worth its misses
_MANY = 64  # features; with no gradient and dear sets, a beam is worth its passes up to here
_SWEEPS = 4  # of all features, which a beam needs from max_evaluations to get anywhere
_CHEAP_BEAM = Beam(width=8, guided=False)
# A race spends its rows on draws, so beyond a few features its beam is narrower.
_NARROW_BEAM, _FEW = Beam(width=3, guided=False), 16


def read_solver(solver: Any) -> Solver | None:
    """Return the solver that the user asked for, or None for ``"auto"``."""
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver in ("auto", *_BY_NAME):
        return None if solver == "auto" else _BY_NAME[solver]()
    raise ValueError(
        "solver must be 'auto', 'gumbel', 'swap', 'beam', 'halving', 'exhaustive' or an object "
        f"such as solvers.Gumbel(steps=200), got {solver!r}."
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
    """Split the examples among solvers. A choice depends on its own example alone."""
    counts = objective.allowed[examples].sum(1).tolist()
    by_cost = cache(partial(_by_cost, objective))
    chosen = list(map(by_cost, counts, objective.max_size[examples].tolist()))
    open_ = [place for place, solver in enumerate(chosen) if solver is None]
    probed = probe_gradients(objective.game.plain, examples[open_], tuned=True)
    for place, found in zip(open_, probed, strict=True):
        chosen[place] = _by_gradients(objective, counts[place], found) or gumbel
    cascade = cache(partial(_in_cascade, objective))
    groups = group_places(map(cascade, chosen), examples)
    return [(solver, examples[places]) for solver, places in groups.items()]


def _set_cost(game: Game) -> int:
    return game.profile.row_cost * game.n_draws * game.rows_per_draw


def _allowance(game: Game) -> int:
    """The sets that one example may try before a cheaper search is called for."""
    rows = game.n_draws * game.rows_per_draw
    return 0 if game.expensive else min(_ROWS // rows, _ACTIVATIONS // _set_cost(game))


def _beam(objective: Objective, n: int) -> Beam:
    if races_for_a_decision(objective):
        return _NARROW_BEAM
    few = objective.affordable_sets() < _CHEAP_BEAM.width * n * n.bit_length()
    if few or objective.game.expensive or _set_cost(objective.game) > _DEAR_SET:
        return Beam()
    return _NARROW_BEAM if isinstance(objective, Race) and n > _FEW else _CHEAP_BEAM


def _by_cost(objective: Objective, n: int, most: int) -> Solver | None:
    """Return the solver for a problem so small that gradients would not pay."""
    game = objective.game
    affordable, beam = _allowance(game), _beam(objective, n)
    # Under a tolerance the size is unknown; a quarter of the features is typical.
    beam_sets = 4 * n * ((n + 3) // 4 if objective.minimises_size else most)
    capped = objective.affordable_sets()
    if count_subsets(n, most) <= min(max(affordable, beam_sets), _ROWS, capped) and (
        most > 1 or n <= max(affordable, _ALWAYS_DISCRETE)
    ):
        return Exhaustive()
    small = (n <= _ALWAYS_DISCRETE or beam_sets <= affordable) and n <= beam.max_features
    small &= beam_sets <= capped
    return beam if game.expensive or (small and not game.features.smooth) else None


def _by_gradients(objective: Objective, n: int, found: Gradients) -> Solver | None:
    """Return a discrete solver, or None where a soft mask serves better."""
    game, beam = objective.game, _beam(objective, n)
    dear = _set_cost(game) > _DEAR_SET and n > _MANY
    if _on_tokens(game) and (found.informative or dear):
        return Swap() if found.informative else HalvingFirst(Swap())
    if not found.informative and Windows.suits(game, n):
        return Windows()
    # A derived game has slopes of its own, where the model's are flat.
    derived = found.flat and game.plain is not game and n > beam.max_features
    if found.informative or derived:
        return None
    sparse = game.plain is game and not game.features.smooth and n <= beam.max_features
    scarce = objective.affordable_sets() < _SWEEPS * n
    return HalvingFirst(beam) if (dear or scarce) and sparse else beam


def _in_cascade(objective: Objective, first: Solver) -> Solver:
    """Follow up a soft mask, and under a size also a cheap beam, whose growth is greedy."""
    game = objective.game
    open_ = isinstance(first, Gumbel) or (first is _CHEAP_BEAM and not objective.minimises_size)
    # Single swaps would fray a picture's set, and a derived game's gap has no goal to land on.
    suited = open_ and game.plain is game and (game.features.is_series or not game.features.smooth)
    return Cascade(first, _allowance(game)) if suited else first


def _on_tokens(game: Game) -> bool:
    """A blend of two tokens is no token, so a soft mask misleads there."""
    features = game.features
    embedded = features.per_token and game.inputs[0].dim() == 3
    tokens = embedded or not any(x.is_floating_point() for x in game.inputs)
    return game.plain is game and tokens and not features.smooth and features.count <= MOST_FEATURES
