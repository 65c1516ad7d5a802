"""Putting a game under ``max_evaluations``, with the rows of its report set aside."""

from typing import Any

from captum_suffnec.core.checks import check_names, checkable
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.budget import Budget
from captum_suffnec.validation import check_count

# Under a sampled reference, draws give way so that the cap pays for about this many predictions
# of a search, or of a report; but there are never fewer draws than this.
_SEARCH_PREDICTIONS, _REPORT_PREDICTIONS = 256, 32
_FEWEST_SEARCH_DRAWS, _FEWEST_REPORT_DRAWS = 8, 16


def capped(
    game: Game,
    most: Any,
    robust: bool,
    reports: int = 1,
    decides: bool = False,
    before: int = 0,
    after: int = 0,
) -> Game:
    """Return the game under a cap of ``most`` rows an example, or refuse a cap that is too small.

    Args:
        game: As it was opened, before any draw.
        most: The user's ``max_evaluations``; None leaves the game as it is.
        robust: Whether checks will be made, and reported.
        reports: The sets that will be measured for each example.
        decides: Whether the search reads margins, which have their own f(x) and f_empty.
        before: Any further rows that the caller needs before its search,
        after: and after it.
    """
    if most is None:
        return game
    check_count(most, "max_evaluations")
    model = game.model
    if model.convention.pads and len(game.everyone) > 1:
        raise ValueError(
            "max_evaluations cannot be kept, since forward_func takes only whole batches and "
            "one example's passes cost rows of the others. Explain one example at a time."
        )
    model.budget = budget = Budget(int(most), model.counts, _most_draws(game, int(most), reports))
    budget.held = reports * report_rows(game, robust) + after
    before += _opening_rows(game, robust) + decides * (1 + game.n_draws)
    least = int(model.counts.max()) + before + budget.held
    if most < least:
        raise ValueError(
            f"max_evaluations={most} is too few to verify any set: the least is {least}, for the "
            "rows that check the model, f_empty and the report. A search needs more than that."
        )
    _ = game.empty  # now, while every example can pay for it
    return game


def report_rows(game: Game, robust: bool) -> int:
    """The most rows that one set's report costs: both sides, and the same under each check."""
    return 2 * (game.n_draws + _check_draws(game, robust))


def _most_draws(game: Game, most: int, reports: int) -> tuple[int, int]:
    report = max(_FEWEST_REPORT_DRAWS, most // (_REPORT_PREDICTIONS * reports))
    predictions = min(_SEARCH_PREDICTIONS, 2 ** (1 + min(game.features.count, 30)))
    return min(report, max(_FEWEST_SEARCH_DRAWS, most // predictions)), report


def _opening_rows(game: Game, robust: bool) -> int:
    """f_empty on the report's and the search's draws, and f(x) and f_empty for each check."""
    search = game.at("search")
    return game.n_draws + search.n_draws * (search is not game) + 2 * _check_draws(game, robust)


def _check_draws(game: Game, robust: bool) -> int:
    """Over all checks. They replace a sampled fill, unless it is that of another kind of input."""
    draws = 1 if all(checkable(game)) else game.n_draws
    return draws * len(check_names(game)) if robust else 0
