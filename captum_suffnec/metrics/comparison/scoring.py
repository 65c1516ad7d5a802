"""One batch, scored for every method, as a record of plain values."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.constraints import Tolerance
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.prefixes import prefix_predictions
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.selection import feature_scores, ranked
from captum_suffnec.core.sides import KEPT, REMOVED
from captum_suffnec.metrics.comparison.batches import Batch
from captum_suffnec.metrics.comparison.methods import Attempt, Method
from captum_suffnec.metrics.curves import (
    gap_curves,
    size_counts,
    threshold_counts,
)
from captum_suffnec.runs.data import on_model_device
from captum_suffnec.visualization.thumbnails import thumbnail

Record = dict[str, Any]
SHOWN_EXAMPLES = 3
_OWN_OPTIONS = ("reference", "n_samples", "shared_dims", "smooth_dims", "internal_batch_size")


@dataclass(frozen=True)
class Scorer:
    """What stays the same from batch to batch. ``problem`` holds keywords for the game."""

    forward_func: Callable[..., Any]
    methods: dict[str, Method]
    size: int | float
    sizes: tuple[float, ...]
    thresholds: tuple[float, ...]
    absolute: bool
    seed: int
    device: torch.device | None
    problem: dict[str, Any]

    def prepared(self, batch: Batch) -> Batch:
        """Move the batch to the model, and fill in the predicted class as the target."""
        arguments = on_model_device(batch.arguments, self.forward_func, self.device)
        batch = replace(batch, arguments=arguments)
        if arguments.get("target") is None:
            with self.game(replace(batch, arguments=arguments | {"target": "all"})) as game:
                if len(game.distance.shape) == 1 or game.readout.shape == (1,):
                    arguments["target"] = game.prediction.argmax(1)
        return batch

    @contextmanager
    def game(self, batch: Batch) -> Iterator[Game]:
        with (
            numbered(range(batch.start, batch.start + len(batch))),
            open_game(self.forward_func, **batch.arguments, **self.problem, seed=self.seed) as game,
        ):
            yield game

    def score(self, batch: Batch) -> Record:
        batch = self.prepared(batch)
        shared = {name: self.problem[name] for name in _OWN_OPTIONS if name in self.problem}
        shared |= {"size": self.size, "seed": self.seed}
        with self.game(batch) as game:
            entries = {}
            for name, method in self.methods.items():
                with game.model.precision():
                    attempt = method.attempt(batch, shared, self.seed)
                entries[name] = self._entry(game, batch, attempt)
        return {"index": batch.index, "start": batch.start, "methods": entries}

    def _entry(self, game: Game, batch: Batch, attempt: Attempt) -> Record:
        scores = feature_scores(game, attempt.attributions, self.absolute)
        ranks = ranked(game, scores)
        groups = [size_counts(game, [self.size]), size_counts(game, self.sizes)]
        groups.append(threshold_counts(scores, self.thresholds))
        values = prefix_predictions(Goal(game, game.everyone), ranks, torch.cat(groups, 1))
        parts = values.split([counts.shape[1] for counts in groups], 1)
        top, by_size, by_threshold = map(gap_curves, [game] * 3, groups, parts)
        tolerance = Tolerance().tolerance(game)

        def smallest(gaps: Tensor) -> Tensor:
            return by_size.fraction.where(gaps <= tolerance.unsqueeze(1), 1).amin(1)

        numbers = {
            "sufficiency_gap": top.sufficiency[:, 0],
            "necessity_gap": top.necessity[:, 0],
            "unified_gap": (top.sufficiency + top.necessity)[:, 0] / 2,
            "sufficiency_area": by_size.sufficiency_area,
            "necessity_area": by_size.necessity_area,
            "smallest_sufficient": smallest(by_size.sufficiency),
            "smallest_necessary": smallest(by_size.necessity),
        }
        if not game.distance.shape:
            for name, side in (("insertion_area", KEPT), ("deletion_area", REMOVED)):
                numbers[name] = torch.trapezoid(parts[1][:, :, side, 0], by_size.fraction)
        curves = {
            "size": torch.stack([by_size.sufficiency, by_size.necessity], 1),
            "threshold": torch.stack(by_threshold.negative_logs(), 1),
        }
        for tensor in (*numbers.values(), *curves.values()):
            tensor[list(attempt.errors)] = math.nan
        return {
            "values": {name: tensor.tolist() for name, tensor in numbers.items()},
            "curves": {name: tensor.tolist() for name, tensor in curves.items()},
            "errors": [[batch.start + i, message] for i, message in sorted(attempt.errors.items())],
            "seconds": attempt.seconds,
            "examples": _examples(game, ranks < groups[0], numbers["unified_gap"], batch.start),
        }


def extremes(examples: list[Record]) -> list[Record]:
    """The few best and worst, best first."""
    ordered = sorted(examples, key=lambda example: (example["gap"], example["index"]))
    rest = ordered[SHOWN_EXAMPLES:]
    return ordered[:SHOWN_EXAMPLES] + rest[-SHOWN_EXAMPLES:]


def _examples(game: Game, sets: Tensor, gaps: Tensor, start: int) -> list[Record]:
    scored: list[Record] = [{"index": start + i, "gap": gap} for i, gap in enumerate(gaps.tolist())]
    x, mask = game.removals[0].inputs, game.features.to_inputs(sets)[0]
    return [
        one | thumbnail(x[one["index"] - start], mask[one["index"] - start])
        for one in extremes([one for one in scored if not math.isnan(one["gap"])])
    ]
