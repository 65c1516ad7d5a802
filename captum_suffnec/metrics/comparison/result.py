"""What ``compare`` returns."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from captum_suffnec.core.explanation import text_table
from captum_suffnec.core.spreadsheet import import_pandas, write_csv
from captum_suffnec.core.storage import atomically
from captum_suffnec.metrics.comparison.intervals import Estimate, estimate_mean
from captum_suffnec.metrics.comparison.methods import CONTROL
from captum_suffnec.metrics.comparison.quantities import Quantity, leading, recorded
from captum_suffnec.metrics.comparison.records import SHOWN_EXAMPLES, Records
from captum_suffnec.runs.folder import Record, RunFolder
from captum_suffnec.visualization.curves import plot_sizes, plot_thresholds
from captum_suffnec.visualization.highlight import html_table
from captum_suffnec.visualization.report import Gallery, report_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {
    "goal": "Share of top sets (size={size}) that meet the goal, and share of features needed",
    "checks": "Gaps of the top features (size={size}); lower is better",
    "reference": "Gaps of the top features (size={size}); lower is better",
}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Every method's numbers on every example. NaN marks an example where a method failed.

    Attributes:
        methods: The names, with the ``"random"`` control last.
        examples: Each example's index in the data.
        values: A ``(methods, examples)`` array for each metric.
        curves: ``"size"``: both gaps, ``(methods, examples, 2, sizes)``. ``"threshold"``:
            -log of both gaps and of the fraction, ``(methods, examples, 3, thresholds)``.
        seconds: Each method's total time to attribute.
        errors: For each method, the message of each example that it failed on.
        extremes: Each method's few best and worst examples, for the report.
        size: The cut for the three gaps.
        sizes: The fractions of the size curves.
        thresholds: Those of the threshold curves.
    """

    methods: list[str]
    examples: np.ndarray
    values: dict[str, np.ndarray]
    curves: dict[str, np.ndarray]
    seconds: dict[str, float]
    errors: dict[str, dict[int, str]]
    extremes: dict[str, list[Record]]
    size: int | float
    sizes: list[float]
    thresholds: list[float]

    @classmethod
    def load(cls, output_dir: str | PathLike[str]) -> "Comparison":
        """Read a run's folder, without the model.

        Args:
            output_dir: The folder that ``compare`` was given.

        Returns:
            The comparison of the batches that are finished.

        Raises:
            FileNotFoundError: The folder has no manifest.
            ValueError: It holds no batch yet, or a damaged, foreign or newer file.

        Warns:
            UserWarning: The run is not finished.
        """
        folder = RunFolder(Path(output_dir), "compare")
        manifest, done = folder.contents()
        return to_comparison(Records(map(folder.read, done)), manifest["settings"])

    def estimate(self, method: str, metric: str | None = None) -> Estimate:
        """Estimate a method's mean, over the examples where it worked.

        Args:
            method: One of ``methods``.
            metric: A key of ``values``. Default: the one that ranks the methods, which is
                ``"mean_size"`` with a ``goal``, ``"robust_unified_gap"`` under the checks, and else
                ``"unified_gap"``.

        Returns:
            The ``mean``, the ``low`` and ``high`` ends of its 95% interval, and the count ``n``.

        Raises:
            ValueError: There is no such method or metric.
        """
        metric = metric or leading(self.values).name
        row, (quantity,) = self._row(method, metric), recorded([metric])
        found = estimate_mean(row, quantity.least)
        return found._replace(high=min(found.high, quantity.most))

    def difference(self, method: str, other: str = CONTROL, metric: str | None = None) -> Estimate:
        """Estimate ``method`` less ``other``, paired over the examples where both worked.

        Args:
            method: One of ``methods``.
            other: Another. Default: the random control.
            metric: As for :meth:`estimate`.

        Returns:
            As :meth:`estimate`. For a gap, ``high < 0`` says that ``method`` is clearly better.

        Raises:
            ValueError: There is no such method or metric.
        """
        metric = metric or leading(self.values).name
        return estimate_mean(self._row(method, metric) - self._row(other, metric))

    def _row(self, method: str, metric: str) -> np.ndarray:
        if method not in self.methods or metric not in self.values:
            raise ValueError(
                f"method must be one of {self.methods}, and metric one of {list(self.values)}; "
                f"got {method!r} and {metric!r}."
            )
        return self.values[metric][self.methods.index(method)]

    def to_pandas(self) -> Any:
        """List every value.

        Returns:
            A DataFrame with one row per method and example: each metric, and any ``error``.

        Raises:
            ImportError: pandas is not installed.
        """
        return import_pandas().DataFrame(self._long_rows())

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write the rows of :meth:`to_pandas`. Text is never read as a formula.

        Args:
            path: The file, which is replaced if it exists.
        """
        rows = self._long_rows()
        write_csv(path, [(name, [row[name] for row in rows]) for name in rows[0]])

    def _long_rows(self) -> list[Record]:
        return [
            {"method": name, "example": example}
            | {metric: float(values[row, column]) for metric, values in self.values.items()}
            | {"error": self.errors[name].get(example, "")}
            for row, name in enumerate(self.methods)
            for column, example in enumerate(self.examples.tolist())
        ]

    def plot(self) -> "Figure":
        """Plot Figure 4 of Bharti et al.: -log of both gaps and the size, over thresholds.

        Returns:
            A figure of three panels, with each method's mean curve.
        """
        return plot_thresholds(self.thresholds, self._mean_curves("threshold"))

    def plot_sizes(self) -> "Figure":
        """Plot both mean gaps over the fraction of features.

        Returns:
            A figure of two panels, with each method's mean curve.
        """
        return plot_sizes(self.sizes, self._mean_curves("size"))

    def _mean_curves(self, kind: str) -> dict[str, np.ndarray]:
        return {
            name: np.nanmean(curves, 0)
            for name, curves in zip(self.methods, self.curves[kind], strict=True)
            if len(self.errors[name]) < len(self.examples)
        }

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page. It shows some of the inputs themselves.

        Args:
            path: The file, which is replaced if it exists.
        """
        scope, checked = leading(self.values).scope, "robust" in self.values
        tables = {_TITLES[scope].format(size=self.size): self._summary()}
        for other in ("checks", "reference"):
            if other != scope and (quantities := recorded(self.values, other)):
                alone = other == "reference" and checked
                title = "The same under the given reference alone" if alone else _TITLES[other]
                tables[title.format(size=self.size)] = self._table(quantities)
        others = self._table(recorded(self.values, "ranking"))
        tables["Over all sizes; lower is better, but for insertion"] = others
        failures = [
            {
                "method": name,
                "examples": str(len(errors)),
                "first error": next(iter(errors.values())),
            }
            for name, errors in self.errors.items()
            if errors
        ]
        tables |= {"Failures": failures} if failures else {}
        galleries = {
            name: Gallery(shown[:SHOWN_EXAMPLES], shown[::-1][:SHOWN_EXAMPLES])
            for name, shown in self.extremes.items()
            if shown
        }
        figures = {"Gaps over sizes": self.plot_sizes(), "Over thresholds": self.plot()}
        lead = leading(self.values).label
        page = report_page(len(self.examples), tables, figures, galleries, lead, checked)
        with atomically(Path(path)) as file:
            file.write(page.encode())

    def _table(self, quantities: list[Quantity]) -> list[dict[str, str]]:
        return [
            {"method": name} | {one.label: str(self.estimate(name, one.name)) for one in quantities}
            for name in sorted(self.methods, key=self._standing)
        ]

    def _standing(self, method: str) -> float:
        """Paired with the control, so that failing on the hard examples wins nothing."""
        lead = leading(self.values).name
        paired = np.ma.masked_invalid(self._row(method, lead) - self._row(CONTROL, lead))
        return paired.mean() if paired.count() else math.inf

    def _summary(self) -> list[dict[str, str]]:
        lead = leading(self.values)
        shown = [one for one in recorded(self.values) if one.scope == lead.scope or one.leads]
        rows = self._table(shown)
        for row in rows:
            name = row["method"]
            paired = "-" if name == CONTROL else str(self.difference(name))
            row[f"{lead.label.removesuffix(' gap')}, less random"] = paired
            row["s per example"] = f"{self.seconds[name] / len(self.examples):.2g}"
            row["failed"] = str(len(self.errors[name]))
        return rows

    def __repr__(self) -> str:
        heading = f"{len(self.examples)} examples, size={self.size}: mean [95% interval]"
        return f"{heading}\n{text_table(self._summary())}"

    def _repr_html_(self) -> str:
        return html_table(self._summary())


def to_comparison(records: Records, settings: Record) -> Comparison:
    methods = settings["methods"]
    entries = {name: records.entries(name) for name in methods}
    return Comparison(
        methods=methods,
        examples=records.positions(),
        values=records.values(methods),
        curves=records.curves(methods),
        seconds={name: sum(one["seconds"] for one in own) for name, own in entries.items()},
        errors={
            name: dict(error for one in own for error in one["errors"])
            for name, own in entries.items()
        },
        extremes={name: records.examples[name] for name in methods},
        size=settings["size"],
        sizes=settings["sizes"],
        thresholds=settings["thresholds"],
    )
