"""Which columns the model reads, and how they form features. All of it goes by name."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from captum_suffnec.frontends.tabular.tables import Table


@dataclass(frozen=True)
class Columns:
    """The columns that the model reads, in its order.

    Attributes:
        names: Their names.
        in_rows: Their places in ``rows``.
        in_background: Their places in ``background``.
        features: The name of each one's feature: its group's, or its own.
        fixed: Whether each is always kept.
    """

    names: list[str]
    in_rows: list[int]
    in_background: list[int]
    features: list[str]
    fixed: list[bool]

    @property
    def by_name(self) -> list[int]:
        """The order in which they are searched, so that none that the user chose settles a tie."""
        return sorted(range(len(self.names)), key=self.names.__getitem__)


def read_columns(
    rows: Table,
    background: Table,
    wanted: Sequence[str] | None,
    labels: Sequence[str] | None,
    fixed: Any,
    groups: Any,
) -> Columns:
    """``wanted`` are the names that the model was fitted on, and ``labels`` name an array's."""
    by_name = rows.named and background.named
    if not by_name and len(background.names) != len(rows.names):
        raise ValueError(
            f"rows has {len(rows.names)} columns, and background has {len(background.names)}. "
            "An array's columns go by position, so both need the same."
        )
    own = _own_names(rows, labels, wanted or (background.names if background.named else None))
    names = _read_by_model(own, wanted) if rows.named else own
    theirs = background.names if by_name or set(background.names) == set(own) else own
    features = dict(zip(own, own, strict=True)) | _grouped(groups, own)
    held = {
        member for entry in _listed(fixed) for member in _members(entry, own, features, "fixed")
    }
    if held >= set(names):
        raise ValueError("fixed holds every column, so there is nothing to choose from.")
    return Columns(
        names,
        _places(names, own, "rows"),
        _places(names, theirs, "background"),
        [features[name] for name in names],
        [name in held for name in names],
    )


def _own_names(rows: Table, labels: Any, wanted: Sequence[str] | None) -> list[str]:
    count = len(rows.names)
    if labels is None:
        return rows.names if rows.named or len(wanted or ()) != count else list(wanted or ())
    if rows.named:
        raise ValueError("feature_names names an array's columns: a DataFrame has its own.")
    names = [str(label) for label in _listed(labels)]
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"feature_names must list {count} different names, got {labels!r:.80}.")
    return names


def _read_by_model(own: list[str], wanted: Sequence[str] | None) -> list[str]:
    """Some models check no names, and would misread columns that come in another order."""
    if wanted is None:
        return own
    # LightGBM stores each blank in a name as an underscore.
    spelt = {re.sub(r"\s", "_", name): name for name in own} | {name: name for name in own}
    return [spelt.get(name, name) for name in wanted]


def _places(names: list[str], among: list[str], argument: str) -> list[int]:
    place = {name: index for index, name in enumerate(among)}
    if missing := [name for name in names if name not in place]:
        raise ValueError(
            f"{argument} lacks the column{'s' * (len(missing) > 1)} {str(missing)[1:-1]:.200}."
            + _hint(missing[0], set(among) - set(names))
        )
    return [place[name] for name in names]


def _grouped(groups: Any, names: list[str]) -> dict[str, str]:
    """The group of each column that has one."""
    if not isinstance(groups, Mapping | None):
        raise TypeError(f"groups must be a dict from a name to its columns, got {groups!r:.80}.")
    group_of: dict[str, str] = {}
    for group, entries in (groups or {}).items():
        for name in (one for entry in _listed(entries) for one in _members(entry, names, {})):
            if group_of.setdefault(name, str(group)) != str(group):
                raise ValueError(f"groups puts {name!r} in both {group_of[name]!r} and {group!r}.")
    for group in set(group_of.values()) & set(names) - set(group_of):
        raise ValueError(f"The group {group!r} is named like a column outside it. Rename it.")
    return group_of


def _members(
    entry: Any, names: list[str], features: Mapping[str, str], argument: str = "groups"
) -> list[str]:
    """The columns that a column's name, a group's name or a position stands for."""
    if str(entry) in names:
        return [str(entry)]
    if members := [name for name, feature in features.items() if feature == str(entry)]:
        return members
    if isinstance(entry, Integral) and not isinstance(entry, bool) and 0 <= int(entry) < len(names):
        return [names[int(entry)]]
    raise ValueError(
        f"{argument} takes names of columns, and rows has no {entry!r}." + _hint(str(entry), names)
    )


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _hint(name: str, names: Iterable[str]) -> str:
    return "".join(f" It has {one!r}." for one in difflib.get_close_matches(name, names, n=1))
