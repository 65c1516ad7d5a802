"""The per-example quantities of a comparison, in the order of its tables and files."""

import math
from collections.abc import Container
from typing import NamedTuple


class Quantity(NamedTuple):
    """One number for each method and example. A run records those that apply to it.

    Attributes:
        name: Its key in ``Comparison.values``.
        of_top_set: Whether it judges the set within ``size``, and so stands in the main table.
        leads: Whether it may rank the methods, lowest first. The first such that a run has does.
        least: The bound of its values, and so of an interval.
    """

    name: str
    of_top_set: bool = False
    leads: bool = False
    least: float = 0.0

    @property
    def label(self) -> str:
        return self.name.replace("_", " ")


QUANTITIES = (
    Quantity("sufficiency_gap", of_top_set=True),
    Quantity("necessity_gap", of_top_set=True),
    Quantity("unified_gap", of_top_set=True, leads=True),
    Quantity("sufficiency_area"),
    Quantity("necessity_area"),
    Quantity("smallest_sufficient"),
    Quantity("smallest_necessary"),
    Quantity("insertion_area", least=-math.inf),
    Quantity("deletion_area", least=-math.inf),
)


def recorded(names: Container[str]) -> list[Quantity]:
    return [one for one in QUANTITIES if one.name in names]


def leading(names: Container[str]) -> Quantity:
    return next(one for one in recorded(names) if one.leads)
