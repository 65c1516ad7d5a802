"""From the user's tables to what a mask class takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.goals.reach import Reach
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.model.inspection import watch_modules
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.seeding import derive_seed
from captum_suffnec.frontends.tabular.columns import Columns
from captum_suffnec.frontends.tabular.donors import Donors, stratified
from captum_suffnec.frontends.tabular.encoding import Codes, Numbers, rows_per_pass
from captum_suffnec.frontends.tabular.models import Scorer, as_numbers, read_model
from captum_suffnec.frontends.tabular.tables import Table, as_tensor, stacked

_CANDIDATES = 8  # background rows that are scored for each donor; more would hardly even them out
_SAMPLE = 1024  # rows that show what kind of model it is


@dataclass(frozen=True)
class Problem:
    """Tensors hold the columns in the order of their names.

    Attributes:
        scorer: What the model is.
        forward: The model, as a function of such tensors.
        inputs: The rows to explain.
        scores: The model's output for them.
        donors: The rows that fill removed columns.
        n_background: The rows that those were chosen from.
        layout: The keywords that say what the features are, and how the model is run.
    """

    scorer: Scorer
    forward: Numbers
    inputs: Tensor
    scores: np.ndarray
    donors: Tensor
    n_background: int
    layout: dict[str, Any]

    def with_sampling_error(
        self, result: Explanation, places: Tensor, activation: Any, target: Any
    ) -> Explanation:
        """The search takes the donors for the whole background. Say how far off that may be."""
        if len(self.donors) == self.n_background:
            return result
        reference = Donors(self.donors)
        reference.population = self.n_background
        options = {"fixed": self.layout["fixed"], "activation": activation, "target": target}
        options |= {"internal_batch_size": self.layout["internal_batch_size"]}
        with open_game(
            self.forward,
            self.inputs[places],
            reference=reference,
            n_samples=len(self.donors),
            **options,
        ) as game:
            assert isinstance(result.mask, Tensor)
            goal = (Reach if result.goal == Reach.name else Goal)(game, game.everyone)
            kept, removed = measure(goal, result.mask).stderr.unbind(1)
        status = ["found" if one == "optimal" else one for one in result.status]
        return replace(result, sufficiency_stderr=kept, necessity_stderr=removed, status=status)


def prepare(
    model: Any,
    rows: Table,
    background: Table,
    columns: Columns,
    n_samples: int,
    wants_classes: bool,
    most_rows: int | None,
    seed: int,
) -> Problem:
    """Look at the model, choose the donors and encode both tables."""
    random, n_background = np.random.default_rng(derive_seed(seed)), len(background)
    candidates = np.sort(random.permutation(n_background)[: _CANDIDATES * n_samples])
    table = _one_table(
        model,
        background.take(candidates, columns.in_background),
        rows.take(slice(None), columns.in_rows),
    )
    numeric = isinstance(table.native, Tensor)
    step = most_rows or (_SAMPLE if numeric else rows_per_pass(len(columns.names)))
    scorer, scores = _look_at(model, table, len(candidates), step, wants_classes)
    donors = stratified(scores[: len(candidates)], n_samples, random)
    table = table.take(np.r_[donors, len(candidates) : len(table)], range(len(columns.names)))
    if numeric:
        forward = Numbers(table, columns.by_name, scorer.score)
    else:
        forward, most_rows = Codes(table, columns.by_name, scorer.score, scores, len(rows)), step
    return Problem(
        scorer,
        forward,
        forward.inputs[len(donors) :],
        scores[len(candidates) :],
        forward.inputs[: len(donors)],
        n_background,
        _layout(columns, forward.inputs.device) | {"internal_batch_size": most_rows},
    )


def _look_at(
    model: Any, table: Table, n_background: int, step: int, wants_classes: bool
) -> tuple[Scorer, np.ndarray]:
    """What the model is, by some of the background and the rows below it, and all its scores."""
    every, spread = range(len(table.names)), np.linspace(0, n_background - 1, _SAMPLE).astype(int)
    sample = table.take(np.r_[np.unique(spread), n_background : len(table)][-step:], every)
    parts = (table.take(slice(at, at + step), every) for at in range(0, len(table), step))
    with torch.no_grad(), watch_modules(model):
        scorer = read_model(model, sample.native, wants_classes)
        return scorer, np.concatenate([as_numbers(scorer.score(part.native)) for part in parts])


def _one_table(model: Any, background: Table, rows: Table) -> Table:
    like = rows.native if isinstance(rows.native, Tensor) else None
    if like is None and isinstance(model, nn.Module):
        like = next((one for one in model.parameters() if one.is_floating_point()), torch.empty(0))
    if like is not None:
        background, rows = as_tensor(background, like), as_tensor(rows, like)
    return stacked(background, rows)


def _layout(columns: Columns, device: torch.device) -> dict[str, Any]:
    features = [columns.features[column] for column in columns.by_name]
    ids = {name: place for place, name in enumerate(dict.fromkeys(features))}
    groups = torch.tensor([[ids[name] for name in features]], device=device)
    fixed = torch.tensor([[columns.fixed[column] for column in columns.by_name]], device=device)
    return {
        "feature_names": list(ids),
        "feature_mask": groups if len(ids) < len(features) else None,
        "fixed": fixed if any(columns.fixed) else None,
    }
