"""``explain``: from a table's rows to their sets of columns."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec import progress
from captum_suffnec.attr import UnifiedMask
from captum_suffnec.core.explanation import DECISIONS, Explanation
from captum_suffnec.core.goals.question import in_a_longer_run
from captum_suffnec.core.model.calling import borrowed
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.core.sides import check_alpha
from captum_suffnec.frontends.tabular.columns import Columns, read_columns
from captum_suffnec.frontends.tabular.donors import Donors
from captum_suffnec.frontends.tabular.models import fitted_names
from captum_suffnec.frontends.tabular.outputs import Outputs, read_outputs
from captum_suffnec.frontends.tabular.problem import Problem, prepare
from captum_suffnec.frontends.tabular.result import TableExplanation
from captum_suffnec.frontends.tabular.tables import Table, is_missing, read_table
from captum_suffnec.interface.keywords import (
    BudgetKeywords,
    RunKeywords,
    SizeKeywords,
    ToleranceKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Solver
from captum_suffnec.validation import check_count

_SET_HERE = {
    name: TypeError(f"tabular.explain sets {name} itself: use background and groups.")
    for name in ("baselines", "reference", "feature_mask")
}
_DRAWS_TOGETHER = 2**20  # rows times donors that are searched at once, which bounds memory


class TableKeywords(SizeKeywords, ToleranceKeywords, RunKeywords, BudgetKeywords, total=False):
    """The keywords that ``explain`` hands on to ``UnifiedMask.explain``."""


@public(refuses=_SET_HERE)
def explain(
    model: Any,
    rows: Any,
    background: Any,
    *,
    alpha: float = 0.5,
    fixed: Sequence[str | int] | str | None = None,
    groups: Mapping[str, Sequence[str | int]] | None = None,
    goal: str | None = None,
    precision: float | None = None,
    boundary: float | None = None,
    rival: Any = None,
    target: Any = None,
    activation: Activation = "auto",
    n_samples: int = 2048,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | None = None,
    solver: str | Solver = "auto",
    **options: Unpack[TableKeywords],
) -> TableExplanation:
    """Find the columns of each row that keep the model's decision, that change it, or both.

    Removed columns take their values from a row of ``background``. The model gets tables of the
    kind that it was given, with the same columns and dtypes.

    Args:
        model: A fitted estimator, pipeline or booster, a function of a table, or a PyTorch module,
            which gets the table as a tensor.
        rows: The rows to explain: a pandas or polars DataFrame, an array or a tensor.
        background: The rows to compare with, such as the training data, or the approved
            applicants. Its columns are matched by name.
        fixed: Columns or groups that are always kept, and never chosen or counted.
        groups: Columns that are kept or removed together, by the name of their group.
        goal: ``"decision"``, ``"reach"`` or ``"match"``, as for ``UnifiedMask.explain``. Default:
            ``"decision"`` for a classifier or with a ``boundary``, and else ``"reach"``.
        boundary: The decision is whether the prediction is above this. For two classes, that is
            the probability of the second, unless ``target`` names the first.
        rival: The class that removing the set must lead to: a label or an index, or one per row.
        target: The class or the output that is reported as the prediction, in the same forms.
            Default: each row's decision.
        activation: As for ``UnifiedMask``; ``"sigmoid"`` makes one logit a classifier. ``"auto"``
            is a softmax where a module or a function gives several outputs outside [0, 1].
        n_samples: The most rows of ``background`` to use. Of more, a sample is taken that is
            stratified by the model's output.
        feature_names: The names of an array's columns.
        class_names: One name per class. Default: the model's own labels.

    Returns:
        Each row's set, with its columns' values and what the model decides with and without it.

    Raises:
        ValueError: A column that the model, ``fixed`` or ``groups`` names is missing.

    Example:
        >>> tabular.explain(pipeline, declined, approved, alpha=0).to_csv("reasons.csv")
    """
    check_alpha(alpha)
    table, others = read_table(rows, "rows"), read_table(background, "background")
    columns = read_columns(table, others, fitted_names(model), feature_names, fixed, groups)
    settings: dict[str, Any] = {**options, "precision": precision, "solver": solver}
    most_rows, seed = options.get("internal_batch_size"), options.get("seed", 0)
    check_count(n_samples, "n_samples")
    check_count(1 if most_rows is None else most_rows, "internal_batch_size")
    with borrowed(model, torch.device("cpu")):
        labelled = goal == "decision" and boundary is None
        problem = prepare(model, table, others, columns, n_samples, labelled, most_rows, seed)
        outputs = read_outputs(problem, goal, activation, boundary, target, rival, class_names)
        method = UnifiedMask(problem.forward, alpha=alpha, activation=outputs.activation)
        batches = torch.arange(len(table)).split(max(1, _DRAWS_TOGETHER // len(problem.donors)))
        parts = [
            _search(method, problem, outputs, batch, settings)
            for batch in progress.through(batches)
        ]
    return _restated(Explanation.concat(parts), table, columns, problem, outputs)


def _search(
    method: UnifiedMask,
    problem: Problem,
    outputs: Outputs,
    places: Tensor,
    settings: dict[str, Any],
) -> Explanation:
    keywords = settings | problem.layout | outputs.keywords(places)
    with numbered(places.tolist()), in_a_longer_run() if outputs.contested else nullcontext():
        result = method.explain(
            problem.inputs[places], reference=Donors(problem.donors), **keywords
        )
    if settings.get("max_evaluations") is None:  # which leaves no rows for it
        result = problem.with_sampling_error(result, places, outputs.activation, keywords["target"])
    return result


def _restated(
    result: Explanation, table: Table, columns: Columns, problem: Problem, outputs: Outputs
) -> TableExplanation:
    """Put the columns back in the order of ``rows``, with their names and values."""
    assert isinstance(result.mask, Tensor) and isinstance(result.attributions, Tensor)
    assert isinstance(result.baselines, Tensor)
    shown = np.argsort(columns.in_rows).tolist()
    at = np.argsort(columns.by_name)[shown].tolist()
    features = [columns.features[column] for column in shown]
    values = [table.values(columns.in_rows[column]) for column in shown]
    restated: dict[str, Any] = {
        "mask": result.mask[:, at],
        "attributions": result.attributions[:, at],
        "baselines": problem.forward.as_numbers(result.baselines)[:, at],
        "feature_names": list(dict.fromkeys(features)),
        "class_names": outputs.class_names,
    }
    if not outputs.decides:  # the largest of a regressor's outputs is no decision
        restated |= dict.fromkeys((*DECISIONS, "kept_share", "removed_share"))
    index, index_names = table.index
    return TableExplanation(
        **vars(result) | restated,
        columns=[columns.names[column] for column in shown],
        column_features=features,
        values=[
            [None if is_missing(one) else one for one in row] for row in zip(*values, strict=True)
        ],
        index=index,
        index_names=index_names,
        classes=outputs.classes,
        n_donors=len(problem.donors),
    )
