"""The result of ``explain``."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from typing_extensions import Self

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.model.decision import format_class_names
from captum_suffnec.core.per_example import common, join, pick, read_positions
from captum_suffnec.core.spreadsheet import import_pandas, write_csv
from captum_suffnec.core.storage import Format, load_fields, save_fields

_FORMAT = Format(2, "Explanation.save")
_PRINTED_EXAMPLES = 10
_PRINTED_NAMES = 8
DECISIONS = ("decision", "kept_decision", "removed_decision")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Explanation:
    """A set of features for each example, and what the model does with it.

    Every number is measured on the hard set, by the model at its own precision.
    ``result[i]``, ``result[a:b]``, ``result[[2, 0]]`` and ``result[bool_mask]`` are explanations
    of those examples, and keep the batch dimension.

    Attributes:
        attributions: Shaped like the inputs, in [0, 1]. They rank the features, and exceed
            0.5 exactly on the set.
        mask: The set, as bool tensors shaped like the inputs.
        baselines: The inputs with every feature removed; one draw, if the reference is sampled.
        size: The number of features in the set.
        fraction: That number over the example's features, not counting fixed ones.
        sufficiency_gap: rho(f(x), the prediction with only the set kept).
        necessity_gap: rho(the prediction with the set removed, f_empty).
        sufficiency_stderr: The gap's sampling error; 0 under an exact expectation.
        necessity_stderr: The same for the necessity gap.
        checks: For images, volumes and series, the ``(B,)`` share of the way that the set leaves
            under each other fill and view: its gap over that check's own rho(f(x), f_empty), on
            the worse side that counts, and 0 where it goes past its goal. NaN where the check is
            not fair. Empty if none was run. For a decision it falls as the margin grows, and is
            0.5 at the boundary.
        robust: Whether every fair check leaves at most half. False throughout for such inputs
            with ``robust=False``, which are not checked.
        prediction: f(x).
        baseline_prediction: f_empty, the prediction with every feature removed.
        kept_prediction: The prediction with only the set kept.
        removed_prediction: The prediction with the set removed.
        decision: The ``(B,)`` class of the largest output, or for one logit under a sigmoid, 1
            where it is above 0.5. With a ``boundary``, 1 above that. None for other models.
        kept_decision: The same with only the set kept; the commonest, under a sampled reference.
        removed_decision: The same with the set removed.
        kept_share: The share of the reference's draws on which the decision stays, with only
            the set kept.
        removed_share: The same with the set removed.
        goal: What was searched for: ``"match"``, ``"reach"`` or ``"decision"``.
        tolerance: The gap that had to be met. None with a ``size``, and for a decision.
        alpha: The weight of sufficiency in the objective.
        n_evaluations: Rows given to the model. The first example also carries the few
            rows that check the model, and those for an f_empty that all share.
        solver: The solver's name, or ``"none"`` where no search was needed.
        status: ``"optimal"``, ``"found"``, ``"unmet"`` or ``"trivial"``.
        feature_names: The names of all features, if known.
        selected_names: The names in each example's set, highest ranked first, if known.
        class_names: The name of each class index, if known. Of over 32 classes, only those that
            the decisions hold.
    """

    attributions: TensorOrTuple
    mask: TensorOrTuple
    baselines: TensorOrTuple
    size: Tensor
    fraction: Tensor
    sufficiency_gap: Tensor
    necessity_gap: Tensor
    sufficiency_stderr: Tensor
    necessity_stderr: Tensor
    checks: dict[str, Tensor]
    robust: Tensor
    prediction: Tensor
    baseline_prediction: Tensor
    kept_prediction: Tensor
    removed_prediction: Tensor
    decision: Tensor | None = None
    kept_decision: Tensor | None = None
    removed_decision: Tensor | None = None
    kept_share: Tensor | None = None
    removed_share: Tensor | None = None
    goal: str = "match"
    tolerance: Tensor | None
    alpha: float
    n_evaluations: Tensor
    solver: list[str]
    status: list[str]
    feature_names: list[str] | None = None
    selected_names: list[list[str]] | None = None
    class_names: dict[int, str] | None = None

    # Every other tensor or list, also inside a tuple or a dict, has one entry per example.
    _SHARED: ClassVar[tuple[str, ...]] = ("feature_names",)

    @property
    def unified_gap(self) -> Tensor:
        """``alpha * sufficiency_gap + (1 - alpha) * necessity_gap``."""
        return self.alpha * self.sufficiency_gap + (1 - self.alpha) * self.necessity_gap

    def save(self, path: str | PathLike[str]) -> None:
        """Write a versioned ``.npz`` archive, atomically and without pickle.

        Args:
            path: The file.

        Raises:
            OSError: The file cannot be written. An older one there is left as it was.
        """
        save_fields(Path(path), _FORMAT, type(self).__name__, self._values())

    @staticmethod
    def load(path: str | PathLike[str]) -> "Explanation":
        """Read what :meth:`save` wrote, in this or an earlier release.

        Args:
            path: The file.

        Returns:
            The result, as the class that was saved, on the CPU.

        Raises:
            ValueError: The file is damaged, holds something else, or is from a newer release.
        """
        classes = {cls.__name__: cls for cls in family(Explanation)}
        kind, values = load_fields(Path(path), _FORMAT, classes)
        if values.get("class_names") is not None:  # JSON's keys are strings
            values["class_names"] = format_class_names(values["class_names"])
        unchecked = {"checks": {}, "robust": values["size"] < 0}  # format 1 had no checks
        return classes[kind](**unchecked | values)

    @staticmethod
    def concat(results: "Iterable[Explanation]") -> "Explanation":
        """Join the results of several batches.

        Args:
            results: Of one class, with the same settings and the same shape of an example.

        Returns:
            One result of that class, with their examples in order.

        Raises:
            ValueError: There is no result, or they differ in a setting or a shape.
        """
        parts = list(results)
        if not parts:
            raise ValueError("results is empty: pass one or more explanations.")
        first = common("class", [type(part).__name__ for part in parts], parts[0])
        lengths, joined = [len(part) for part in parts], {}
        for name, own in first._values().items():
            values = [getattr(part, name) for part in parts]
            shared = name in first._SHARED
            joined[name] = common(name, values, own) if shared else join(name, values, lengths)
        return replace(first, **joined)

    def to_pandas(self) -> Any:
        """List the examples.

        Returns:
            A DataFrame with one row per example. ``features`` lists the set, by name if known, or
            else by column for flat inputs. The other columns are the attributes that hold one
            value per example, with decisions by class name, and a ``check_<name>`` per check.

        Raises:
            ImportError: pandas is not installed.
        """
        pd = import_pandas()
        names, levels = zip(*self._row_labels(), strict=True)
        index = pd.MultiIndex.from_arrays(levels, names=names)
        return pd.DataFrame(self._columns(), index if len(names) > 1 else index.get_level_values(0))

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write the rows of :meth:`to_pandas`, with a semicolon between the entries of a list.

        Text that a spreadsheet would run as a formula gets a leading apostrophe.

        Args:
            path: The file, which is replaced if it exists.

        Raises:
            OSError: The file cannot be written. An older one there is left as it was.
        """
        write_csv(path, [*self._row_labels(), *self._columns().items()])

    def _values(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def _row_labels(self) -> list[tuple[Any, Any]]:
        return [("example", range(len(self)))]

    def _columns(self) -> dict[str, Any]:
        """What ``to_pandas`` and ``to_csv`` hold, as a list or an array per column."""
        chosen = self._chosen()
        columns: dict[str, Any] = {} if chosen is None else {"features": chosen}
        checks = {f"check_{name}": shares for name, shares in self.checks.items()}
        for name, value in (self._values() | checks).items():
            if name in ("attributions", "mask", "baselines", "selected_names", *self._SHARED):
                continue
            if name in DECISIONS and value is not None and self.class_names:
                columns[name] = [self.class_names.get(one, one) for one in value.tolist()]
            elif isinstance(value, Tensor) and value.dim() == 1:
                wide = value.float() if value.dtype == torch.bfloat16 else value
                columns[name] = wide.numpy(force=True)
            elif isinstance(value, list) and all(isinstance(one, str) for one in value):
                columns[name] = value
        if not self.checks:
            del columns["robust"]
        return columns

    def _chosen(self) -> list[list[Any]] | None:
        if self.selected_names is not None:
            return [list(names) for names in self.selected_names]
        if not isinstance(self.attributions, Tensor) or self.attributions.dim() != 2:
            return None
        order = self.attributions.argsort(dim=1, descending=True, stable=True).tolist()
        counts = (self.attributions > 0.5).sum(1).tolist()
        return [own[:count] for own, count in zip(order, counts, strict=True)]

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, key: Any) -> Self:
        positions = read_positions(key, len(self))
        own = {name: one for name, one in self._values().items() if name not in self._SHARED}
        return replace(self, **pick(own, positions))

    def __iter__(self) -> Iterator[Self]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return table_of_examples(self._cells, len(self))

    def _cells(self, i: int) -> dict[str, str]:
        cells = {"example": str(i), "size": f"{int(self.size[i])} ({percent(self.fraction[i])})"}
        if self.prediction.dim() == 1:
            cells["prediction"] = f"{self.prediction[i]:.3g}"
            cells["baseline"] = f"{self.baseline_prediction[i]:.3g}"
        cells |= self._decision_cells(i) if self.goal == "decision" else self._gap_cells(i)
        if self.checks:
            cells["robust"] = "yes" if self.robust[i] else "no"
        cells |= {"solver": self.solver[i], "status": self.status[i]}
        if self.selected_names is not None:
            names = self.selected_names[i]
            more = ["..."] if len(names) > _PRINTED_NAMES else []
            cells["features"] = ", ".join([*names[:_PRINTED_NAMES], *more])
        return cells

    def _gap_cells(self, i: int) -> dict[str, str]:
        return {
            "sufficiency gap": _estimate(self.sufficiency_gap[i], self.sufficiency_stderr[i]),
            "necessity gap": _estimate(self.necessity_gap[i], self.necessity_stderr[i]),
        }

    def _decision_cells(self, i: int) -> dict[str, str]:
        names = self.class_names or {}
        decided = {name: getattr(self, name) for name in DECISIONS}
        classes = {name: int(one[i]) for name, one in decided.items() if one is not None}
        return {name.replace("_", " "): names.get(one, str(one)) for name, one in classes.items()}


def family(cls: type[Explanation]) -> list[type[Explanation]]:
    return [cls, *(member for child in cls.__subclasses__() for member in family(child))]


def table_of_examples(cells: Callable[[int], dict[str, str]], n_examples: int) -> str:
    """Lay out the first few examples' cells as plain text."""
    if not n_examples:
        return "no examples"
    rows = [cells(example) for example in range(min(n_examples, _PRINTED_EXAMPLES))]
    more = [f"... and {n_examples - len(rows)} more examples"] * (n_examples > len(rows))
    return "\n".join([text_table(rows), *more])


def text_table(rows: list[dict[str, str]]) -> str:
    """Align rows that have equal keys under those keys."""
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def percent(share: Tensor | float) -> str:
    """A share with one decimal, or with the digits that keep it from reading as none."""
    value = 100 * float(share)
    return f"{value:.{1 if value == 0 else max(1, -math.floor(math.log10(value)))}f}%"


def _estimate(value: Tensor, stderr: Tensor) -> str:
    return f"{value:.3g} +- {stderr:.2g}" if stderr else f"{value:.3g}"
