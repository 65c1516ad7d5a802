"""What ``compare`` returns."""

import csv
import io
import math
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from captum_suffnec.core.explanation import text_table
from captum_suffnec.core.storage import atomically
from captum_suffnec.metrics.comparison.folder import RunFolder
from captum_suffnec.metrics.comparison.methods import CONTROL
from captum_suffnec.metrics.comparison.records import Tally
from captum_suffnec.metrics.comparison.scoring import SHOWN_EXAMPLES, Record
from captum_suffnec.visualization.curves import plot_sizes, plot_thresholds
from captum_suffnec.visualization.highlight import html_table
from captum_suffnec.visualization.report import Gallery, report_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RESAMPLES = 1000
_GAPS = ("sufficiency_gap", "necessity_gap", "unified_gap")


class Estimate(NamedTuple):
    """A mean over ``n`` examples, and its 95% bootstrap interval."""

    mean: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{self.mean:.3g} [{self.low:.2g}, {self.high:.2g}]" if self.n else "-"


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
    def from_tally(cls, tally: Tally, settings: Record) -> "Comparison":
        methods = settings["methods"]
        entries = {name: tally.entries(name) for name in methods}
        return cls(
            methods=methods,
            examples=tally.positions(),
            values=tally.joined(methods, "values"),
            curves=tally.joined(methods, "curves"),
            seconds={name: sum(one["seconds"] for one in own) for name, own in entries.items()},
            errors={
                name: dict(error for one in own for error in one["errors"])
                for name, own in entries.items()
            },
            extremes={name: tally.examples[name] for name in methods},
            size=settings["size"],
            sizes=list(settings["sizes"]),
            thresholds=list(settings["thresholds"]),
        )

    @classmethod
    def load(cls, output_dir: str | PathLike[str]) -> "Comparison":
        """Read a run's folder, without the model. An unfinished run gives a warning."""
        folder = RunFolder(Path(output_dir))
        manifest, done = folder.manifest(), folder.finished()
        if not done:
            raise ValueError(f"output_dir {output_dir} holds no finished batch yet.")
        if manifest["n_batches"] not in (None, len(done)):
            message = f"Only {len(done)} of {manifest['n_batches']} batches are finished."
            warnings.warn(message, stacklevel=2)
        return cls.from_tally(Tally(map(folder.read, done)), manifest["settings"])

    def estimate(self, method: str, metric: str = "unified_gap") -> Estimate:
        """The mean over the examples where the method worked."""
        return _bootstrap(self._row(method, metric))

    def difference(
        self, method: str, other: str = CONTROL, metric: str = "unified_gap"
    ) -> Estimate:
        """The mean of ``method`` less ``other``, paired over the examples where both worked."""
        return _bootstrap(self._row(method, metric) - self._row(other, metric))

    def _row(self, method: str, metric: str) -> np.ndarray:
        if method not in self.methods or metric not in self.values:
            raise ValueError(
                f"method must be one of {self.methods}, and metric one of {list(self.values)}; "
                f"got {method!r} and {metric!r}."
            )
        return self.values[metric][self.methods.index(method)]

    def to_pandas(self) -> Any:
        """Return a DataFrame with one row per method and example."""
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("to_pandas needs pandas: pip install pandas.") from error
        return pd.DataFrame(self._long_rows())

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write the rows of :meth:`to_pandas`. Text is never read as a formula."""
        rows, text = self._long_rows(), io.StringIO()
        writer = csv.writer(text)
        writer.writerow(rows[0])
        writer.writerows(map(_spreadsheet_cell, row.values()) for row in rows)
        with atomically(Path(path)) as file:
            file.write(text.getvalue().encode("utf-8-sig"))

    def _long_rows(self) -> list[Record]:
        return [
            {"method": name, "example": example}
            | {metric: float(values[row, column]) for metric, values in self.values.items()}
            | {"error": self.errors[name].get(example, "")}
            for row, name in enumerate(self.methods)
            for column, example in enumerate(self.examples.tolist())
        ]

    def plot(self) -> "Figure":
        """Plot Figure 4 of Bharti et al.: -log of both gaps and the size, over thresholds."""
        return plot_thresholds(self.thresholds, self._mean_curves("threshold"))

    def plot_sizes(self) -> "Figure":
        """Plot both mean gaps over the fraction of features."""
        return plot_sizes(self.sizes, self._mean_curves("size"))

    def _mean_curves(self, kind: str) -> dict[str, np.ndarray]:
        return {
            name: np.nanmean(curves, 0)
            for name, curves in zip(self.methods, self.curves[kind], strict=True)
            if len(self.errors[name]) < len(self.examples)
        }

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page. It shows some of the inputs themselves."""
        others = [metric for metric in self.values if metric not in _GAPS]
        tables = {
            f"Gaps of the top features (size={self.size}); lower is better": self._summary(),
            "Over all sizes; lower is better, but for insertion": self._table(others),
        }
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
        with atomically(Path(path)) as file:
            file.write(report_page(len(self.examples), tables, figures, galleries).encode())

    def _table(self, metrics: Any) -> list[dict[str, str]]:
        """Methods from the lowest mean unified gap."""
        means = {
            name: np.ma.masked_invalid(self._row(name, "unified_gap")) for name in self.methods
        }
        order = sorted(
            means, key=lambda name: means[name].mean() if means[name].count() else math.inf
        )
        return [
            {"method": name} | {m.replace("_", " "): str(self.estimate(name, m)) for m in metrics}
            for name in order
        ]

    def _summary(self) -> list[dict[str, str]]:
        rows = self._table(_GAPS)
        for row in rows:
            name = row["method"]
            row["unified, less random"] = "-" if name == CONTROL else str(self.difference(name))
            row["s per example"] = f"{self.seconds[name] / len(self.examples):.2g}"
            row["failed"] = str(len(self.errors[name]))
        return rows

    def __repr__(self) -> str:
        heading = f"{len(self.examples)} examples, size={self.size}: mean [95% interval]"
        return f"{heading}\n{text_table(self._summary())}"

    def _repr_html_(self) -> str:
        return html_table(self._summary())


def _bootstrap(values: np.ndarray) -> Estimate:
    known, generator = values[~np.isnan(values)], np.random.default_rng(0)
    if len(known) < 2:
        return Estimate(float(known[0]) if len(known) else math.nan, math.nan, math.nan, len(known))
    means = [generator.choice(known, len(known)).mean() for _ in range(_RESAMPLES)]
    low, high = np.quantile(means, [0.025, 0.975]).tolist()
    return Estimate(float(known.mean()), low, high, len(known))


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if math.isnan(value) else value
