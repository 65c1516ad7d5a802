"""The per-example quantities of a comparison, in the order of its tables and files."""

import math
from collections.abc import Container
from typing import Literal, NamedTuple

# What a quantity judges: a goal other than "match", the top set under the checks too, that set
# alone, or the whole ranking.
Scope = Literal["goal", "checks", "reference", "ranking"]


class Quantity(NamedTuple):
    """One number for each method and example. A run records those that apply to it.

    Attributes:
        name: Its key in ``Comparison.values``.
        scope: What it judges, and so the table that it stands in.
        leads: Whether it may rank the methods, lowest first. The first such that a run has does.
        least: The lower bound of its values, and so of an interval.
        most: The upper one.
    """

    name: str
    scope: Scope = "ranking"
    leads: bool = False
    least: float = 0.0
    most: float = math.inf

    @property
    def label(self) -> str:
        return self.name.replace("_", " ")


QUANTITIES = (
    Quantity("kept_meets_goal", "goal", most=1.0),
    Quantity("removed_meets_goal", "goal", most=1.0),
    Quantity("sufficient_size", "goal", most=1.0),
    Quantity("necessary_size", "goal", most=1.0),
    Quantity("mean_size", "goal", leads=True, most=1.0),
    Quantity("robust_sufficiency_gap", "checks"),
    Quantity("robust_necessity_gap", "checks"),
    Quantity("robust_unified_gap", "checks", leads=True),
    Quantity("robust", "checks", most=1.0),
    Quantity("sufficiency_gap", "reference"),
    Quantity("necessity_gap", "reference"),
    Quantity("unified_gap", "reference", leads=True),
    Quantity("sufficiency_area"),
    Quantity("necessity_area"),
    Quantity("smallest_sufficient"),
    Quantity("smallest_necessary"),
    Quantity("insertion_area", least=-math.inf),
    Quantity("deletion_area", least=-math.inf),
)


def recorded(names: Container[str], scope: Scope | None = None) -> list[Quantity]:
    return [one for one in QUANTITIES if one.name in names and scope in (None, one.scope)]


def leading(names: Container[str]) -> Quantity:
    return next(one for one in recorded(names) if one.leads)
