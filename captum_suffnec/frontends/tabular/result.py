"""The explanation of a table's rows."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from captum_suffnec.core.explanation import DECISIONS, Explanation
from captum_suffnec.visualization.highlight import HighlightedText, html_table
from captum_suffnec.visualization.table import described

_SHOWN_ROWS, _SHOWN_FEATURES = 30, 6
_UNMET = (
    "unmet: no set was found whose removal changes the decision. Pass alpha=1 to ask only what "
    "keeps it, or a background of the other class."
)
_LEADING = ("decision", "features", "values", "size", "status", "kept_decision", "removed_decision")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TableExplanation(Explanation):
    """An :class:`Explanation` whose ``mask`` and ``attributions`` are ``(rows, columns)``.

    ``to_pandas`` and ``to_csv`` keep the rows' index, and add ``values``: the set's columns with
    their values. ``baselines`` is NaN where a value is no number.

    Attributes:
        columns: The names of the columns that the model reads, in the order of ``rows``.
        column_features: The name of each column's feature: its group's, or its own.
        values: Each row's values in those columns. None stands for a missing one.
        index: Each row's label.
        index_names: The names of the label's levels.
        classes: The model's own label for each class index, if it has any.
        n_donors: The number of background rows that fill removed columns.
    """

    columns: list[str]
    column_features: list[str]
    values: list[list[Any]]
    index: list[Any]
    index_names: list[Any]
    classes: list[Any] | None
    n_donors: int

    _SHARED: ClassVar[tuple[str, ...]] = (
        *Explanation._SHARED,
        "columns",
        "column_features",
        "index_names",
        "classes",
    )

    def __post_init__(self) -> None:
        # A file gives back a label of several levels as a list.
        self.index[:] = [tuple(one) if isinstance(one, list) else one for one in self.index]

    def _row_labels(self) -> list[tuple[Any, Any]]:
        if len(self.index_names) == 1:
            return [(self.index_names[0], self.index)]
        levels = enumerate(self.index_names)
        return [(name, [label[level] for label in self.index]) for level, name in levels]

    def _columns(self) -> dict[str, Any]:
        columns = super()._columns() | {"values": list(map(self._chosen_values, range(len(self))))}
        columns.pop("index", None)  # if its labels are text
        for name in DECISIONS if self.classes and self.decision is not None else ():
            columns[name] = [(self.classes or [])[one] for one in getattr(self, name).tolist()]
        return {name: columns[name] for name in _LEADING if name in columns} | columns

    def _chosen_values(self, i: int) -> dict[str, Any]:
        assert isinstance(self.mask, Tensor) and isinstance(self.attributions, Tensor)
        order = self.attributions[i].argsort(descending=True, stable=True).tolist()
        return {self.columns[j]: self.values[i][j] for j in order[: int(self.mask[i].sum())]}

    def _cells(self, i: int) -> dict[str, str]:
        assert self.selected_names is not None
        cells, general = {"row": str(self.index[i])}, super()._cells(i)
        if self.decision is not None:
            decided = int(self.decision[i])
            cells["decision"] = (self.class_names or {}).get(decided, str(decided))
        cells["prediction"] = general.get("prediction", "")
        if self.goal == "decision":
            assert self.kept_share is not None and self.removed_share is not None
            cells["stays if kept"] = f"{self.kept_share[i]:.1%}"
            cells["if removed"] = f"{self.removed_share[i]:.1%}"
        elif self.prediction.dim() == 1:
            cells["if kept"] = f"{self.kept_prediction[i]:.3g}"
            cells["if removed"] = f"{self.removed_prediction[i]:.3g}"
            cells["baseline"] = general["baseline"]
        texts, names = described(self.column_features, self.values[i]), self.selected_names[i]
        shown = [f"{name}={texts[name]}" for name in names[:_SHOWN_FEATURES]]
        shown += [f"and {len(names) - len(shown)} more"] * (len(names) > len(shown))
        cells |= {"status": self.status[i], "set": "; ".join(shown)}
        return {
            name: " ".join(HighlightedText(one, ()).to_plain().split())
            for name, one in cells.items()
        }

    def _repr_html_(self) -> str | None:
        rows = list(map(self._cells, range(min(len(self), _SHOWN_ROWS))))
        more = f"<p>... and {len(self) - len(rows)} more rows</p>" * (len(self) > len(rows))
        notes = "".join(f"<p>{note}</p>" for note in self._notes())
        return html_table(rows) + more + notes if rows else None

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self._notes()])

    def _notes(self) -> list[str]:
        unchanged = self.goal == "decision" and self.alpha < 1 and "unmet" in self.status
        return [_UNMET] * unchanged
